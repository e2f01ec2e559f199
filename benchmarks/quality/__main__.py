"""Compare search settings with greedy on public data sets. Answers are stored, so runs resume."""

import argparse
import dataclasses
import json
import math
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from beamchat.chat.engine.request import Request
from benchmarks.quality import report, step_cost, time_cost
from benchmarks.quality.answers import Answers
from benchmarks.quality.datasets import Example
from benchmarks.quality.tasks import TASKS, Options, Task
from benchmarks.record import Record, Row, parser_for

PROGRESS_ROWS = 20


def parse() -> argparse.Namespace:
    parser = parser_for("quality", __doc__)
    add, tasks = parser.add_argument, [*TASKS, report.STEP_COST]
    add("data", type=Path, help="the folder of data sets")
    add("--tasks", nargs="+", choices=tasks, default=tasks, help="tasks")
    add("--split", choices=["report", "tune"], default="report", help="which half of the rows")
    add("--rows", type=int, help="rows of each set, instead of its usual number")
    add("--seconds", type=float, default=math.inf, help="for each task; 0 uses stored answers only")
    add(
        "--settings",
        nargs="+",
        metavar="SETTING",
        help="beside the baseline, instead of the task's own: their names, or ad-hoc options "
        "such as beams=8,length_penalty=1.5",
    )
    add("--alone", action="store_true", help="run --settings without the baseline")
    add("--time", action="store_true", help="time the settings, instead of scoring them")
    add("--system", help="another system prompt; empty for the model's own")
    add("--template", help="another template for the user's message")
    add("--show", action="store_true", help="print each answer")
    add("--model", default="360m", help="an alias, a hub id or a folder")
    add("--quantize", choices=["int8", "int4"], help="quantise the model")
    add("--tag", default="", help="part of each stored answer's key: change it with the code")
    return parser.parse_args()


def ad_hoc(setting: str) -> Options:
    """The options in "name=value,name=value". A value is JSON, or else text."""
    options = {}
    for name, _, value in (assignment.partition("=") for assignment in setting.split(",")):
        try:
            options[name] = json.loads(value)
        except ValueError:
            options[name] = value
    return options


def adjusted(task: Task, flags: argparse.Namespace) -> Task:
    changes = {name: getattr(flags, name) for name in ("rows", "system", "template")}
    if flags.settings:
        names = flags.settings if flags.alone else [next(iter(task.settings)), *flags.settings]
        changes["settings"] = {
            name: ad_hoc(name) if "=" in name else task.settings[name]
            for name in names
            if "=" in name or name in task.settings
        }
    return dataclasses.replace(task, **{k: v for k, v in changes.items() if v is not None})


def choose(task: Task, folder: Path, split: str) -> list[Example]:
    """The split's first rows, with questions on one passage together so that it is read once."""
    examples = task.load(folder)[split][: task.rows]
    passages = [example.fields.get("passage", row) for row, example in enumerate(examples)]
    order = sorted(range(len(examples)), key=lambda row: passages.index(passages[row]))
    return [examples[row] for row in order]


def compare(name: str, task: Task, answers: Answers, flags: argparse.Namespace) -> dict[str, Row]:
    """Each setting's figures, over the examples that all of them answer in time."""
    examples = choose(task, flags.data, flags.split)
    grid = [[task.request(example, s) for s in task.settings.values()] for example in examples]

    def requests() -> Iterator[Request]:
        start = time.perf_counter()
        for count, row in enumerate(grid):
            if (spent := time.perf_counter() - start) >= flags.seconds:
                return
            if count and count % PROGRESS_ROWS == 0:
                print(f"{name}: row {count} of {len(grid)} at {spent:.0f} s", file=sys.stderr)
            yield from row

    answers.compute(requests())
    stored = [[answers.stored(request) for request in row] for row in grid]
    whole = [row for row, replies in enumerate(stored) if all(replies)]
    replies = {
        setting: [stored[row][column] for row in whole]
        for column, setting in enumerate(task.settings)
    }
    for row in whole if flags.show else []:
        print(f"\n{grid[row][0].prompt[-1]['content'][-200:]!r}\n  {examples[row].wanted!r:.200}")
        for setting, reply in zip(task.settings, stored[row], strict=True):
            print(f"  {setting}:", reply.error or [answer["text"] for answer in reply.answers])
    answered = [examples[row] for row in whole]
    return {s: report.summarise(task, s, answered, replies) for s in replies if answered}


def measure(name: str, flags: argparse.Namespace, answers: Answers, record: Record) -> None:
    rows = {}
    if flags.time and name != report.STEP_COST:
        task = adjusted(TASKS[name], flags)
        rows = time_cost.time_costs(task, choose(task, flags.data, flags.split), answers)
    elif name != report.STEP_COST:
        rows = compare(name, adjusted(TASKS[name], flags), answers, flags)
    elif flags.seconds:
        task = adjusted(TASKS["extraction"], flags)
        examples = choose(task, flags.data, flags.split)[: step_cost.ROWS]
        rows = step_cost.step_costs(task, examples, answers)
    if rows:  # a table never mixes runs, whose rows or prompts may differ
        record.rows = {key: row for key, row in record.rows.items() if key.split()[0] != name}
    for setting, row in rows.items():
        record.measure(f"{name} {setting}", partial(dict, row, model=answers.model))
        for error in row.get("errors", [])[:3]:
            print(f"    error: {error}", file=sys.stderr)


def main() -> None:
    flags = parse()
    model = {"model": flags.model} | ({"quantize": flags.quantize} if flags.quantize else {})
    answers = Answers(flags.out / "answers.jsonl", model, flags.threads, flags.tag, flags.again)
    name = f"quality-{'time' if flags.time else flags.split}.json"
    record = Record(flags.out / name, again=True)  # scoring is cheap
    try:
        for task in flags.tasks:
            measure(task, flags, answers, record)
    finally:
        record.publish(*report.sections(record))


if __name__ == "__main__":
    main()
