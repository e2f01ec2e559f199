import os
import random
import shutil
import subprocess
from pathlib import Path

import pytest

from beamchat import InputError
from beamchat.chat.passages import walk
from beamchat.chat.passages.walk import FoundFile, find_files


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")


def write(*paths, content=b"text"):
    for path in map(Path, paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)


def names(*paths):
    return [file.name for file in find_files(map(Path, paths), pytest.fail)]


def test_files_come_as_given_then_sorted_and_each_once():
    write("z.txt", "d/b.txt", "d/a.txt", "d/e/a.txt")
    assert find_files(map(Path, ["z.txt", "d", "d/b.txt", "d/../z.txt"]), pytest.fail) == [
        FoundFile(Path("z.txt"), "z.txt", named=True),
        FoundFile(Path("d/a.txt"), "d/a.txt", named=False),
        FoundFile(Path("d/b.txt"), "d/b.txt", named=True),
        FoundFile(Path("d/e/a.txt"), "d/e/a.txt", named=False),
    ]


def test_only_a_relative_path_keeps_its_outer_folders_in_the_name():
    write("d/e/a.py")
    assert names("d/e/a.py") == names("d/e") == names(".") == ["d/e/a.py"]
    assert names(Path.cwd() / "d/e/a.py") == names("../here/d/e/a.py") == ["a.py"]
    assert names(Path.cwd() / "d/e") == names("../here/d/e/*.py") == ["e/a.py"]
    assert names("d/e/..") == ["d/e/a.py"]


def test_names_that_would_clash_get_folders():
    write("a.py", "old/src/a.py", "new/src/a.py", "b/a.py")
    others = (Path.cwd() / folder / "a.py" for folder in ("old/src", "new/src", "b"))
    assert names("a.py", *others) == ["a.py", "old/src/a.py", "new/src/a.py", "b/a.py"]


def test_names_are_printable_and_still_distinct():
    write("a\n", "a\x1b", "a\udcff", "写 真\u202f1")
    assert names(".") == ["a\ufffd", "a\ufffd (2)", "a\ufffd (3)", "写 真\u202f1"]


@pytest.mark.parametrize(
    ("pattern", "found"),
    [
        ("*.md", "a.md"),
        ("**/*.md", "a.md [id]/c.md d/b.md d/e/c.md"),
        ("d/**", "d/b.md d/b.py d/e/c.md"),
        ("*/?.[p]y", "d/b.py"),
        ("**/**/e/*", "d/e/c.md"),
        ("[id]", "[id]/c.md"),
        ("[id]/*", "[id]/c.md"),
        (".git*/*.md", None),
        (".github/*.md", ".github/x.md"),
    ],
)
def test_patterns(pattern, found):
    write("a.md", "d/b.md", "d/b.py", "d/e/c.md", "[id]/c.md", ".github/x.md", "d/.x.md")
    if found:
        assert names(pattern) == found.split()
    else:
        with pytest.raises(InputError, match="1 hidden"):
            names(pattern)


def test_binaries_are_left_out_but_documents_are_not():
    kept = ["a.doc", "a.docx", "a.PDF", "a.pptx", "a.xlsx"]
    write(*kept, "a.png", "program", "~$a.docx", content=b"\x7fELF\2\1\1" + bytes(99))
    write("download", content=b"%PDF-1.7\0")
    write("wide.log", content="Привет, world\r\n".encode("utf-16") * 999)
    write("empty.py", content=b"")
    write("Makefile")
    assert set(names(".")) == {*kept, "download", "wide.log", "Makefile"}
    assert names("a.png", "empty.py") == ["a.png", "empty.py"]


def test_a_pipe_counts_only_if_it_is_named():
    write("a.txt")
    os.mkfifo("pipe")
    assert names(".") == ["a.txt"]
    assert names("pipe") == ["pipe"]


def test_links_stay_in_the_folder():
    write("d/a.txt", "d/.env", "outside/b.txt")
    links = {"file": "../outside/b.txt", "folder": "../outside", "up": ".", "loop": "loop"}
    for name, target in (links | {"broken": "gone", "env": ".env", "b.md": "a.txt"}).items():
        Path("d", name).symlink_to(target)
    assert names("d") == names("d/**") == ["d/a.txt"]
    assert names("d/*.md") == ["d/b.md"]
    assert names("d/file") == ["d/file"]
    assert names("d/folder") == ["d/folder/b.txt"]


