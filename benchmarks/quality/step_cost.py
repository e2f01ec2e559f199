"""What a JSON schema adds to the time of a step."""

from collections.abc import Sequence
from itertools import product

from benchmarks.quality.answers import Answers
from benchmarks.quality.datasets import Example
from benchmarks.quality.tasks import Task
from benchmarks.record import Row

ROWS = 5
SETTINGS = {
    "free": {"preset": "extract", "json_schema": None, "min_new_tokens": 48, "max_new_tokens": 48},
    "constrained": {"preset": "extract"},
    # Nothing is forced within a string, so this is the cost of the masks alone.
    "masks only": {
        "preset": "extract",
        "json_schema": {"type": "string", "minLength": 40, "maxLength": 200},
    },
}


def step_costs(task: Task, examples: Sequence[Example], answers: Answers) -> dict[str, Row]:
    """Each prompt alone, free and then constrained. Stored answers are of no use for this."""
    results = {name: [] for name in SETTINGS}
    for example in examples:
        for name, setting in SETTINGS.items():
            results[name].append(answers.engine.answer(task.request(example, setting)))

    rows = {}
    for name, runs in results.items():
        milliseconds = 1000 * sum(run.timing.decode_s for run in runs)
        rows[name] = {
            "Rows": len(runs),
            "Step (ms)": milliseconds / sum(run.timing.steps for run in runs),
            "Token (ms)": milliseconds / sum(run.usage.completion_tokens for run in runs),
            "options": task.common | SETTINGS[name],
        }
    for row, unit in product(rows.values(), ("Step", "Token")):
        row[f"{unit} ÷ free"] = row[f"{unit} (ms)"] / rows["free"][f"{unit} (ms)"]
    return rows
