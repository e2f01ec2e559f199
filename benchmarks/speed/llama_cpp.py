"""Time beamchat and llama.cpp in turns, on the same Q4_K_M files: steps, the start, and answers."""

import argparse
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from statistics import median

from benchmarks.processes import BEAMCHAT, call, run, time_command
from benchmarks.quality.datasets import gsm8k
from benchmarks.record import Failure, Record, Row, figure, parser_for, run_benchmark, table
from benchmarks.speed.cells import ISAS
from benchmarks.speed.contestants import llama_features, llama_variables
from benchmarks.workspace import MIXTURE, MODELS, RANDOM_MODELS, Workspace

WEIGHTS = "Q4_K_M"
QUESTION = "Explain how a rainbow forms."
ANSWER_TOKENS = 512  # at most, as beamchat has it
WIDTHS = (1, 2, 3, 5, 8, 16)
OUR_STEPS = {"greedy": 1, "5 beams": 5, "5 sampled rows": "vote", "8 beams": 8}
# For each part: llama.cpp's work, and ours.
RATIOS = {
    "steps": [*product(["greedy"], OUR_STEPS), ("5 unrelated", "5 beams"), ("prefill", "prefill")],
    "start": [("start", "start"), ("start with --no-repack", "start")],
    "answers": [("greedy answer", "--vote answer")],
}


def parse() -> argparse.Namespace:
    parser = parser_for("speed.llama_cpp", __doc__)
    add, dense = parser.add_argument, ["granite", "1.7b", "3b", "llama-8b"]
    add("work", type=Path, help="the folder that benchmarks.setup filled")
    add("--parts", nargs="*", choices=RATIOS, default=["steps", "start"], help="what is timed")
    add("--models", nargs="+", choices=[*MODELS, *RANDOM_MODELS], default=dense, help="models")
    add("--isas", nargs="+", choices=ISAS, default=["avx512", "avx2"], help="instruction sets")
    add("--prompt", type=int, default=256, help="tokens before the steps")
    add("--steps", type=int, default=16, help="steps in a run")
    add("--runs", type=int, default=5, help="turns that each takes")
    add("--data", type=Path, help="for answers: the folder with GSM8K")
    add("--rows", type=int, default=40, help="of GSM8K, which the runs share out")
    flags = parser.parse_args()
    if "answers" in flags.parts and not flags.data:
        parser.error("--parts answers needs --data")
    return flags


@dataclass(frozen=True)
class Turn:
    """Each part gives milliseconds by kind of work: llama.cpp's for each setting, and ours."""

    work: Workspace
    flags: argparse.Namespace
    isa: str
    model: str
    number: int

    def steps(self) -> Row:
        flags, mixture = self.flags, self.model == MIXTURE
        sizes = ["-c", 2048, "-npp", flags.prompt, "-ntg", flags.steps, "--output-format", "jsonl"]
        sizes += ["-npl", "1,5", "-pps"] if mixture else ["-npl", 1]  # -pps fails on Qwen 3.5
        theirs: Row = {"prefill": [], "greedy": [], "5 unrelated": []}
        for flash in ("on", "off"):
            lines = run(self._llama("batched-bench", *sizes, "-fa", flash), self._variables).stdout
            one, *five = (json.loads(line) for line in lines.splitlines() if line.startswith("{"))
            theirs["prefill"].append(1000 * one["t_pp"])
            theirs["greedy"].append(1000 * one["t_tg"] / flags.steps)
            theirs["5 unrelated"] += [1000 * test["t_tg"] / flags.steps for test in five]
        work = OUR_STEPS | {"prefill": None}
        cells = [(flags.prompt, rows) for rows in work.values()]
        arguments = {"runner": {"library": "beamchat", **self._options}, "cells": cells}
        ours = self._call("timing:time_cells", **arguments, steps=flags.steps, repeats=1)
        return {"llama.cpp": theirs, "beamchat": dict(zip(work, ours["ms"], strict=True))}

    def start(self) -> Row:
        """From a command's start to its exit, after one token."""
        theirs = self._completion(QUESTION, 1, "--no-warmup")
        ours = [BEAMCHAT, "generate", QUESTION, "-n", 1, "--backend", "native", "--no-stdin"]
        ours += ["-m", self._file, "--threads", self.flags.threads]
        if not self.number:  # fills the system's cache, and that of the vocabulary
            run(ours)
        commands = theirs, [*theirs, "--no-repack"], ours
        runs = [time_command(command, self._variables) for command in commands]
        ms = [1000 * each["seconds"] for each in runs]
        return {
            "llama.cpp": {"start": ms[:1], "start with --no-repack": ms[1:2]},
            "beamchat": {"start": ms[2]},
            "MB": [self._file.stat().st_size / 1e6, *(each["peak_mb"] for each in runs)],
        }

    def answers(self) -> Row:
        """The mean over this run's rows, from the prompt to the last token, with nothing reused."""
        flags = self.flags
        rows = gsm8k(flags.data)["report"][self.number : flags.rows : flags.runs]
        questions, total = [row.fields["text"] for row in rows], 0.0
        for question in questions:
            said = run(self._completion(question, ANSWER_TOKENS), self._variables).stderr
            if not (times := re.findall(r"(?:sampling|eval) time = *([\d.]+) ms", said)):
                raise Failure("llama-completion printed no timings")
            total += sum(map(float, times))
        ours = self._call("on_beamchat:votes", questions=questions, **self._options)
        return {
            "llama.cpp": {"greedy answer": [total / len(rows)]},
            "beamchat": {"--vote answer": ours["ms"]},
        }

    def widths(self) -> Row:
        return self._call(
            "on_beamchat:widths", widths=WIDTHS, steps=self.flags.steps, **self._options
        )

    def _completion(self, question: str, tokens: int, *more: object) -> list[object]:
        chat = ["-p", question, "--jinja", "--single-turn", "--no-escape", "-n", tokens]
        return self._llama("completion", *chat, "-c", 1024, "--temp", 0, "-fit", "off", *more)

    def _llama(self, tool: str, *options: object) -> list[object]:
        return [self.work.llama_tool(tool), "-m", self._file, "-t", self.flags.threads, *options]

    def _call(self, function: str, **arguments: object) -> Row:
        return call(f"benchmarks.runners.{function}", arguments, variables=self._variables)

    @property
    def _file(self) -> Path:
        return self.work.gguf(self.model, WEIGHTS)

    @property
    def _options(self) -> Row:
        return {"model": str(self._file), "backend": "native", "threads": self.flags.threads}

    @property
    def _variables(self) -> dict[str, str]:
        return {"BEAMCHAT_ISA": self.isa, **llama_variables(self.work, self.isa)}


