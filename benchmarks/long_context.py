"""A long text under a cache budget: time, memory and perplexity."""

import argparse
import math
import statistics
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any

import beamchat
from beamchat.chat.engine.loading import load_engine, load_prompter
from beamchat.chat.options.declarations import ModelOptions
from beamchat.models.cache.window import FIRST_TOKENS, Window
from benchmarks.processes import call
from benchmarks.record import Record, Row, figure, parser_for, ratio, run_benchmark, table
from benchmarks.runners.child import memory_mb

MODEL = "135m"
CHUNK = 32  # tokens scored in one pass
FRONT_MATTER = 2_000  # tokens skipped: the licence and the translator's note


def parse() -> argparse.Namespace:
    parser = parser_for("long_context", __doc__)
    add, parts = parser.add_argument, ["reading", "window"]
    add("data", type=Path, help="the folder that holds botchan.txt")
    add("--parts", nargs="*", choices=parts, default=parts, help="none: only rebuild the tables")
    add("--kv-budget", type=int, default=1024, help="tokens that the cache holds")
    add("--lengths", nargs=2, type=int, default=[2_000, 20_000], help="tokens to read")
    add("--context", type=int, default=4096, help="tokens in a passage, for the window")
    add("--scored", type=int, default=1024, help="tokens scored, at the end of each passage")
    add("--passages", type=int, default=2, help="passages for each perplexity")
    return parser.parse_args()


def read(ids: list[int], options: dict[str, Any]) -> Row:
    bot = beamchat.Chatbot.load(**options)
    bot.generate("Hello", max_new_tokens=2)
    start = perf_counter()
    bot.generate(tuple(ids), min_new_tokens=8, max_new_tokens=8)
    return {"seconds": perf_counter() - start, "peak_mb": memory_mb()}


def perplexity(passages: list[list[int]], scored: int, options: dict[str, Any]) -> Row:
    """Of the last `scored` tokens of each passage, given those before."""
    model = load_engine(ModelOptions.of(options), notify=print).model
    budget = options.get("kv_budget")
    window = Window.of(budget, FIRST_TOKENS, untouchable=CHUNK) if budget else None
    logprobs = []
    for ids in passages:
        cache = model.init_cache(budget or len(ids), window)
        first = len(ids) - scored - 1
        model.prefill(ids[:first], cache)
        for start in range(first, len(ids) - 1, CHUNK):
            targets = ids[start + 1 : start + 1 + CHUNK]
            (logits,) = model.decode_step([[ids[start : start + len(targets)]]], [cache])
            logprobs += (logits.values[range(len(targets)), targets] - logits.normalizers).tolist()
            cache.reorder([0])
    return {"perplexity": math.exp(-statistics.fmean(logprobs)), "tokens": len(logprobs)}


def measure(record: Record, flags: argparse.Namespace) -> None:
    text = (flags.data / "botchan.txt").read_text(encoding="utf-8-sig")
    ids = load_prompter(ModelOptions(model=MODEL)).tokenizer.encode(text)[FRONT_MATTER:]

    def run(name: str, function: str, options: Row, **arguments: Any) -> None:
        arguments["options"] = options | {"threads": flags.threads}
        record.measure(name, partial(call, f"benchmarks.long_context:{function}", arguments))

    for length in flags.lengths if "reading" in flags.parts else []:
        options = {"model": MODEL, "kv_budget": flags.kv_budget}
        run(_reading_name(flags, length), "read", options, ids=ids[:length])
    starts = [len(ids) * index // flags.passages for index in range(flags.passages)]
    sizes = {"passages": [ids[at : at + flags.context] for at in starts], "scored": flags.scored}
    for kv_budget in (None, flags.kv_budget) if "window" in flags.parts else ():
        options = {"model": MODEL, "kv_budget": kv_budget}
        run(_window_name(flags, kv_budget), "perplexity", options, **sizes)


def sections(record: Record, flags: argparse.Namespace) -> list[str]:
    ratios, perplexities = [], []
    readings = {n: row for n in flags.lengths if (row := record.figures(_reading_name(flags, n)))}
    if len(readings) == 2:
        (few, short), (many, long) = readings.items()
        lengths = f"{many:,} tokens ÷ {few:,}"
        ratios += ratio(f"Time a token: {lengths}", long["seconds"] / many, short["seconds"] / few)
        ratios += ratio(f"Peak memory: {lengths}", long["peak_mb"], short["peak_mb"])
    plain, changed = (record.figures(_window_name(flags, n)) for n in (None, flags.kv_budget))
    if plain and changed:
        before, after = plain["perplexity"], changed["perplexity"]
        name, change = _window_name(flags, flags.kv_budget), f"{after / before - 1:+.2%}"
        perplexities.append([name, f"{before:.2f}", f"{after:.2f}", change])
    return [
        table([f"{MODEL}, a budget of {flags.kv_budget:,} tokens", "Ratio"], ratios),
        table(
            ["Tokens read", "Seconds", "Peak memory (MB)"],
            ([f"{n:,}", figure(r["seconds"]), figure(r["peak_mb"])] for n, r in readings.items()),
        ),
        table(["Perplexity", "Without", "With", "Change"], perplexities),
    ]


def _reading_name(flags: argparse.Namespace, length: int) -> str:
    return f"{MODEL} reads {length} tokens, kv_budget={flags.kv_budget}"


def _window_name(flags: argparse.Namespace, kv_budget: int | None) -> str:
    sample = f"{flags.passages} × {flags.scored:,} tokens, ending at {flags.context:,}"
    return f"{MODEL}, {sample}, kv_budget={kv_budget}"


if __name__ == "__main__":
    run_benchmark("long_context", parse(), measure, sections)