def test_a_folder_that_cannot_be_listed_gets_a_notice(monkeypatch):
    def scandir(path, real=os.scandir):
        if path.name == "locked":
            raise PermissionError(13, "Permission denied")
        return real(path)

    write("a.txt", "locked/b.txt")
    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", scandir)
        assert len(find_files([Path()], (notices := []).append)) == 1
    assert notices == ["Can't read locked: Permission denied. It is left out."]


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("gone.txt", "Can't read gone.txt: (No such file|.*not f[io]u?nd)"),
        ("gone/*.txt", "Can't read gone: (No such file|.*not f[io]u?nd)"),
        ("a\0", "null (byte|character)"),
        ("d/*.rs", r"No file matches d.\*\.rs"),
        ("d/a.png/*", "Not a directory" if os.name == "posix" else "Can't read d.a.png"),
        ("d/void", "d.void has no files"),
        ("d", "nothing to read. Left out: 1 hidden, 1 ignored by .gitignore, 1 binary"),
    ],
)
def test_a_path_with_nothing_to_read_is_refused_with_the_cause(path, cause):
    write("d/a.log", "d/a.png", "d/.gitignore", content=b"*.log")
    Path("d/void").mkdir()
    with pytest.raises(InputError, match=cause):
        names(path)


@pytest.mark.parametrize(
    ("limit", "most", "cause"),
    [("MAX_FILES", 3, "2 files"), ("MAX_TOTAL_BYTES", 12, "GB"), ("MAX_ENTRIES", 3, "2 names")],
)
def test_limits(monkeypatch, limit, most, cause):
    write("a", "b", "c")
    monkeypatch.setattr(walk, limit, most)
    assert names(".") == ["a", "b", "c"]
    monkeypatch.setattr(walk, limit, most - 1)
    with pytest.raises(InputError, match=f"past the limit of .*{cause}"):
        names(".")


def test_a_file_that_is_too_large_to_read_does_not_stop_its_folder():
    write("a.txt", "huge.txt")
    os.truncate("huge.txt", 2 * walk.MAX_TOTAL_BYTES)
    assert names(".") == ["a.txt", "huge.txt"]


def test_parents_rules_reach_from_the_top_of_a_repository_only():
    write(".gitignore", content=b"*.md")
    write("repo/.gitignore", content=b"\xef\xbb\xbf*.log\r\nbuild\r\n")
    write("repo/d/a.md", "repo/d/a.log", "repo/build/d/a.md", "repo/build/d/build")
    assert names("repo/d") == ["repo/d/a.log", "repo/d/a.md"]
    write("repo/.git/HEAD")
    assert names("repo/d") == names("repo/**/a.*") == names(".") == ["repo/d/a.md"]
    assert names("repo/build/d") == ["repo/build/d/a.md", "repo/build/d/build"]
    assert names("repo/d/a.log") == ["repo/d/a.log"]


RULES = [
    *[
        "*",
        "*/",
        "**",
        "a",
        "a/",
        "/a",
        "a/*",
        "a/**",
        "a/**/",
        "a/b",
        "**/b",
        "a/**/x.log",
        "*/b/",
    ],
    *["*.log", "/*.log", "x.???", "[xy].*", "[!x].*", "[[:upper:]]*", "a**", "x.log  ", "/", ""],
    *[r"\#c", "#c", r"\!d", r"e\ ", "{x,y}.log", "[", "[z-a]", "x.log\\"],
]


@pytest.mark.skipif(not shutil.which("git"), reason="compares with git")
def test_what_is_ignored_is_what_git_ignores():
    choose, files, tops = random.Random(0), [], [f"case{number}" for number in range(60)]
    for top in tops:
        folders = [f"{top}/{inner}" for inner in ("", "a/", "b/", "a/a/", "a/b/", "b/a/")]
        leaves = ("x.log", "y.txt", "Y.log", "#c", "!d", "e ")
        files += [folder + leaf for folder in folders for leaf in leaves]
        for folder in folders[:3]:
            rules = (choose.choice(["", "", "!"]) + rule for rule in choose.sample(RULES, 4))
            write(f"{folder}.gitignore", content="\n".join(rules).encode())
    write(*files)
    subprocess.run(["git", "init", "-q"], check=True)
    check = ["git", "-c", f"core.excludesFile={os.devnull}", "check-ignore", "-z", "--stdin"]
    inner = [f"{top}/a" for top in tops]
    ignored = subprocess.check_output(check, input="\0".join(files + inner), text=True).split("\0")
    kept = set(files) - set(ignored)
    assert set(names(".")) == kept
    for folder in inner:
        if below := {file for file in kept if file.startswith(f"{folder}/")}:
            assert set(names(folder)) == below
