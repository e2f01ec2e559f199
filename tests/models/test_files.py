import errno
import subprocess
import sys
from functools import partial

import pytest
from filelock import FileLock

from beamchat.models.files import remove_scratch_files, replacing

WRITER = """
import sys, pathlib
from beamchat.models.files import replacing
with replacing(pathlib.Path(sys.argv[1])) as scratch:
    scratch.write_text("theirs")
    scratch.with_name(".tmpA1b2C3").write_text("as safetensors does")
    print(flush=True)
    sys.stdin.read()
"""


def writing(path):
    """Another process, which stays in the middle of a write until its stdin is closed."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    process = subprocess.Popen([sys.executable, "-c", WRITER, path], **pipes)
    assert process.stdout.readline()
    return process


def write(path):
    with replacing(path) as scratch:
        scratch.write_text("ours")


@pytest.mark.parametrize(
    "sweep", [lambda folder: write(folder / "a"), partial(remove_scratch_files, in_use=True)]
)
def test_a_killed_writers_files_are_swept_and_a_running_ones_are_not(tmp_path, sweep):
    with writing(tmp_path / "a") as running:
        [its_own] = tmp_path.iterdir()
        with writing(tmp_path / "b") as killed:
            killed.kill()
        sweep(tmp_path)
        assert list(tmp_path.glob(".*")) == [its_own]
    assert running.returncode == 0
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"a": "theirs"}


def test_a_write_spares_other_programs_files_and_this_processs_own(tmp_path):
    others = {".notes.0123abcd.tmp", ".tmpA1b2C3"}
    for name in others:
        (tmp_path / name).touch()
    with replacing(tmp_path / "outer"):
        write(tmp_path / "inner")
    assert {file.name for file in tmp_path.iterdir()} == {*others, "outer", "inner"}


def test_without_locks_files_are_written_and_none_is_swept(tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(FileLock, "acquire", refuse)
    with replacing(tmp_path / "outer"):
        write(tmp_path / "inner")
    assert {file.name for file in tmp_path.iterdir()} == {"outer", "inner"}


def test_a_replaced_file_keeps_its_permissions(tmp_path):
    path = tmp_path / "answers"
    path.write_text("old")
    path.chmod(0o640)
    with replacing(path) as scratch:
        scratch.write_text("new")
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("new", 0o640)
