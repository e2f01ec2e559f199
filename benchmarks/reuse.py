"""What prefix reuse saves a chat: the wait for a turn's first step, and memory over many turns."""

import argparse
import itertools
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from time import perf_counter

import beamchat
from beamchat.chat.conversation.chat import Chat
from beamchat.chat.engine.loading import load_engine, load_prompter
from beamchat.chat.options.declarations import ModelOptions
from beamchat.chat.prompt.attachments import Attachment
from beamchat.chat.prompt.messages import Message
from beamchat.chat.results import Progress, Result
from benchmarks.processes import call
from benchmarks.record import Record, Row, figure, parser_for, ratio, run_benchmark, table
from benchmarks.runners.child import memory_mb

REPEATS = 3
KV_BUDGET = 1024
FILE_TOKENS = 3_000
_LEASE = Path(__file__).parents[1] / "data" / "lease.txt"
_EARLIER_ANSWER = "It is a whole number, and it comes just before the next one. " * 4


def parse() -> argparse.Namespace:
    parser = parser_for("reuse", __doc__)
    add, parts = parser.add_argument, ["first-step", "file", "memory"]
    add("--parts", nargs="*", choices=parts, default=parts, help="none: only rebuild the tables")
    add("--model", default="135m", help="an alias, a hub id or a folder")
    add("--history", type=int, default=2_000, help="tokens before the timed turn")
    add("--turns", type=int, default=200, help="turns over which memory is watched")
    return parser.parse_args()


def first_step(model: str, threads: int, history_tokens: int) -> Row:
    """Each chat's first turn finds nothing to reuse. The turn after it finds all but itself."""
    bot = beamchat.Chatbot.load(model, threads=threads)
    prompter = load_prompter(ModelOptions(model=model))
    bot.generate("Hello", max_new_tokens=2)
    cold, warm = [], []
    for repeat in range(REPEATS):
        chat = [{"role": "system", "content": f"{repeat} is this chat's number."}]
        numbers = itertools.count()
        while len(prompter.chat([*chat, _question(0)])) < history_tokens:
            chat += [_question(next(numbers)), {"role": "assistant", "content": _EARLIER_ANSWER}]
        cold.append(_turn(bot, chat, next(numbers), new_tokens=16))
        warm.append(_turn(bot, chat, next(numbers), new_tokens=16))
    return _quickest(cold, warm)


def about_a_file(model: str, threads: int) -> Row:
    """Two questions in the chat, with its default search. The first brings the file."""
    engine = load_engine(ModelOptions(model=model, threads=threads), print)
    lines = itertools.cycle(_LEASE.read_text(encoding="utf-8").splitlines(keepends=True))
    text = ""
    while len(engine.prompter.tokenizer.encode(text)) < FILE_TOKENS:
        text += next(lines)
    _first_token(Chat(lambda: engine, {}, print), "Hello")
    cold, warm = [], []
    for repeat in range(REPEATS):
        chat = Chat(lambda: engine, {}, print)
        chat.attach([Attachment(f"{repeat}.txt", text)])  # a new name leaves nothing to reuse
        cold.append(_first_token(chat, "How much is the rent?"))
        warm.append(_first_token(chat, "When is the deposit returned?"))
    return _quickest(cold, warm)


def memory_by_turn(model: str, threads: int, turns: int, kv_budget: int | None) -> Row:
    bot = beamchat.Chatbot.load(model, threads=threads, kv_budget=kv_budget)
    chat: list[Message] = []
    tokens, resident = [], []
    for number in range(turns):
        tokens.append(_turn(bot, chat, number, new_tokens=4)["prompt_tokens"])
        resident.append(memory_mb("VmRSS"))
    return {"last_mb": resident[-1], "peak_mb": memory_mb(), "tokens": tokens, "mb": resident}


def _question(number: int) -> Message:
    return {"role": "user", "content": f"Tell me about {number}."}


