from pathlib import Path

import pytest

from beamchat import UsageError
from beamchat.chat.repl.paths import path_completions, typed_paths

NAMES = ["my notes.txt", "it's [1].txt", "src/a.py", "src/b.py", "src/.hidden.py"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "here" / "src").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "here")
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, "src")
    for name in NAMES:
        Path(name).touch()


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        *((name, [name]) for name in NAMES),
        ("'my notes.txt'", ["my notes.txt"]),
        (r"my\ notes.txt src/a.py", ["my notes.txt", "src/a.py"]),
        ('"it\'s [1].txt"', ["it's [1].txt"]),
        ("file:///my%20notes.txt", ["/my notes.txt"]),
        ("~/a.py", ["src/a.py"]),
        ("src/*.py", ["src/a.py", "src/b.py"]),
        ("no such *.txt", ["no such *.txt"]),
    ],
)
def test_paths_as_typed_or_dropped(typed, meant):
    assert typed_paths(typed) == list(map(Path, meant))


def test_a_question_after_the_path_is_not_taken_for_files():
    with pytest.raises(UsageError, match="on a line of its own"):
        typed_paths("src/a.py what is this?")


@pytest.mark.parametrize(
    ("typed", "completed"),
    [
        ("s", ["src/"]),
        ("src/", ["src/a.py", "src/b.py"]),
        ("~/.", ["~/.hidden.py"]),
        ("my n", ["my notes.txt"]),
        (r"my\ ", [r"my\ notes.txt"]),
        ('"my', ['"my notes.txt"']),
        ("none/", []),
    ],
)
def test_completions_are_spelled_as_the_start_was(typed, completed):
    start, endings = path_completions(typed)
    assert [typed.removesuffix(start) + ending for ending in endings] == completed
