"""How much /beams and /retry differ from a chat's answer to MT-Bench's first turns."""

import argparse
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import permutations
from pathlib import Path
from statistics import median
from time import perf_counter

from sacrebleu import sentence_chrf

from beamchat.chat.conversation.chat import Chat
from beamchat.chat.conversation.differing import MAX_LOSS, MAX_SIMILARITY, mean_logprob
from beamchat.chat.engine.engine import Engine
from beamchat.chat.engine.loading import load_engine
from beamchat.chat.options.declarations import ModelOptions
from beamchat.chat.results import Answer, Progress, Result
from benchmarks.quality import datasets, metrics
from benchmarks.quality.tasks import LOOP_SHARE
from benchmarks.record import Record, Row, parser_for, run_benchmark, table


class _WithoutVotes(Chat):
    """/beams as it is for an answer with no short conclusion, whatever the turn."""

    def substance(self, follow: object) -> None:
        return None


def parse() -> argparse.Namespace:
    parser = parser_for("alternatives", __doc__)
    add = parser.add_argument
    add("data", type=Path, help="the folder of data sets")
    add("--rows", type=int, default=20, help="turns")
    add("--skip", type=int, default=0, help="turns to pass over: tune on those after the first 20")
    add("--model", default="360m", help="an alias, a hub id, a folder or a GGUF file")
    return parser.parse_args()


def turn(engine: Callable[[], Engine], message: str) -> Row:
    """/beams and /retry each come straight after the answer, as if the other had not been given."""
    found: dict[str, Answer] = {}

    def finish(events: Iterator[Progress | Result]) -> Result:
        *_, result = events
        assert isinstance(result, Result)
        found.update({answer.text: answer for answer in result.answers})
        return result

    retrying, listing = (_WithoutVotes(engine, {"guard": False}, print) for _ in range(2))
    engine()  # loading is no part of the answer's time
    start = perf_counter()
    retrying.say(message, finish)
    answered = perf_counter()
    [first] = found.values()
    retried = retrying.retry(finish)
    retry_s = perf_counter() - answered
    listing.say(message, finish)
    listed = [found[other.text] for other in listing.runners_up(finish).alternatives]
    texts = [answer.text for answer in listed]
    return {
        "answer_s": answered - start,
        "retry_s": retry_s,
        "retry_chrf": sentence_chrf(retried, [first.text]).score,
        "listed": len(listed),
        "chrf": max((sentence_chrf(a, [b]).score for a, b in permutations(texts, 2)), default=100),
        "loss": max(mean_logprob(first) - mean_logprob(answer) for answer in listed),
        "gain": max(mean_logprob(answer) - mean_logprob(first) for answer in listed),
        "loops": sum(metrics.repeated_share(answer.token_ids) > LOOP_SHARE for answer in listed),
        "texts": [*texts, retried],
    }


def measure(record: Record, flags: argparse.Namespace) -> None:
    options = ModelOptions(model=flags.model, threads=flags.threads)
    engine = cache(partial(load_engine, options, print))  # only if a turn is still to be measured
    for name, message in _turns(flags).items():
        record.measure(name, partial(turn, engine, message))


def sections(record: Record, flags: argparse.Namespace) -> list[str]:
    rows = [row for name in _turns(flags) if (row := record.figures(name))]
    if not rows:
        return []
    differing = [row for row in rows if row["listed"] >= 3 and row["chrf"] <= MAX_SIMILARITY]
    sound = [r for r in differing if not r["loops"] and max(r["loss"], r["gain"]) <= MAX_LOSS]
    ratios = [row["retry_s"] / row["answer_s"] for row in rows]
    total = sum(row["retry_s"] for row in rows) / sum(row["answer_s"] for row in rows)
    figures = {
        "/beams: three or more answers that differ": len(differing),
        "and all of them sound": len(sound),
        "/retry: an answer that differs": sum(row["retry_chrf"] < MAX_SIMILARITY for row in rows),
        "/retry ÷ the first answer's time: in all": f"{total:.2f}",
        "median": f"{median(ratios):.2f}",
        "most": f"{max(ratios):.2f}",
    }
    return [table([flags.model, f"Of {len(rows)} turns"], figures.items())]


def _turns(flags: argparse.Namespace) -> dict[str, str]:
    examples = list(enumerate(datasets.mt_bench(flags.data)["report"]))[flags.skip :][: flags.rows]
    return {f"{flags.model} turn={n}": example.fields["text"] for n, example in examples}


if __name__ == "__main__":
    run_benchmark("alternatives", parse(), measure, sections)
