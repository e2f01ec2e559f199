"""Install the peers, each in an environment of its own, and convert the models for them.

Finished steps are remembered, so the command can be interrupted and run again.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tarfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks.workspace import MODELS, Workspace, checkpoint

TORCH = "torch==2.13.0"
REQUIREMENTS = {
    "transformers": [TORCH, "transformers>=5", "ctranslate2", "sentencepiece", "protobuf"],
    # Without torch, which ctranslate2 imports when it finds it, at a cost in time and memory.
    "ctranslate2": ["ctranslate2", "tokenizers<1"],
    "openvino": ["openvino-genai"],
    "openvino-export": [TORCH, "optimum-intel", "nncf", "openvino-tokenizers"],
}
# OpenVINO and NNCF report usage only if the first is installed. The second is built against
# another torch and would break the exporter's imports.
UNWANTED = ["openvino-telemetry", "torchvision"]
LLAMA_CMAKE = "-DGGML_NATIVE=ON -DLLAVA_BUILD=OFF"


def run(*command: object, **variables: str) -> None:
    print("+", *command, flush=True)
    subprocess.run([str(word) for word in command], env=os.environ | variables, check=True)


def once(target: Path, make: Callable[[Path], None]) -> None:
    """Call `make` to fill the folder `target`, unless an earlier call ran to its end."""
    done = target / ".done"
    if not done.exists():
        shutil.rmtree(target, ignore_errors=True)
        target.parent.mkdir(parents=True, exist_ok=True)
        make(target)
        done.touch()


def install(work: Workspace, name: str, *requirements: object, **variables: str) -> None:
    def make(folder: Path) -> None:
        pip = [sys.executable, "-m", "pip", "--python", work.program(name), "--quiet"]
        run(sys.executable, "-m", "venv", "--without-pip", folder)
        run(*pip, "install", *(requirements or REQUIREMENTS[name]), **variables)
        run(*pip, "--quiet", "uninstall", "--yes", *UNWANTED)

    once(work.environment(name), make)


def set_up_transformers(work: Workspace, models: list[str]) -> None:
    install(work, "transformers")


def set_up_ctranslate2(work: Workspace, models: list[str]) -> None:
    def convert(model: str, precision: str, target: Path) -> None:
        converter = work.program("transformers", "ct2-transformers-converter")
        options = ["--quantization", precision, "--copy_files", "tokenizer.json"]
        run(converter, "--model", checkpoint(model), "--output_dir", target, *options)

    install(work, "transformers")
    install(work, "ctranslate2")
    for model in models:
        for form, precision in {"ctranslate2-fp32": "float32", "ctranslate2-int8": "int8"}.items():
            once(work.converted(model, form), partial(convert, model, precision))


def set_up_openvino(work: Workspace, models: list[str]) -> None:
    def convert(model: str, precision: str, target: Path) -> None:
        exporter = [work.program("openvino-export", "optimum-cli"), "export", "openvino"]
        options = ["--task", "text-generation-with-past", "--weight-format", precision]
        run(*exporter, "--model", checkpoint(model), *options, target)

    install(work, "openvino")
    install(work, "openvino-export")
    for model in models:
        for precision in ("fp16", "int8"):
            once(work.converted(model, f"openvino-{precision}"), partial(convert, model, precision))


def set_up_llama_cpp(work: Workspace, models: list[str]) -> None:
    """Built from source for this CPU: ready-made builds can be several times slower."""

    def download(target: Path) -> None:
        options = ["--quiet", "--no-deps", "--no-binary", "llama-cpp-python", "--dest", target]
        run(sys.executable, "-m", "pip", "download", *options, "llama-cpp-python")
        with tarfile.open(next(target.glob("*.tar.gz"))) as archive:
            archive.extractall(target, filter="data")

    def convert(model: str, target: Path) -> None:
        target.mkdir()
        options = ["--outtype", "f16", "--outfile", target / "model.gguf"]
        run(work.program("transformers"), converter, checkpoint(model), *options)

    source = work.root / "llama.cpp-source"
    once(source, download)
    converter = next(source.glob("*/vendor/llama.cpp/convert_hf_to_gguf.py"))
    install(work, "transformers")
    install(work, "llama.cpp", next(source.glob("*.tar.gz")), CMAKE_ARGS=LLAMA_CMAKE)
    for model in models:
        once(work.converted(model, "llama.cpp-f16"), partial(convert, model))


PEERS = {
    "transformers": set_up_transformers,
    "ctranslate2": set_up_ctranslate2,
    "openvino": set_up_openvino,
    "llama.cpp": set_up_llama_cpp,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.setup", description=__doc__)
    parser.add_argument("work", type=Path, help="a folder for environments and converted models")
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=list(PEERS))
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    arguments = parser.parse_args()
    for peer in arguments.peers:
        PEERS[peer](Workspace(arguments.work.resolve()), arguments.models)


if __name__ == "__main__":
    main()
