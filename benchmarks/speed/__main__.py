"""Time beamchat and its peers in turn, with the same threads, prompt lengths and steps."""

import argparse
import platform
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import product
from pathlib import Path

from benchmarks.record import Failure, Record, Row, parser_for
from benchmarks.speed import report
from benchmarks.speed.cells import BEAMS, GROUPS, ISAS, LLAMA_CPP, PROMPTS, WEIGHTS, Cell
from benchmarks.speed.contestants import CONTESTANTS, Timer, llama_features, process_of
from benchmarks.workspace import MODELS, USUAL_MODELS, Workspace


def parse() -> argparse.Namespace:
    parser = parser_for("speed", __doc__)
    add, usual = parser.add_argument, ["headline"]
    add("work", type=Path, help="the folder that benchmarks.setup filled")
    add("--parts", nargs="*", choices=GROUPS, default=usual, help="none: only rebuild the tables")
    add("--isas", nargs="+", choices=ISAS, default=["avx512", "avx2"], help="instruction sets")
    add("--models", nargs="+", choices=MODELS, default=USUAL_MODELS, help="models")
    add("--contestants", nargs="+", choices=CONTESTANTS, default=CONTESTANTS, help="who")
    add("--weights", nargs="+", choices=WEIGHTS, default=WEIGHTS, help="the peers' own are int4")
    add("--prompts", nargs="+", type=int, choices=PROMPTS, default=PROMPTS, help="lengths")
    add("--beams", nargs="+", type=int, choices=BEAMS, default=BEAMS, help="widths")
    add("--steps", type=int, default=16, help="steps in a run")
    add("--repeats", type=int, default=2, help="runs in a visit, after one prefill")
    add("--rounds", type=int, default=1, help="visits to each cell; its best time is kept")
    return parser.parse_args()


def selected(flags: argparse.Namespace) -> list[Cell]:
    groups = [GROUPS[part] for part in flags.parts]
    return [
        cell
        for isa, model, group in product(flags.isas, flags.models, groups)
        for cell in group(isa, model)
        if cell.who in flags.contestants and cell.weights in flags.weights
        if cell.prompt in flags.prompts and cell.beams in (None, *flags.beams)
    ]


def visit(
    cells: Iterable[Cell], round_: int, record: Record, time: Callable[[Sequence[Cell]], list[Row]]
) -> None:
    """Time those that have had fewer visits, and keep the best time of each.

    A shared machine is slow for minutes at a time, which repeats in a row can't outlast.
    """
    processes = defaultdict(list)
    for cell in dict.fromkeys(cells):
        if record.figures(cell.name).get("rounds", 0) < round_:
            processes[process_of(cell)].append(cell)
    for together in processes.values():
        try:
            rows = time(together)
        except Failure as failure:
            rows = [failure.row()] * len(together)
        for cell, row in zip(together, rows, strict=True):
            earlier = record.figures(cell.name)
            if "ms" in row:
                times = [*earlier.get("all_ms", []), row["ms"]]
                record.store(
                    cell.name, row | {"ms": min(times), "rounds": len(times), "all_ms": times}
                )
            elif not earlier:
                record.store(cell.name, row)


def machine(threads: int) -> Row:
    names = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return {"cpu": names[0] if names else platform.machine(), "threads": threads}


def measure(record: Record, flags: argparse.Namespace) -> None:
    work, cells = Workspace(flags.work.resolve()), selected(flags)
    record.measure("machine", partial(machine, flags.threads))
    for isa in {cell.isa for cell in cells if cell.who in LLAMA_CPP}:
        if not record.measure(f"{isa} build", partial(llama_features, work, isa, flags.models[0])):
            raise SystemExit(
                "Mend llama.cpp's build, or leave it out with --contestants or --isas."
            )
    for cell in cells if flags.again else []:
        record.rows.pop(cell.name, None)
    for round_ in range(1, flags.rounds + 1):
        visit(cells, round_, record, Timer(work, flags.threads, flags.steps, flags.repeats))


def main() -> None:
    flags = parse()
    record = Record(flags.out / "speed.json", flags.again)
    try:
        if flags.parts:
            measure(record, flags)
    finally:  # Ctrl-C still leaves tables of what was measured
        record.publish(*report.sections(record))


if __name__ == "__main__":
    main()
