"""How often a running OpenAI server calls the right tools with the right arguments."""

import argparse
import json
import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import beamchat
from benchmarks.bfcl.cases import CATEGORIES, SPLITS, Call, Case, read_cases
from benchmarks.record import Record, Row, parser_for, run_benchmark, table

TOKENS = 512
_LOOP = "<tool_call>" * 8
_TAGGED = re.compile(r"<tool_call>(.*?)(?=</?tool_call>|\Z)", re.DOTALL)

Way = Callable[[argparse.Namespace, Case], list[Call]]


def parse() -> argparse.Namespace:
    parser = parser_for("bfcl", __doc__)
    add = parser.add_argument
    add("data", type=Path, help="BFCL's data folder")
    add("--name", default="beamchat", help="of this contestant, in the table")
    add("--url", default="http://127.0.0.1:8000/v1")
    add("--beams", type=int, nargs="*", default=[], help="for beamchat: further widths to try")
    add("--no-grammar", metavar="MODEL", help="for beamchat: also continue its prompt as raw text")
    add("--parts", nargs="*", choices=CATEGORIES, default=CATEGORIES, help="none: only the table")
    add("--split", choices=SPLITS, default=SPLITS[0])
    add("--rows", type=int, help="of each category; else its whole split")
    add("--clients", type=int, default=4, help="requests at once")
    return parser.parse_args()


def first_choice(flags: argparse.Namespace, path: str, body: Row) -> Row:
    sent = json.dumps({"max_tokens": TOKENS, "temperature": 0, **body}).encode()
    with urlopen(Request(flags.url + path, sent, {"Content-Type": "application/json"})) as response:
        return json.load(response)["choices"][0]


def served_calls(flags: argparse.Namespace, case: Case, **fields: int) -> list[Call]:
    body = {"messages": case.messages, "tools": case.tools, "parallel_tool_calls": True, **fields}
    message = first_choice(flags, "/chat/completions", body)["message"]
    calls = []
    for function in (call["function"] for call in message.get("tool_calls") or ()):
        calls.append((function["name"], None))
        with suppress(ValueError):
            calls[-1] = function["name"], json.loads(function["arguments"])
    return calls


def free_calls(flags: argparse.Namespace, case: Case) -> list[Call]:
    """For models that write <tool_call>. What can't be read as a call is none."""
    prompt = prompting(flags.no_grammar).tokenize(case.messages, tools=case.tools)
    body = {"prompt": prompt, "repetition_penalty": 1, "no_repeat_ngram": 0, "stop": _LOOP}
    calls = []
    for written in _TAGGED.findall(first_choice(flags, "/completions", body)["text"]):
        with suppress(ValueError, KeyError, TypeError):
            call = json.loads(written)
            calls.append((str(call["name"]), call["arguments"]))
    return calls


@cache
def prompting(model: str) -> beamchat.Chatbot:
    return beamchat.Chatbot.load(model, threads=1)


def scored(cases: Sequence[Case], made: Sequence[list[Call] | None]) -> Row:
    answered = [(case, calls) for case, calls in zip(cases, made, strict=True) if calls is not None]
    return {
        "rows": len(cases),
        "right": sum(case.is_right(calls) for case, calls in answered),
        "broken": sum(case.breaks_schema(*call) for case, calls in answered for call in calls),
        "errors": len(cases) - len(answered),
        "calls": {case.id: calls for case, calls in answered},
    }


def measure(record: Record, flags: argparse.Namespace) -> None:
    ways: dict[str, Way] = {flags.name: served_calls}
    ways |= {f"{flags.name}, beams={n}": partial(served_calls, beams=n) for n in flags.beams}
    if flags.no_grammar:
        prompting(flags.no_grammar)
        ways[f"{flags.name}, no grammar"] = free_calls
    for category in flags.parts:
        named = {f"{flags.split} {category} {name}": way for name, way in ways.items()}
        due = {name: way for name, way in named.items() if flags.again or not record.figures(name)}
        cases = read_cases(flags.data, category, flags.split)[: flags.rows]
        with ThreadPoolExecutor(flags.clients) as pool:
            made = list(pool.map(partial(attempts, flags, [*due.values()]), cases))
        for name, column in zip(due, zip(*made, strict=True), strict=True):
            record.store(name, scored(cases, column))


def attempts(flags: argparse.Namespace, ways: list[Way], case: Case) -> list[list[Call] | None]:
    """One after the other, so that the prompt is read once. An error gives None."""
    made: list[list[Call] | None] = []
    for way in ways:
        try:
            made.append(way(flags, case))
        except HTTPError:
            made.append(None)
    return made


def sections(record: Record, flags: argparse.Namespace) -> list[str]:
    lines = []
    for name in dict.fromkeys(key.split(" ", 2)[2] for key in record.rows):
        rows = [record.figures(f"{flags.split} {each} {name}") for each in CATEGORIES]
        shares = [f"{100 * r['right'] / r['rows']:.1f} of {r['rows']}" if r else "" for r in rows]
        faults = [sum(row.get(fault, 0) for row in rows) for fault in ("broken", "errors")]
        lines += [[name, *shares, *faults]] * any(rows)
    return [table(["% right", *CATEGORIES, "Calls that break their schema", "Errors"], lines)]


if __name__ == "__main__":
    run_benchmark("bfcl", parse(), measure, sections)
