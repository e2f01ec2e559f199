import io

import pytest

from beamchat.chat.options.declarations import ModelOptions
from beamchat.chat.repl.loop import run_chat
from beamchat.chat.repl.settings import ChatSettings

WORDS = {"regex": "[a-z]{3}", "beams": 3}  # answers of one printable line


@pytest.fixture
def chat(tiny_model, monkeypatch, capsys):
    """Runs the chat with piped input, in this process."""

    def run(
        *lines, model=tiny_model, system=None, search=WORDS, code=0, sent="utf-8", **chat_settings
    ):
        typed = "".join(line + "\n" for line in lines).encode(sent)
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(typed))))
        options = ModelOptions(model=str(model), system=system)
        returned = run_chat(options, search, ChatSettings(**chat_settings))
        printed = capsys.readouterr()
        assert code in (returned, None), printed.err
        return printed

    return run


@pytest.fixture(autouse=True)
def clipboard(tmp_path, monkeypatch):
    """The file that a stand-in for xclip writes. No test reaches the developer's clipboard."""
    folder = tmp_path / "programs"
    folder.mkdir()
    (folder / "xclip").write_text(f"#!/bin/sh\n/bin/cat > '{folder}/copied'\n")
    (folder / "xclip").chmod(0o755)
    monkeypatch.setenv("PATH", str(folder))
    for name in ("TMUX", "SSH_CONNECTION", "SSH_TTY"):
        monkeypatch.delenv(name, raising=False)
    return folder / "copied"
