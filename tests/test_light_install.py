"""Without torch and pyarrow, models still answer, and what needs either says so in one line."""

import configparser
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from support.command import beamchat
from support.llama_cpp import converted
from support.server import CHAT, HI, serve_command

ROOT = Path(__file__).parents[1]


def without(*packages):
    hide = f"import sys; sys.modules |= dict.fromkeys({packages})"
    return [sys.executable, "-P", "-c", f"{hide}; import beamchat.__main__"]


LIGHT = without("torch", "pyarrow", "transformers", "sentence_transformers")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in.txt").write_text("one\ntwo\n")


def test_a_batch_on_quantized_safetensors_writes_a_workbook(tiny_model):
    flags = ["-m", tiny_model, "--quantize", "int8", "-n", 3, "-o", "out.xlsx"]
    done = beamchat("batch", "in.txt", *flags, program=LIGHT)
    assert done.returncode == 0 and Path("out.xlsx").exists(), done.stderr


def test_a_gguf_file_is_served(tmp_path):
    with serve_command("-m", converted("llama", tmp_path), "-n", 3, program=LIGHT) as server:
        status, reply = server.ask(CHAT, {"messages": HI})
    assert (status, reply["usage"]["completion_tokens"]) == (200, 3)


@pytest.mark.parametrize(
    ("arguments", "package"),
    [
        ("generate hi -m model --backend torch", "torch"),
        ("generate hi -m model --device cuda", "torch"),
        ("generate hi -m pickled", "torch"),
        ("batch in.txt -m model -o out.parquet", "pyarrow"),
        ("batch in.parquet -m model -o out.csv", "pyarrow"),
    ],
)
def test_what_needs_more_says_so_in_one_line(tiny_model, arguments, package):
    for name in ("model", "pickled"):
        shutil.copytree(tiny_model, name)
    Path("pickled/model.safetensors").rename("pickled/pytorch_model.bin")
    Path("in.parquet").write_bytes(b"PAR1\x15")
    done = beamchat(*arguments.split(), program=LIGHT)
    [line] = done.stderr.splitlines()
    assert done.returncode == 1 and line.endswith(f"pip install {package}.")
    assert not list(Path().glob("out.*"))


def test_with_no_kernels_either_the_error_asks_for_a_compiler(tiny_model):
    bare = without("torch", "beamchat.models.kernels._native")
    done = beamchat("generate", "hi", "-m", tiny_model, program=bare)
    [line] = done.stderr.splitlines()
    assert done.returncode == 1 and "C compiler" in line


def test_the_public_names_import_with_transformers_but_no_torch():
    script = "import sys; sys.modules['torch'] = None; from beamchat import *; print(Chatbot)"
    assert b"Chatbot" in subprocess.check_output([sys.executable, "-P", "-c", script])


@pytest.mark.parametrize(
    ("system", "cpu", "has_torch"),
    [
        ("linux", "x86_64", True),
        ("linux", "aarch64", True),
        ("darwin", "arm64", True),
        ("darwin", "x86_64", False),
        ("win32", "AMD64", True),
        ("win32", "ARM64", False),
    ],
)
def test_torch_is_required_just_where_it_has_a_wheel(system, cpu, has_torch):
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    lines = (ROOT / "requirements/heavy.txt").read_text().splitlines()
    lines += setup["options.extras_require"]["embeddings"].splitlines()
    listed = [Requirement(line) for line in lines if line[:1].isalpha()]
    machine = {"sys_platform": system, "platform_machine": cpu}
    wanted = {each.name for each in listed if each.marker.evaluate(machine)} - {"pyarrow"}
    assert wanted == ({"torch", "sentence-transformers"} if has_torch else set())
