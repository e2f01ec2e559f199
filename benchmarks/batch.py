"""What batching gains, what rows that share a long prompt cost, and memory as the input grows."""

import argparse
import json
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.processes import BEAMCHAT, ROOT, Variables, call, run, time_command
from benchmarks.record import Record, Row, figure, parser_for, ratio, run_benchmark, table
from benchmarks.workspace import Workspace

ROWS, TOKENS = 32, 32  # for the rate: in each prompt, and in each answer
BEAMS = (5, 1)
SHARING_ROWS, SHARED_TOKENS, NEW_TOKENS, BATCH_SIZE = 24, 2_000, 16, 12
RULE = "Rule {}: answer politely, briefly and truly. "


def parse() -> argparse.Namespace:
    parser = parser_for("batch", __doc__)
    add, parts = parser.add_argument, ["rate", "prefix", "memory"]
    add("--parts", nargs="*", choices=parts, default=parts, help="none: only rebuild the tables")
    add("--model", default="360m", help="anything that beamchat's -m takes")
    add("--baseline", type=Path, metavar="WORK", help="run `prefix` on WORK/baseline/beamchat too")
    add("--file-rows", nargs=2, type=int, default=[1_000, 10_000], help="for memory")
    return parser.parse_args()


def rate(flags: argparse.Namespace, beams: int, batch_size: int | None) -> Row:
    runner = {"library": "beamchat", "model": flags.model, "threads": flags.threads}
    sizes = {"rows": ROWS, "tokens": TOKENS, "beams": beams, "batch_size": batch_size}
    return call("benchmarks.runners.timing:time_batch", {"runner": runner, **sizes})


def answer_file(rows: int, options: list[object], variables: Variables | None = None) -> Row:
    with tempfile.TemporaryDirectory() as scratch:
        source, output = Path(scratch, "in.txt"), Path(scratch, "out.jsonl")
        source.write_text("".join(f"{row} is a quick brown fox\n" for row in range(rows)))
        return time_command([BEAMCHAT, "batch", source, "-o", output, *options], variables)


def shared_prefix(flags: argparse.Namespace, rows: int, variables: Variables | None = None) -> Row:
    def tokens(text: str) -> int:
        done = run([BEAMCHAT, "tokenize", "--raw", "--json", "-m", flags.model, text])
        return len(json.loads(done.stdout))

    rules = round(100 * SHARED_TOKENS / tokens("".join(map(RULE.format, range(100, 200)))))
    system = "".join(map(RULE.format, range(100, 100 + rules)))
    options = ["-m", flags.model, "--threads", flags.threads, "--batch-size", BATCH_SIZE]
    options += ["-s", system, "--min-new-tokens", NEW_TOKENS, "--max-new-tokens", NEW_TOKENS]
    return answer_file(rows, options, variables) | {"shared_tokens": tokens(system)}


def file_memory(rows: int, threads: int) -> Row:
    """On the tests' tiny model, so that weights don't hide what the rows take."""
    with tempfile.TemporaryDirectory() as model:
        save = "import sys, pathlib, support.checkpoints as c; "
        save += "c.save_tiny_chat_model(pathlib.Path(sys.argv[1]))"
        subprocess.run([sys.executable, "-c", save, model], cwd=ROOT / "tests", check=True)
        return answer_file(rows, ["-m", model, "--max-new-tokens", 2, "--threads", threads])


def measure(record: Record, flags: argparse.Namespace) -> None:
    for beams in BEAMS if "rate" in flags.parts else []:
        for size in (None, 1):
            name = f"{flags.model} beams={beams} batch_size={size}"
            record.measure(name, partial(rate, flags, beams, size))
    if "prefix" in flags.parts:
        for rows in (1, SHARING_ROWS):
            record.measure(f"{flags.model} rows={rows}", partial(shared_prefix, flags, rows))
        if flags.baseline:
            variables = Workspace(flags.baseline.resolve()).baseline()
            take = partial(shared_prefix, flags, SHARING_ROWS, variables)
            record.measure(f"{flags.model} rows={SHARING_ROWS} baseline", take)
    for rows in flags.file_rows if "memory" in flags.parts else []:
        record.measure(f"file of {rows} rows", partial(file_memory, rows, flags.threads))


def sections(record: Record, flags: argparse.Namespace) -> list[str]:
    def row(name: str) -> Row:
        return record.figures(f"{flags.model} {name}")

    rates = [
        [beams, *(figure(each["rows_per_s"]) for each in pair)]
        for beams in BEAMS
        if all(pair := [row(f"beams={beams} batch_size={size}") for size in (None, 1)])
    ]
    names = ("1", f"{SHARING_ROWS}", f"{SHARING_ROWS} baseline")
    one, many, earlier = sharing = [row(f"rows={name}") for name in names]
    small, large = files = [record.figures(f"file of {rows} rows") for rows in flags.file_rows]
    ratios = [
        *ratio(f"Peak memory: {SHARING_ROWS} rows ÷ one", many.get("peak_mb"), one.get("peak_mb")),
        *ratio("Their time ÷ the baseline's", many.get("seconds"), earlier.get("seconds")),
        *ratio("Peak memory: long file ÷ short", large.get("peak_mb"), small.get("peak_mb")),
    ]
    return [
        table([flags.model, "Ratio"], ratios),
        table(["Beams", "Rows a second", "With `--batch-size 1`"], rates),
        table(
            [
                f"Rows after one {SHARED_TOKENS:,}-token system prompt",
                "Seconds",
                "Peak memory (MB)",
            ],
            (
                [name, figure(found["seconds"]), figure(found["peak_mb"])]
                for name, found in zip(names, sharing, strict=True)
                if found
            ),
        ),
        table(
            ["Rows of a file, tiny model", "Peak memory (MB)"],
            (
                [f"{rows:,}", figure(found["peak_mb"])]
                for rows, found in zip(flags.file_rows, files, strict=True)
                if found
            ),
        ),
    ]


if __name__ == "__main__":
    run_benchmark("batch", parse(), measure, sections)