def measure(record: Record, flags: argparse.Namespace) -> None:
    work = Workspace(flags.work.resolve())
    for isa in flags.isas:
        check = partial(llama_features, work, isa, flags.models[0])
        if not record.measure(f"{isa} build", check):
            raise SystemExit("Mend llama.cpp's build, or leave it out with --isas.")
    for part, model, number, isa in product(
        flags.parts, flags.models, range(flags.runs), flags.isas
    ):
        turn = Turn(work, flags, isa, model, number)
        record.measure(f"{isa} {model} {part} run={number}", getattr(turn, part))
    if MIXTURE in flags.models and "steps" in flags.parts:
        record.measure("widths", Turn(work, flags, flags.isas[0], MIXTURE, 0).widths)


def ratio_lines(part: str, turns: list[Row]) -> Iterator[list[str]]:
    """The faster of llama.cpp's settings counts, by its median."""
    for theirs, ours in RATIOS[part]:
        if settings := list(zip(*(turn["llama.cpp"][theirs] for turn in turns), strict=True)):
            above, below = min(settings, key=median), [turn["beamchat"][ours] for turn in turns]
            ratios = [a / b for a, b in zip(above, below, strict=True)]
            yield [
                f"{theirs} ÷ {ours}",
                *(figure(median(times)) for times in (above, below)),
                f"**{median(ratios):.2f}** ({min(ratios):.2f}–{max(ratios):.2f})",
            ]


def sections(record: Record, flags: argparse.Namespace) -> list[str]:
    ratios, memory = [], {}
    for isa, model, part in product(flags.isas, flags.models, RATIOS):
        turns = (record.figures(f"{isa} {model} {part} run={n}") for n in range(flags.runs))
        if measured := [turn for turn in turns if turn]:
            ratios += [[ISAS[isa], model, *line] for line in ratio_lines(part, measured)]
        if measured and part == "start":
            sizes = zip(*(turn["MB"] for turn in measured), strict=True)
            memory[model] = [model, *(figure(median(each)) for each in sizes)]
    steps = record.figures("widths").get("steps", [])
    widths = [
        [beams, f"{experts:.1f}", figure(ms), f"{ms / steps[0][2]:.2f}"]
        for beams, experts, ms in steps
    ]
    times = ["llama.cpp (ms)", "beamchat (ms)", "Ratio: median (range)"]
    return [
        table(["", "Model", "llama.cpp ÷ beamchat", *times], ratios),
        table(
            ["Peak memory (MB)", "File", "llama.cpp", "--no-repack", "beamchat"], memory.values()
        ),
        table([f"Beams on {MIXTURE}", "Experts read in a layer", "Step (ms)", "÷ greedy"], widths),
    ]


if __name__ == "__main__":
    run_benchmark("llama_cpp", parse(), measure, sections)
