"""Perplexity beside llama.cpp's on the same GGUF files, and that of beamchat's own quantising."""

import argparse
import json
import re
import tempfile
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np

from benchmarks.processes import BEAMCHAT, call, run
from benchmarks.record import Record, Row, figure, parser_for, run_benchmark, table
from benchmarks.speed.cells import WEIGHTS
from benchmarks.workspace import GGUF_TYPES, MODELS, SAFETENSORS, USUAL_MODELS, Workspace

CHUNK = 512
SCORED = CHUNK // 2 - 1  # llama-perplexity scores what follows the middle token of each chunk
FRONT_MATTER = 8_000  # characters skipped: the licence and the translator's note
YARDSTICK = "Q4_K_M"


def parse() -> argparse.Namespace:
    parser = parser_for("perplexity", __doc__)
    add, usual = parser.add_argument, [YARDSTICK, "Q4_0", SAFETENSORS, "int8", "int4"]
    add("work", type=Path, help="the folder that benchmarks.setup filled")
    add("data", type=Path, help="the folder that holds botchan.txt")
    add("--models", nargs="+", choices=MODELS, default=USUAL_MODELS, help="models")
    add("--weights", nargs="*", choices=WEIGHTS, default=usual, help="none: only rebuild the table")
    add("--chunks", type=int, default=4, help=f"chunks of {CHUNK} tokens")
    return parser.parse_args()


def theirs(work: Workspace, model: str, weights: str, flags: argparse.Namespace) -> Row:
    """With the tokens that it read, which it saves at the head of its file of logits."""
    novel = (flags.data / "botchan.txt").read_text(encoding="utf-8-sig")
    with tempfile.TemporaryDirectory() as scratch:
        text, logits = Path(scratch, "text"), Path(scratch, "logits")
        text.write_text(novel[FRONT_MATTER:], encoding="utf-8")
        command = [work.llama_tool("perplexity"), "-m", work.gguf(model, weights), "-f", text]
        command += ["-c", CHUNK, "-b", CHUNK, "--chunks", flags.chunks, "-t", flags.threads]
        done = run([*command, "--save-all-logits", logits])
        # After an 8-byte mark: the chunk's length, the vocabulary's size and the count of chunks.
        ids = np.fromfile(logits, np.int32, flags.chunks * CHUNK, offset=20).reshape(-1, CHUNK)
    (value,) = re.findall(r"Final estimate: PPL = (\S+)", done.stdout + done.stderr)
    return {"perplexity": float(value), "passages": ids.tolist()}


def ours(work: Workspace, model: str, weights: str, passages: list[list[int]], threads: int) -> Row:
    options = work.model_options(model, weights)
    arguments = {"passages": passages, "scored": SCORED, "options": options | {"threads": threads}}
    row = call("benchmarks.long_context:perplexity", arguments)
    info = run([BEAMCHAT, "info", "--json", *(f"--{k}={v}" for k, v in options.items())])
    row["weights_mb"] = json.loads(info.stdout)["memory"]["weights_bytes"] / 1e6
    if weights in GGUF_TYPES:
        row["file_mb"] = work.gguf(model, weights).stat().st_size / 1e6
    return row


def measure(record: Record, flags: argparse.Namespace) -> None:
    work = Workspace(flags.work.resolve())
    for model in flags.models if flags.weights else []:
        for weights in dict.fromkeys([YARDSTICK, *flags.weights]):
            if weights in GGUF_TYPES:
                take = partial(theirs, work, model, weights, flags)
                record.measure(_name(flags, model, weights, "llama.cpp"), take)
        read = record.figures(_name(flags, model, YARDSTICK, "llama.cpp"))
        for weights in flags.weights if read else []:
            take = partial(ours, work, model, weights, read["passages"], flags.threads)
            record.measure(_name(flags, model, weights, "beamchat"), take)


def sections(record: Record, flags: argparse.Namespace) -> list[str]:
    rows = []
    for model, weights in product(MODELS, WEIGHTS):
        rival = weights if weights in GGUF_TYPES else YARDSTICK
        own = record.figures(_name(flags, model, weights, "beamchat"))
        peer = record.figures(_name(flags, model, rival, "llama.cpp"))
        if own and peer:
            sizes = [figure(own[key]) if key in own else "" for key in ("file_mb", "weights_mb")]
            a, b = own["perplexity"], peer["perplexity"]
            rows.append(
                [model, weights, *sizes, f"{a:.2f}", f"{b:.2f} ({rival})", f"{a / b - 1:+.2%}"]
            )
    header = [
        "Model",
        "Weights",
        "File (MB)",
        "Weights, by `info` (MB)",
        "beamchat",
        "llama.cpp",
        "Change",
    ]
    return [f"Perplexity of {flags.chunks} × {SCORED} tokens of a novel:", table(header, rows)]


def _name(flags: argparse.Namespace, model: str, weights: str, who: str) -> str:
    return f"{model} {weights} {who} chunks={flags.chunks}"


if __name__ == "__main__":
    run_benchmark("perplexity", parse(), measure, sections)
