"""What `generate` and `tokenize` make of their standard input, in this process."""

import json
import os

import pytest

from beamchat.chat.command_line import commands
from beamchat.chat.commands import stdin


@pytest.fixture
def pipe(monkeypatch):
    """The writing end of a pipe that is stdin."""
    reading, writing = os.pipe()
    with os.fdopen(reading) as reader, os.fdopen(writing, "wb", buffering=0) as writer:
        monkeypatch.setattr("sys.stdin", reader)
        yield writer


@pytest.fixture
def tokenize(tiny_model, capsys):
    def run(*words):
        commands.main(["tokenize", "--json", "-m", str(tiny_model), *words], standalone_mode=False)
        out, err = capsys.readouterr()
        return json.loads(out), err

    return run


def test_a_pipe_that_stays_open_gets_one_line(pipe, monkeypatch):
    said = []
    monkeypatch.setattr(stdin, "QUIET_WAIT_S", 0.01)
    monkeypatch.setattr(stdin, "notice", lambda line: (said.append(line), pipe.close()))
    pipe.write(b"so far")
    assert stdin.read_stdin(None) == "so far"
    assert len(said) == 1 and "--no-stdin" in said[0]


def test_no_stdin_leaves_the_input_to_the_next_reader(pipe, tokenize):
    pipe.write(b"second question\n")
    pipe.close()
    assert (
        tokenize("--no-stdin", "first") != tokenize("--no-stdin", "second question") == tokenize()
    )


@pytest.mark.parametrize("named", [[], ["--encoding", "windows-1251"]])
def test_windows_1251_is_read_if_named_and_noticed_if_not(pipe, tokenize, named):
    pipe.write("Привет, мир".encode("cp1251"))
    pipe.close()
    ids, err = tokenize(*named)
    assert (ids == tokenize("Привет, мир")[0]) == bool(named)
    assert ("Windows-1252" in err and "--encoding" in err) != bool(named)


def test_stdin_as_nohup_leaves_it_is_empty(monkeypatch):
    with os.fdopen(os.open(os.devnull, os.O_WRONLY)) as unreadable:
        monkeypatch.setattr("sys.stdin", unreadable)
        assert stdin.read_stdin(None) == ""
