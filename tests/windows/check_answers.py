"""The Windows wheel beside this installation, on one GGUF file: `make test-windows`.

The file is a tiny one, unless the variable GGUF names another.
"""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from support.llama_cpp import converted
from support.server import CHAT, HI, reply_on, serve_command

WINE = Path(os.environ["WINE_HOME"])
LINUX, WINDOWS = [sys.executable, "-m", "beamchat"], [WINE / "beamchat"]
WINDOWS_PROCESS = [WINE / "python", "-P", "-m", "beamchat"]  # with no launcher to take a signal
PIPES = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)  # Wine takes no file here
PATIENCE_S = 600


@pytest.fixture
def model(tmp_path, monkeypatch):
    """Each system gets the path in its own spelling, which has a space."""
    monkeypatch.chdir(tmp_path)
    (folder := Path("my models")).mkdir()
    real = os.environ.get("GGUF")
    (folder / "model.gguf").symlink_to(real or converted("llama", tmp_path))
    return {"linux": "my models/model.gguf", "windows": r"my models\model.gguf"}


def output(command, *arguments, stdin=""):
    done = subprocess.run(
        [*command, *arguments], input=stdin.encode(), capture_output=True, timeout=PATIENCE_S
    )
    assert done.returncode == 0 and done.stdout + done.stderr, done.stderr.decode()
    return done.stdout


def on_both(model, *arguments, stdin=""):
    return [
        output(command, *arguments, "-m", model[system], stdin=stdin)
        for system, command in {"linux": LINUX, "windows": WINDOWS}.items()
    ]


def test_generate(model):
    prompt = "Wie heißt 東京 in English? Is it * or $HOME or %PATH%?"
    flags = ["-n", "24", "--top", "3", "--json"]
    linux, windows = map(json.loads, on_both(model, "generate", prompt, *flags))
    assert windows["backend"] == linux["backend"] and linux["backend"].startswith("native")
    assert windows["answers"] == linux["answers"] and len(linux["answers"]) == 3


def test_piped_chat(model):
    lines = "Name a café in Zürich.\r\n/set beams 2\nAnd another?\n"
    linux, windows = on_both(model, "chat", "-n", "16", "--no-save", stdin=lines)
    assert windows == linux and linux.count(b"\n") >= 2


def test_a_killed_and_resumed_batch(model):
    rows = 12 if "GGUF" in os.environ else 200
    Path("in.txt").write_text("".join(f"What follows {number}?\n" for number in range(rows)))
    batch = ["batch", "in.txt", "-n", "12", "--batch-size", "1", "-o"]
    output(LINUX, *batch, "linux.csv", "-m", model["linux"])

    def written():
        return Path("windows.csv").read_bytes() if Path("windows.csv").exists() else b""

    arguments = [*batch, "windows.csv", "-m", model["windows"]]
    with subprocess.Popen([*WINDOWS_PROCESS, *arguments], **PIPES) as process:
        while written().count(b"What follows") < 3:
            assert process.poll() is None
            time.sleep(0.005)
        process.kill()
    assert written().count(b"What follows") < rows
    output(WINDOWS, *arguments)
    assert written() == Path("linux.csv").read_bytes()


def test_serve(model):
    def choices(server):
        body = {"messages": HI, "max_tokens": 16, "logprobs": True}
        status, reply = reply_on(server.send(CHAT, body))
        assert status == 200
        return reply["choices"]

    with serve_command("-m", model["linux"]) as server:
        expected = choices(server)
    quiet = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    with serve_command("-m", model["windows"], program=WINDOWS_PROCESS, **quiet) as server:
        assert choices(server) == expected
        server.process.send_signal(signal.SIGINT)  # Wine makes a Ctrl-C of it
        assert server.process.wait(PATIENCE_S) == 130
        assert "Traceback" not in server.process.stderr.read()
