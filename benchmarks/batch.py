"""Rows a second beside CTranslate2, and the memory of `beamchat batch` as its input grows."""

import argparse
import dataclasses
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.contestants import CONTESTANTS, Contestant
from benchmarks.processes import BEAMCHAT, ROOT, run_command
from benchmarks.record import Record, Row, figure, parser_for, ratio, table
from benchmarks.workspace import MODELS, Workspace

PROMPT_TOKENS = 32  # in every row: CTranslate2 reads rows of unequal length more slowly
NEW_TOKENS = 32
BEAMS = (5, 1)
US, PEER = CONTESTANTS["beamchat"], CONTESTANTS["ctranslate2-fp32"]
DEFAULT, ALONE = "beamchat, default batch size", "beamchat, batch size 1"


def parse() -> argparse.Namespace:
    parser = parser_for("batch", __doc__)
    add, parts = parser.add_argument, ["ours", "peer", "memory"]
    add("work", type=Path, help="the folder that benchmarks.setup filled")
    add("--parts", nargs="*", choices=parts, default=parts, help="none: only rebuild the tables")
    add("--model", choices=MODELS, default="135m", help="model")
    add("--beams", nargs="+", type=int, choices=BEAMS, default=BEAMS, help="widths")
    add("--rows", type=int, default=32, help="rows to answer")
    add("--sizes", nargs="+", type=int, default=[8, 16, 32], help="the peer's batch sizes")
    add("--file-rows", nargs=2, type=int, default=[1_000, 10_000], help="for memory")
    add("--budget", type=float, default=8, help="seconds within which a run is repeated")
    return parser.parse_args()


def entries(flags: argparse.Namespace) -> Iterator[tuple[str, Contestant, int | None]]:
    """The name, contestant and batch size of each way to answer the rows."""
    yield DEFAULT, US, None
    yield ALONE, US, 1
    for size in flags.sizes:
        yield f"{PEER.name}, batch size {size}", PEER, size
    # Its documentation prefers a batch on each core to one batch on them all.
    replicated = dataclasses.replace(PEER, settings={"replicas": flags.threads})
    for size in flags.sizes:
        if 1 < flags.threads <= flags.rows // size:
            yield f"{PEER.name}, {flags.threads} replicas, batch size {size}", replicated, size


def measure_speed(record: Record, flags: argparse.Namespace) -> None:
    for beams in flags.beams:
        for name, who, batch_size in entries(flags):
            if ("ours" if who.ours else "peer") in flags.parts:
                take = partial(
                    who.measure,
                    "many_prompts",
                    Workspace(flags.work.resolve()),
                    flags.model,
                    flags.threads,
                    beams=beams,
                    lengths=[PROMPT_TOKENS] * flags.rows,
                    new_tokens=NEW_TOKENS,
                    batch_size=batch_size,
                    budget_s=flags.budget,
                )
                record.measure(_name(flags, beams, name), take)


def file_memory(rows: int, threads: int) -> Row:
    """On the tests' tiny model, so that weights don't hide what the rows take."""
    with tempfile.TemporaryDirectory() as scratch:
        model, source, output = (Path(scratch, name) for name in ("tiny", "in.txt", "out.jsonl"))
        save = "import sys, pathlib, support.checkpoints as c; "
        save += "c.save_tiny_chat_model(pathlib.Path(sys.argv[1]))"
        subprocess.run([sys.executable, "-c", save, model], cwd=ROOT / "tests", check=True)
        source.write_text("".join(f"{row} is a quick brown fox\n" for row in range(rows)))
        options = ["-m", model, "--max-new-tokens", 2, "--threads", threads]
        return run_command([BEAMCHAT, "batch", source, "-o", output, *options])


def sections(record: Record, flags: argparse.Namespace) -> list[str]:
    speeds, ratios = [], []
    for beams in BEAMS:
        rates = {
            name: row["rows_per_s"]
            for name, _, _ in entries(flags)
            if (row := record.figures(_name(flags, beams, name)))
        }
        speeds += [[beams, name, figure(rate)] for name, rate in rates.items()]
        best = max((rate for name, rate in rates.items() if PEER.name in name), default=None)
        rivals = {"CTranslate2 fp32 at its best": best, "ours at batch size 1": rates.get(ALONE)}
        for rival, rate in rivals.items():
            wording = f"Rows a second, width {beams}: ours ÷ {rival}"
            ratios += ratio(wording, rates.get(DEFAULT), rate)

    peaks = {
        rows: record.figures(f"file of {rows} rows").get("peak_mb") for rows in flags.file_rows
    }
    few, many = flags.file_rows
    ratios += ratio(f"Peak memory: {many:,} rows ÷ {few:,}", peaks[many], peaks[few])
    return [
        table(["", "Ratio"], ratios),
        f"{flags.model}, {flags.rows} rows of {PROMPT_TOKENS} tokens, {NEW_TOKENS} new tokens:",
        table(["Beams", "", "Rows a second"], speeds),
        table(
            ["Rows of a file, tiny model", "Peak memory (MB)"],
            ([f"{rows:,}", figure(peak)] for rows, peak in peaks.items() if peak),
        ),
    ]


def _name(flags: argparse.Namespace, beams: int, entry: str) -> str:
    return f"{flags.model} rows={flags.rows} beams={beams} {entry}"


def main() -> None:
    flags = parse()
    record = Record(flags.out / "batch.json", flags.again)
    try:
        measure_speed(record, flags)
        for rows in flags.file_rows if "memory" in flags.parts else []:
            record.measure(f"file of {rows} rows", partial(file_memory, rows, flags.threads))
    finally:
        record.publish(*sections(record, flags))


if __name__ == "__main__":
    main()
