"""Who is timed, with which settings. Each times several cells, of one model, in a process."""

import json
import re
import sys
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from benchmarks.processes import Variables, call, run
from benchmarks.record import Failure, Row
from benchmarks.speed.cells import BEAM_SEARCHES, LLAMA_CPP, Cell
from benchmarks.workspace import Workspace, checkpoint

CONTESTANTS = ("beamchat", "baseline", *LLAMA_CPP, *BEAM_SEARCHES, "transformers")
WARM_UP_TOKENS = 8


def process_of(cell: Cell) -> Hashable:
    """Cells that agree in this are timed together."""
    if cell.who in LLAMA_CPP:
        # llama-bench keeps the last prompt's keys and values even from one file to the next.
        return cell.isa, cell.model, cell.who, cell.prompt, cell.beams
    return cell.isa, cell.model, cell.who, cell.weights


@dataclass(frozen=True)
class Timer:
    work: Workspace
    threads: int
    steps: int
    repeats: int

    def __call__(self, cells: Sequence[Cell]) -> list[Row]:
        timed = self._llama_bench if cells[0].who in LLAMA_CPP else self._runner
        times, version = timed(cells)
        return [{"ms": ms, "version": version} for ms in times]

    def _runner(self, cells: Sequence[Cell]) -> tuple[list[float], str]:
        cell, work, repeats = cells[0], self.work, self.repeats
        runner = {"library": cell.who, "threads": self.threads}
        python, variables = sys.executable, {}
        match cell.who:
            case "beamchat" | "baseline":
                runner |= {"library": "beamchat", "backend": "native"}
                runner |= work.model_options(cell.model, cell.weights)
                variables = {"BEAMCHAT_ISA": cell.isa}
                variables |= work.baseline() if cell.who == "baseline" else {}
            case "transformers":
                runner["model"] = str(checkpoint(cell.model))
                if cell.isa == "avx2":
                    variables = {"ATEN_CPU_CAPABILITY": "avx2", "MKL_ENABLE_INSTRUCTIONS": "AVX2"}
            case "openvino" | "openvino-f32":
                python = work.program("openvino")
                runner |= {
                    "library": "openvino",
                    "model": str(work.converted(cell.model, "openvino")),
                }
                if cell.who == "openvino-f32":  # its defaults: bfloat16 if it can, an 8-bit cache
                    runner |= {"INFERENCE_PRECISION_HINT": "f32", "KV_CACHE_PRECISION": "f16"}
            case "onnxruntime":
                python, repeats = work.program(cell.who), 1
                runner["model"] = str(work.converted(cell.model, cell.who))
        sizes = {"cells": [(c.prompt, c.beams) for c in cells], "steps": self.steps}
        arguments = {"runner": runner, "repeats": repeats, **sizes}
        row = call("benchmarks.runners.timing:time_cells", arguments, python, variables)
        return row["ms"], row["version"]

    def _llama_bench(self, cells: Sequence[Cell]) -> tuple[list[float], str]:
        cell = cells[0]
        files = [str(self.work.gguf(cell.model, each.weights)) for each in cells]
        command = [self.work.llama_tool("bench"), "-m", ",".join(files), "-o", "jsonl"]
        command += ["-t", self.threads, "-fa", "on" if cell.who.endswith("flash") else "off"]
        if cell.beams:
            command += ["-p", 0, "-d", cell.prompt, "-n", self.steps, "-r", self.repeats]
        else:  # its own warm-up would read the whole prompt again
            command += ["-p", f"{WARM_UP_TOKENS},{cell.prompt}", "-n", 0, "-r", 1, "--no-warmup"]
        output = run(command, llama_variables(self.work, cell.isa)).stdout
        last = {test["model_filename"]: test for test in map(json.loads, output.splitlines())}
        count = self.steps if cell.beams else 1
        times = [min(last[file]["samples_ns"]) / count / 1e6 for file in files]
        (source,) = self.work.llama_cpp("source").glob("*/vendor")
        return times, f"from {source.parent.name}"


def llama_variables(work: Workspace, isa: str) -> Variables:
    return {"LD_LIBRARY_PATH": str(work.llama_cpp("avx2") / "bin")} if isa == "avx2" else {}


def llama_features(work: Workspace, isa: str, model: str) -> Row:
    """What the CPU library that llama.cpp loads says it was built for."""
    command = [work.llama_tool("completion"), "-m", work.gguf(model, "Q4_K_M"), "-c", 64, "-v"]
    command += ["-p", "Hello", "-n", 1, "-no-cnv"]
    (line, *_) = re.findall(r"CPU : (.*)", run(command, llama_variables(work, isa)).stderr)
    if ("AVX512" in line) != (isa == "avx512"):
        raise Failure(f"llama.cpp is not built for {isa}: {line}")
    return {"features": " ".join(re.findall(r"(\w+) = 1", line))}
