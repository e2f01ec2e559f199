"""Build and install the peers, each apart from the others, and convert the models for them.

Finished steps are remembered, so the command can be interrupted and run again.
"""

import argparse
import os
import shutil
import subprocess
import sys
import sysconfig
import tarfile
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from pathlib import Path

from benchmarks.workspace import (
    FOUR_BIT,
    MODELS,
    NO_TELEMETRY,
    RANDOM_MODELS,
    USUAL_MODELS,
    Workspace,
    checkpoint,
)

# OpenVINO and NNCF report usage only if the first is installed. The second may be built against
# another torch, and would break the exporter's imports.
UNWANTED = ["openvino-telemetry", "torchvision"]
LLAMA_TOOLS = [
    f"llama-{t}" for t in ("bench", "batched-bench", "completion", "perplexity", "quantize")
]
LLAMA_UNUSED = [
    "CURL",
    "OPENSSL",
    *(f"BUILD_{p}" for p in ("TESTS", "EXAMPLES", "SERVER", "APP", "UI")),
]
AVX2 = ["-DGGML_NATIVE=OFF", *(f"-DGGML_{x}=ON" for x in ("AVX", "AVX2", "FMA", "F16C", "BMI2"))]


def run(*command: object) -> None:
    print("+", *command, flush=True)
    subprocess.run([str(word) for word in command], env=os.environ | NO_TELEMETRY, check=True)


def once(target: Path, make: Callable[[Path], None]) -> None:
    """Call `make` to fill the folder `target`, unless an earlier call ran to its end."""
    done = target / ".done"
    if not done.exists():
        shutil.rmtree(target, ignore_errors=True)
        target.mkdir(parents=True)
        make(target)
        done.touch()


def install(work: Workspace, name: str, *requirements: str, with_torch: bool = False) -> None:
    def make(folder: Path) -> None:
        pip = [sys.executable, "-m", "pip", "--python", work.program(name), "--quiet"]
        run(sys.executable, "-m", "venv", "--without-pip", folder)
        if with_torch:  # it sees this environment's packages behind its own, which saves a copy
            (packages,) = folder.glob("lib/*/site-packages")
            (packages / "shared.pth").write_text(sysconfig.get_path("purelib"))
        run(*pip, "install", *requirements, *[f"torch=={version('torch')}"] * with_torch)
        run(*pip, "--quiet", "uninstall", "--yes", *UNWANTED)

    once(work.environment(name), make)


def set_up_llama_cpp(work: Workspace, models: list[str]) -> None:
    """Built from source for this CPU: ready-made builds can be several times slower."""

    def download(target: Path) -> None:
        options = ["--quiet", "--no-deps", "--no-binary", "llama-cpp-python", "--dest", target]
        run(sys.executable, "-m", "pip", "download", *options, "llama-cpp-python")
        with tarfile.open(next(target.glob("*.tar.gz"))) as archive:
            archive.extractall(target, filter="data")

    def build(options: list[str], targets: list[str], folder: Path) -> None:
        options = [*options, *(f"-DLLAMA_{part}=OFF" for part in LLAMA_UNUSED)]
        run("cmake", "-S", source, "-B", folder, "-DCMAKE_BUILD_TYPE=Release", *options)
        run("cmake", "--build", folder, "--parallel", os.cpu_count(), "--target", *targets)

    def convert(model: str, _: Path) -> None:
        whole = work.gguf(model, "F16")
        if model in RANDOM_MODELS:
            run(sys.executable, "-m", "benchmarks.speed.random_weights", model, source, whole)
        else:
            options = ["--outtype", "f16", "--outfile", whole]
            run(sys.executable, source / "convert_hf_to_gguf.py", checkpoint(model), *options)
        for weights in FOUR_BIT:
            run(work.llama_tool("quantize"), whole, work.gguf(model, weights), weights)

    once(work.llama_cpp("source"), download)
    (source,) = work.llama_cpp("source").glob("*/vendor/llama.cpp")
    once(work.llama_cpp("native"), partial(build, ["-DGGML_NATIVE=ON"], LLAMA_TOOLS))
    if os.uname().machine == "x86_64":
        once(work.llama_cpp("avx2"), partial(build, AVX2, ["ggml-cpu"]))
    for model in models:
        once(work.converted(model, "llama.cpp"), partial(convert, model))


def set_up_openvino(work: Workspace, models: list[str]) -> None:
    def convert(model: str, target: Path) -> None:
        exporter = [work.program("openvino-export", "optimum-cli"), "export", "openvino"]
        options = ["--task", "text-generation-with-past", "--weight-format", "int4", "--sym"]
        options += ["--ratio", 1.0, "--group-size", 64]  # 360m's rows are no multiple of 128
        run(*exporter, "--model", checkpoint(model), *options, target)

    install(work, "openvino", "openvino-genai")
    exporter = ["optimum-intel", "nncf", "openvino-tokenizers"]
    install(work, "openvino-export", *exporter, with_torch=True)
    for model in models:
        once(work.converted(model, "openvino"), partial(convert, model))


def set_up_onnxruntime(work: Workspace, models: list[str]) -> None:
    def convert(model: str, target: Path) -> None:
        builder = [work.program("onnxruntime-export"), "-m", "onnxruntime_genai.models.builder"]
        options = ["-p", "int4", "-e", "cpu", "-c", target / "cache", "--extra_options"]
        options += ["accuracy_level=4", "hf_token=false"]  # level 4 multiplies in 8 bits
        run(*builder, "-i", checkpoint(model), "-o", target, *options)

    install(work, "onnxruntime", "onnxruntime-genai")
    install(work, "onnxruntime-export", "onnxruntime-genai", "onnx", "onnx-ir", with_torch=True)
    for model in models:
        once(work.converted(model, "onnxruntime"), partial(convert, model))


PEERS = {
    "llama.cpp": set_up_llama_cpp,
    "openvino": set_up_openvino,
    "onnxruntime": set_up_onnxruntime,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.setup", description=__doc__)
    parser.add_argument("work", type=Path, help="a folder for the peers and converted models")
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=list(PEERS))
    parser.add_argument(
        "--models", nargs="+", choices=[*MODELS, *RANDOM_MODELS], default=USUAL_MODELS
    )
    arguments = parser.parse_args()
    if {*arguments.models} & {*RANDOM_MODELS} and arguments.peers != ["llama.cpp"]:
        parser.error("random weights are made only for --peers llama.cpp")
    for peer in arguments.peers:
        PEERS[peer](Workspace(arguments.work.resolve()), arguments.models)


if __name__ == "__main__":
    main()
