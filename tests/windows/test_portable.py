"""What Windows does in its own way, with commands that any system has."""

import errno
import json
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from filelock import FileLock

from beamchat import ConstraintError
from beamchat.chat.display.terminal import is_closed_pipe
from beamchat.chat.repl.paths import path_completions, typed_paths
from beamchat.models.checkpoint.find import find_checkpoint
from beamchat.models.errors import ModelError
from beamchat.models.files import replacing
from support import toy
from support.command import BEAMCHAT, beamchat

windows_only = pytest.mark.skipif(sys.platform != "win32", reason="is for Windows")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("My Files").mkdir()
    Path("My Files/new notes.txt").write_text("one")


def checked(code, model, **options):
    Path("My Files/check.py").write_text(code)
    command = f'"{sys.executable}" "{Path("My Files/check.py")}"'
    return toy.search(model, **{"check": command, "beams": 1, "tries": 1, **options})


def test_a_check_gets_the_exact_text_and_gives_its_conclusion():
    text = "%PATH% & $(x) | é 東京"
    code = "import sys; print(sys.stdin.read().upper())"
    [answer] = checked(code, toy.script(text), vote=True).answers
    assert (answer.text, answer.conclusion) == (text, text.upper())


def test_a_checks_complaint_is_passed_on():
    with pytest.raises(ConstraintError, match="exited with 1:\nno good"):
        checked("raise SystemExit('no good')", toy.script("a"))


def test_a_check_that_prints_for_ever_is_ended():
    with pytest.raises(ConstraintError, match="printed more than"):
        checked("while True: print('y' * 10_000)", toy.script("a"))


def test_a_child_that_outlives_a_check_is_ended():
    child = """if True:
        import filelock, time
        with filelock.FileLock("held"):
            print(flush=True)
            time.sleep(100)
    """
    code = f"""if True:
        import subprocess, sys
        child = subprocess.Popen([sys.executable, "-c", {child!r}], stdout=subprocess.PIPE)
        assert child.stdout.readline()
    """
    assert checked(code, toy.script("a"), check_timeout=60).texts == ["a"]
    FileLock("held").acquire(timeout=20).lock.release()  # the child has it for as long as it lives


def test_a_check_is_ended_when_beamchat_is_killed(tiny_model):
    Path("check.py").write_text("""if True:
        import filelock, time
        with filelock.FileLock("held"):
            open("begun", "w").close()
            time.sleep(100)
    """)
    check = ["--check", f'"{sys.executable}" check.py', "--check-timeout", "100"]
    ask = ["generate", "hi", "-m", tiny_model, "--choice", "a", "--no-stdin", *check]
    with subprocess.Popen([sys.executable, "-m", "beamchat", *ask]) as process:
        while process.poll() is None and not Path("begun").exists():
            time.sleep(0.02)
        process.kill()
    assert Path("begun").exists()
    FileLock("held").acquire(timeout=20).lock.release()


def test_only_a_failed_write_is_taken_for_a_closed_pipe():
    system_error = OSError(errno.EINVAL, "The paging file is too small", None, 1455)
    assert not is_closed_pipe(system_error)
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing, "wb", buffering=0) as pipe, pytest.raises(OSError) as raised:
        pipe.write(b"a")
    assert is_closed_pipe(raised.value)


def test_a_prompt_is_not_expanded(tiny_model):
    prompt = "*"
    as_argument = beamchat("tokenize", "--json", "-m", tiny_model, prompt).stdout
    piped = beamchat("tokenize", "--json", "-m", tiny_model, stdin=prompt).stdout
    assert json.loads(as_argument) == json.loads(piped)


def test_pipes_get_utf8_and_line_feeds(tiny_model):
    done = beamchat("generate", "hi", "-m", tiny_model, "--choice", "東京")
    assert done.stdout == "東京\n"
    done = beamchat("generate", "hi", "-m", "./東京")
    assert "東京" in done.stderr and "\r" not in done.stderr


def test_the_null_device_is_no_terminal(tiny_model):
    command = [BEAMCHAT, "chat", "-m", tiny_model]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=60)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")


def test_a_file_is_replaced_though_another_has_it_open_for_a_moment():
    path = Path("My Files/new notes.txt")
    with replacing(path) as scratch:
        scratch.write_text("two")
        threading.Timer(0.2, path.open().close).start()
    assert path.read_text() == "two"


def test_ollamas_folder_is_in_the_users_own(monkeypatch):
    monkeypatch.delenv("OLLAMA_MODELS", raising=False)
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(Path("My Files").absolute()))
    (model := Path("My Files/.ollama/models/manifests/ollama.com/library/tiny")).mkdir(parents=True)
    (model / "1b").write_text("{}")
    with pytest.raises(ModelError, match="tiny:1b has no GGUF file"):
        find_checkpoint("ollama:tiny:1b")


@windows_only
@pytest.mark.parametrize(
    "typed",
    [
        r"My Files\new notes.txt",
        r'"{here}\My Files\new notes.txt"',
        r"'.\My Files\new notes.txt'",
        r'"My Files\*.txt"',
        "{url}/My%20Files/new%20notes.txt",
    ],
)
def test_a_backslash_parts_folders(typed):
    [path] = typed_paths(typed.format(here=Path.cwd(), url=Path.cwd().as_uri()))
    assert path.read_text() == "one"


@windows_only
@pytest.mark.parametrize(
    ("typed", "completed"),
    [(r".\My", ".\\My Files\\"), (r'"My Files\n', r'"My Files\new notes.txt"')],
)
def test_completions_keep_backslashes(typed, completed):
    start, [ending] = path_completions(typed)
    assert typed.removesuffix(start) + ending == completed
