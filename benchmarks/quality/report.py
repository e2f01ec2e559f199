"""From replies to a row of figures for each setting, and from rows to Markdown."""

import json
from collections.abc import Iterator, Sequence
from statistics import fmean

from benchmarks.quality.answers import Reply
from benchmarks.quality.datasets import Example
from benchmarks.quality.metrics import paired_difference
from benchmarks.quality.tasks import TASKS, Task
from benchmarks.record import Record, Row, shown, table

STEP_COST = "step_cost"


def summarise(
    task: Task, setting: str, examples: Sequence[Example], replies: dict[str, list[Reply]]
) -> Row:
    """One setting's figures. `replies` has every setting's, the baseline's first."""

    def columns(name: str) -> dict[str, list[float]]:
        scores = list(map(task.score, examples, replies[name]))
        return {metric: [score[metric] for score in scores] for metric in scores[0]}

    def versus(name: str) -> str:
        (main, *_), (other, *_) = columns(setting).values(), columns(name).values()
        return "{:+.1f} ± {:.1f}".format(*paired_difference(main, other))

    own, scores, baseline = replies[setting], columns(setting), next(iter(replies))
    rivals = [name for name in dict.fromkeys([baseline, "unguarded", "default"]) if name in replies]
    rivals = rivals[: rivals.index(setting)] if setting in rivals else rivals
    main, *others = ((metric, fmean(values)) for metric, values in scores.items())
    return {
        "Rows": len(own),
        **dict([main]),
        **{f"Over {name}": versus(name) for name in rivals},
        **dict(others),
        **task.overall(own),
        "Tokens": fmean(len(reply.best["token_ids"]) for reply in own),
        "Cut off": sum(reply.best.get("finish_reason") == "length" for reply in own),
        "Errors": sum(reply.error is not None for reply in own),
        "options": task.common | task.settings[setting],
        "prompt": [task.system, task.template],
        "scores": scores,
        "errors": sorted({reply.error for reply in own if reply.error}),
    }


def sections(record: Record) -> Iterator[str]:
    yield "Differences are paired by row and given with one standard error."
    for task in [*TASKS, STEP_COST]:
        prefix = f"{task} "
        rows = {
            name.removeprefix(prefix): row
            for name, row in record.rows.items()
            if name.startswith(prefix)
        }
        if rows:
            model = ", ".join(next(iter(rows.values()))["model"].values())
            yield f"## {task} ({model})\n\n{_table(rows)}"


def _table(rows: dict[str, Row]) -> str:
    texts = {name: shown(row) for name, row in rows.items()}
    fullest_first = sorted(texts.values(), key=len, reverse=True)  # it orders the columns
    headings = list(dict.fromkeys(heading for row in fullest_first for heading in row))
    return table(
        ["Setting", *headings, "Options"],
        (
            [name, *(row.get(h, "") for h in headings), f"`{json.dumps(rows[name]['options'])}`"]
            for name, row in texts.items()
        ),
    )
