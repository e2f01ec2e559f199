"""Time a mixture of experts, a hybrid and Gemma 4 beside llama.cpp, on the same Q4_K_M files."""

import argparse
import json
import statistics
from collections.abc import Iterator
from functools import partial
from itertools import product
from pathlib import Path

from benchmarks.processes import call, run, time_command
from benchmarks.record import Record, Row, figure, parser_for, run_benchmark, table
from benchmarks.speed import startup
from benchmarks.speed.cells import ISAS, SHORT
from benchmarks.speed.contestants import WARM_UP_TOKENS, llama_features, llama_variables
from benchmarks.workspace import FAMILIES, MIXTURE, Workspace

WEIGHTS = "Q4_K_M"
FLASH = ("on", "off")
WIDTHS = (1, 2, 3, 5, 8, 16)
# llama.cpp's work, and ours.
RATIOS = (("greedy", "greedy"), ("greedy", "5 beams"), ("5 sequences", "5 beams"), ("prefill",) * 2)


def parse() -> argparse.Namespace:
    parser = parser_for("speed.families", __doc__)
    add = parser.add_argument
    add("work", type=Path, help="the folder that benchmarks.setup filled")
    add("--models", nargs="+", choices=FAMILIES, default=FAMILIES, help="models")
    add("--isas", nargs="+", choices=ISAS, default=["avx512", "avx2"], help="instruction sets")
    add("--prompt", type=int, default=512, help="tokens in a prefill")
    add("--steps", type=int, default=24, help="steps in a run")
    add("--runs", type=int, default=5, help="turns that each takes")
    return parser.parse_args()


def time_ours(work: Workspace, model: str, isa: str, flags: argparse.Namespace) -> Row:
    cells = {"greedy": (SHORT, 1), "5 beams": (SHORT, 5), "prefill": (flags.prompt, None)}
    runner = {"library": "beamchat", "backend": "native", "threads": flags.threads}
    runner |= work.model_options(model, WEIGHTS)
    arguments = {"runner": runner, "cells": [*cells.values()], "steps": flags.steps, "repeats": 1}
    row = call("benchmarks.runners.timing:time_cells", arguments, variables={"BEAMCHAT_ISA": isa})
    return dict(zip(cells, row["ms"], strict=True))


def time_llama_cpp(work: Workspace, model: str, isa: str, flags: argparse.Namespace) -> Row:
    """Each kind of work's milliseconds, with flash attention and without."""

    def tests(tool: str, *options: object) -> list[Row]:
        command = [work.llama_tool(tool), "-m", work.gguf(model, WEIGHTS), "-t", flags.threads]
        lines = run([*command, *options], llama_variables(work, isa)).stdout.splitlines()
        return [json.loads(line) for line in lines if line.startswith("{")]

    # Its own warm-up would read the whole prompt again.
    sizes = ["-p", f"{WARM_UP_TOKENS},{flags.prompt}", "-n", flags.steps, "--no-warmup"]
    single = tests("bench", *sizes, "-r", 1, "-fa", ",".join(FLASH), "-o", "jsonl")
    times = {
        "greedy": [test["avg_ns"] / flags.steps / 1e6 for test in single if test["n_gen"]],
        "prefill": [test["avg_ns"] / 1e6 for test in single if test["n_prompt"] == flags.prompt],
    }
    if model == MIXTURE:
        five = ["-c", 2048, "-npp", SHORT, "-pps", "-ntg", flags.steps, "-npl", 5]
        five += ["--output-format", "jsonl", "-fa"]
        batched = (tests("batched-bench", *five, flash)[-1] for flash in FLASH)
        times["5 sequences"] = [1000 * test["t_tg"] / flags.steps for test in batched]
    return times


def take_turn(*arguments: object) -> Row:
    return {"llama.cpp": time_llama_cpp(*arguments), "beamchat": time_ours(*arguments)}


def peak_memory(work: Workspace, model: str, threads: int) -> Row:
    command = dict(startup.commands(work, model, threads))[startup.OURS]
    command += ["--min-new-tokens", startup.ANSWER_TOKENS, "-n", startup.ANSWER_TOKENS]
    return time_command(command) | {"file_mb": work.gguf(model, WEIGHTS).stat().st_size / 1e6}


def measure(record: Record, flags: argparse.Namespace) -> None:
    work = Workspace(flags.work.resolve())
    for isa in flags.isas:
        check = partial(llama_features, work, isa, flags.models[0])
        if not record.measure(f"{isa} build", check):
            raise SystemExit("Mend llama.cpp's build, or leave it out with --isas.")
    for model in flags.models:  # first, so that the files are in the system's cache
        record.measure(f"{model} memory", partial(peak_memory, work, model, flags.threads))
    if MIXTURE in flags.models:
        arguments = work.model_options(MIXTURE, WEIGHTS) | {"threads": flags.threads}
        arguments |= {"widths": WIDTHS, "steps": flags.steps}
        record.measure("widths", partial(call, "benchmarks.runners.on_beamchat:widths", arguments))
    for turn, isa, model in product(range(flags.runs), flags.isas, flags.models):
        record.measure(f"{isa} {model} run={turn}", partial(take_turn, work, model, isa, flags))


def ratio_lines(turns: list[Row]) -> Iterator[list[str]]:
    """The faster of llama.cpp's two settings counts, by its median."""
    for theirs, ours in RATIOS:
        if theirs in turns[0]["llama.cpp"]:
            settings = zip(*(turn["llama.cpp"][theirs] for turn in turns), strict=True)
            above = min(settings, key=statistics.median)
            below = [turn["beamchat"][ours] for turn in turns]
            ratios = [a / b for a, b in zip(above, below, strict=True)]
            yield [
                f"{theirs} ÷ {ours}",
                *(figure(statistics.median(times)) for times in (above, below)),
                f"**{statistics.median(ratios):.2f}** ({min(ratios):.2f}–{max(ratios):.2f})",
            ]


def sections(record: Record, flags: argparse.Namespace) -> list[str]:
    ratios = []
    for isa, model in product(flags.isas, flags.models):
        turns = (record.figures(f"{isa} {model} run={turn}") for turn in range(flags.runs))
        if measured := [turn for turn in turns if turn]:
            ratios += [[ISAS[isa], model, *line] for line in ratio_lines(measured)]
    memory = [
        [
            model,
            figure(row["file_mb"]),
            figure(peak := row["peak_mb"]),
            f"{peak - row['file_mb']:+,.0f}",
        ]
        for model in flags.models
        if (row := record.figures(f"{model} memory"))
    ]
    steps = record.figures("widths").get("steps", [])
    widths = [
        [beams, f"{experts:.1f}", figure(ms), f"{ms / steps[0][2]:.2f}"]
        for beams, experts, ms in steps
    ]
    times = ["llama.cpp (ms)", "beamchat (ms)", "Ratio: median (range)"]
    return [
        table(["", "Model", "llama.cpp ÷ beamchat", *times], ratios),
        table(["Model", "File (MB)", "Peak memory (MB)", "Over the file's size (MB)"], memory),
        table([f"Beams on {MIXTURE}", "Experts read in a layer", "Step (ms)", "÷ greedy"], widths),
    ]


if __name__ == "__main__":
    run_benchmark("families", parse(), measure, sections)