def _turn(bot: "beamchat.Chatbot", chat: list[Message], number: int, new_tokens: int) -> Row:
    chat.append(_question(number))
    start = perf_counter()
    result = bot.generate(chat, max_new_tokens=new_tokens)
    wait_s = perf_counter() - start - result.timing.decode_s
    chat.append({"role": "assistant", "content": result.answers[0].text})
    usage = result.usage
    return {"wait_s": wait_s, "prompt_tokens": usage.prompt_tokens, "reused": usage.reused_tokens}


def _first_token(chat: Chat, message: str) -> Row:
    row, start = {}, perf_counter()

    def follow(events: Iterator[Progress | Result]) -> Result:
        for event in events:
            if isinstance(event, Progress) and (event.settled or event.draft):
                row.setdefault("wait_s", perf_counter() - start)
        row.update(prompt_tokens=event.usage.prompt_tokens, reused=event.usage.reused_tokens)
        return event

    chat.say(message, follow)
    return row


def _quickest(cold: list[Row], warm: list[Row]) -> Row:
    return {
        f"{name}_{key}": value
        for name, turns in {"cold": cold, "warm": warm}.items()
        for key, value in min(turns, key=lambda turn: turn["wait_s"]).items()
    }


def measure(record: Record, flags: argparse.Namespace) -> None:
    def run(name: str, function: str, **arguments: object) -> None:
        arguments |= {"model": flags.model, "threads": flags.threads}
        record.measure(name, partial(call, f"benchmarks.reuse:{function}", arguments))

    if "first-step" in flags.parts:
        run(_wait_name(flags), "first_step", history_tokens=flags.history)
    if "file" in flags.parts:
        run(_file_name(flags), "about_a_file")
    for budget in (KV_BUDGET, None) if "memory" in flags.parts else ():
        run(_memory_name(flags, budget), "memory_by_turn", turns=flags.turns, kv_budget=budget)


def sections(record: Record, flags: argparse.Namespace) -> list[str]:
    waits, memory, ratios = [], [], []
    for case, after in (
        (_wait_name(flags), f"{flags.history:,} tokens"),
        (_file_name(flags), f"a file of {FILE_TOKENS:,} tokens"),
    ):
        if row := record.figures(case):
            wording = f"Wait for the first step after {after}: cold ÷ warm"
            ratios += ratio(wording, row["cold_wait_s"], row["warm_wait_s"])
            for name in ("cold", "warm"):
                counts = (f"{row[f'{name}_{key}']:,}" for key in ("prompt_tokens", "reused"))
                waits.append([after, name, *counts, figure(row[f"{name}_wait_s"])])
    for kv_budget in (KV_BUDGET, None):
        if row := record.figures(_memory_name(flags, kv_budget)):
            cache = f"a budget of {kv_budget:,} tokens" if kv_budget else "the exact cache"
            turns = [max(1, flags.turns * quarter // 4) for quarter in (1, 2, 3, 4)]
            wording = f"Memory with {cache}: turn {turns[-1]} ÷ turn {turns[0]}"
            ratios += ratio(wording, row["mb"][-1], row["mb"][turns[0] - 1])
            for turn in turns:
                memory.append(
                    [cache, turn, f"{row['tokens'][turn - 1]:,}", figure(row["mb"][turn - 1])]
                )
    return [
        table([flags.model, "Ratio"], ratios),
        table(["After", "Turn", "Prompt tokens", "Reused", "Wait (s)"], waits),
        table(["Chat with", "Turn", "Prompt tokens", "Resident memory (MB)"], memory),
    ]


def _wait_name(flags: argparse.Namespace) -> str:
    return f"{flags.model} history={flags.history}"


def _file_name(flags: argparse.Namespace) -> str:
    return f"{flags.model} file={FILE_TOKENS}"


def _memory_name(flags: argparse.Namespace, kv_budget: int | None) -> str:
    return f"{flags.model} turns={flags.turns} kv_budget={kv_budget}"


if __name__ == "__main__":
    run_benchmark("reuse", parse(), measure, sections)
