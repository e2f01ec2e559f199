"""Time beamchat and its peers in turn, on the same token ids, threads and answer lengths."""

import argparse
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path

from benchmarks.contestants import CONTESTANTS
from benchmarks.record import Record, Row, parser_for
from benchmarks.speed import chart, report, startup
from benchmarks.speed.cells import BEAMS, PROMPTS, Cell, grid, predict_s
from benchmarks.speed.machine import measure_machine
from benchmarks.workspace import MODELS, Workspace

PARTS = ("machine", "headline", "commands", "rest")


def parse() -> argparse.Namespace:
    parser = parser_for("speed", __doc__)
    add = parser.add_argument
    add("work", type=Path, help="the folder that benchmarks.setup filled")
    add("--parts", nargs="*", choices=PARTS, default=PARTS, help="none: only rebuild the tables")
    add("--contestants", nargs="+", choices=CONTESTANTS, default=list(CONTESTANTS), help="who")
    add("--models", nargs="+", choices=MODELS, default=list(MODELS), help="models")
    add("--beams", nargs="+", type=int, choices=BEAMS, default=BEAMS, help="widths")
    add("--prompts", nargs="+", type=int, choices=PROMPTS, default=PROMPTS, help="lengths")
    add("--budget", type=float, default=6, help="seconds within which a cell is repeated")
    add("--rounds", type=int, default=2, help="visits to each cell; its best times are kept")
    add("--cap", type=float, default=60, help="skip the rest's cells that need more seconds")
    return parser.parse_args()


def time_cell(cell: Cell, record: Record, work: Workspace, flags: argparse.Namespace) -> Row:
    if not cell.headline and predict_s(cell, record) > flags.cap:
        return {"skipped": f"would take over {flags.cap:.0f} s"}
    return cell.who.measure(
        "one_prompt",
        work,
        cell.model,
        flags.threads,
        timeout_s=None if cell.headline else 2 * flags.cap + flags.budget,
        beams=cell.beams,
        prompt_tokens=cell.prompt,
        new_tokens=cell.new_tokens,
        budget_s=flags.budget,
    )


def visit(cell: Cell, round_: int, record: Record, take: Callable[[], Row]) -> None:
    """A shared machine is slow for minutes at a time, which repeats in a row can't outlast."""
    earlier = record.figures(cell.name) if round_ > 1 else {}

    def best() -> Row:
        row = take()
        if earlier and "step_ms" not in row:
            return earlier
        times = {key: min(row[key], earlier[key]) for key in ("step_ms", "prefill_s") if earlier}
        return row | times | {"rounds": round_}

    if round_ == 1 or (earlier and earlier["rounds"] < round_):
        record.measure(cell.name, best, again=round_ > 1)


def measure(record: Record, flags: argparse.Namespace) -> None:
    work = Workspace(flags.work.resolve())
    contestants = [CONTESTANTS[name] for name in flags.contestants]
    for who, model in product(contestants, flags.models if flags.parts else []):
        if who.ours and who.int8:
            who.measure("load", work, model, flags.threads)
    for part in flags.parts:
        if part == "machine":
            record.measure("machine", partial(measure_machine, flags.threads))
        elif part == "commands":
            for (who, name), command in startup.commands(work, flags.threads).items():
                if who in flags.contestants:
                    run = partial(
                        startup.best_run, command, CONTESTANTS[who].variables, flags.budget
                    )
                    record.measure(report.COMMAND + name, run)
        else:
            cells = grid(contestants, flags.models, flags.beams, flags.prompts)
            for round_, cell in product(range(1, flags.rounds + 1), cells):
                if cell.headline == (part == "headline"):
                    visit(cell, round_, record, partial(time_cell, cell, record, work, flags))


def main() -> None:
    flags = parse()
    record = Record(flags.out / "speed.json", flags.again)
    try:
        measure(record, flags)
    finally:  # Ctrl-C still leaves tables of what was measured
        record.publish(*report.sections(record))
        record.path.with_suffix(".svg").write_text(chart.draw(record), encoding="utf-8")


if __name__ == "__main__":
    main()
