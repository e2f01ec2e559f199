"""Questions on files: XQuAD's articles among other prose, with a quarter of the paragraphs gone."""

import json
import os
import random
import statistics
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from beamchat import Chatbot
from beamchat.chat.conversation.chat import Chat
from beamchat.chat.engine.request import Request
from beamchat.chat.options.declarations import SearchOptions
from beamchat.chat.options.passages import PassageOptions
from beamchat.chat.passages.library import Library
from beamchat.chat.results import Progress
from benchmarks.processes import call
from benchmarks.quality import datasets
from benchmarks.quality.metrics import word_f1
from benchmarks.record import Record, Row, parser_for, shown, table
from benchmarks.runners.child import memory_mb

GONE = 0.25
FILE_CHARS = 50_000

Question = dict[str, Any]


def write_prose(prose: Path, folder: Path, megabytes: int) -> None:
    """Over and over, if there is too little."""
    text = prose.read_text("utf-8")
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(megabytes * 10**6 // FILE_CHARS):
        start = number * FILE_CHARS % (len(text) - FILE_CHARS)
        (folder / f"prose{number}.txt").write_text(text[start : start + FILE_CHARS], "utf-8")


def write_articles(xquad: Path, folder: Path) -> tuple[list[Question], list[Question]]:
    """The questions whose paragraph is there, and those whose is gone, each in random order."""
    draw, articles = random.Random(datasets.SEED), json.loads(xquad.read_bytes())["data"]
    paragraphs = [each for article in articles for each in article["paragraphs"]]
    gone = draw.sample(paragraphs, round(GONE * len(paragraphs)))
    for article in articles:
        kept = (each["context"] for each in article["paragraphs"] if each not in gone)
        (folder / f"{article['title']}.txt").write_text("\n\n".join(kept), "utf-8")
    there = [q for each in paragraphs if each not in gone for q in each["qas"]]
    lost = [q for each in gone for q in each["qas"]]
    return draw.sample(there, len(there)), draw.sample(lost, len(lost))


def answers(bot: Chatbot, there: list[Question], lost: list[Question], **options: Any) -> Row:
    """A question that gets "not found" counts as wrong."""
    found = [r.answers[0] for r in bot.batch([q["question"] for q in there + lost], **options)]
    pairs = [([a["text"] for a in q["answers"]], a) for q, a in zip(there, found, strict=False)]
    return {
        "rows": len(there),
        "first_source": statistics.mean(
            any(each in source.text for each in right for source in a.sources[:1])
            for right, a in pairs
        ),
        "f1": statistics.mean(word_f1(a.text, right) for right, a in pairs),
        "not_found": statistics.mean(not a.text for _, a in pairs),
        "gone": len(lost),
        "gone_not_found": statistics.mean(not a.text for a in found[len(there) :]),
    }


def indexing(prose: str, megabytes: int) -> Row:
    """In a process of its own, so that the peak is this work's."""
    with TemporaryDirectory() as scratch:
        os.environ["BEAMCHAT_HOME"] = scratch
        write_prose(Path(prose), folder := Path(scratch, "files"), megabytes)
        began = time.perf_counter()
        Library([folder], PassageOptions(reranker="off"), print).prepare()
        seconds = time.perf_counter() - began
    return {"seconds": seconds, "peak_mb": memory_mb()}


def first_token(bot: Chatbot, folder: Path, questions: list[Question], prose: Path) -> Row:
    """Each further question of a chat beside a new prompt of 600 tokens, by turns."""
    engine, waits = bot._engine, []

    def follow(events):
        while isinstance(event := next(events), Progress) and event.prompt_tokens:
            pass
        waits.append(time.perf_counter() - began)
        return [event, *events][-1]

    chat = Chat(lambda: engine, {"max_new_tokens": 32}, print)
    chat.attach([folder], engine.tasks)
    ids = engine.prompter.tokenizer.encode(prose.read_text("utf-8")[:100_000])
    for number, question in enumerate(questions):
        began = time.perf_counter()
        chat.say(question["question"], follow)
        began = time.perf_counter()
        new = tuple(ids[600 * number :][:600])
        follow(engine.events(Request(new, SearchOptions(max_new_tokens=1))))
    ratios = [ours / theirs for ours, theirs in zip(waits[2::2], waits[3::2], strict=True)]
    return {
        "rows": len(ratios),
        "seconds": statistics.median(waits[2::2]),
        "ratio": statistics.median(ratios),
        "worst_ratio": max(ratios),
    }


def main() -> None:
    parser = parser_for("files", __doc__)
    parser.add_argument("xquad", type=Path, help="XQuAD's JSON, in any language")
    parser.add_argument("prose", type=Path, help="a text file of at least 5 MB")
    parser.add_argument("--rows", type=int, default=200, help="and half as many that are gone")
    parser.add_argument("--model", default="granite:int4")
    parser.add_argument("--parts", nargs="*", help="by name; else all")
    args = parser.parse_args()
    bot, record = (
        Chatbot.load(args.model, threads=args.threads),
        Record(args.out / "files.json", args.again),
    )
    with TemporaryDirectory() as scratch:
        write_prose(args.prose, folder := Path(scratch), 5)
        there, lost = write_articles(args.xquad, folder)
        ask = partial(answers, bot, there[: args.rows], lost[: args.rows // 2], file=folder)
        index = partial(call, "benchmarks.files:indexing")
        parts = {
            "free": ask,
            "quote": partial(ask, quote=True),
            "quote-words-alone": partial(ask, quote=True, reranker="off"),
            "index-10": partial(index, {"prose": str(args.prose), "megabytes": 10}),
            "index-100": partial(index, {"prose": str(args.prose), "megabytes": 100}),
            "first-token": partial(first_token, bot, folder, there[:16], args.prose),
        }
        for name in parts if args.parts is None else args.parts:
            record.measure(f"{args.xquad.stem} {args.model} {name}", parts[name])
    header = list({name: None for row in record.rows.values() for name in shown(row)})
    lines = ([name, *(shown(row).get(h, "") for h in header)] for name, row in record.rows.items())
    record.publish(table(["", *header], lines))


if __name__ == "__main__":
    main()
