"""What each setting costs in time, with the rows asked one at a time, as in a chat."""

import dataclasses
import time
from collections.abc import Sequence
from statistics import median

from beamchat.chat.engine.loading import load_engine
from benchmarks.quality import programs
from benchmarks.quality.answers import Answers
from benchmarks.quality.datasets import Example
from benchmarks.quality.tasks import Task
from benchmarks.record import Row

RUNS = 5


def time_costs(task: Task, examples: Sequence[Example], answers: Answers) -> dict[str, Row]:
    """Medians of interleaved runs. Every prompt is read anew, and every check is run anew."""
    engine = load_engine(dataclasses.replace(answers.options, prefix_cache_mb=0), print)
    seconds: dict[str, list[float]] = {name: [] for name in task.settings}
    for _ in range(RUNS):
        for name, setting in task.settings.items():
            programs.runs.cache_clear()
            start = time.perf_counter()
            list(engine.results((task.request(each, setting) for each in examples), batch_size=1))
            seconds[name].append((time.perf_counter() - start) / len(examples))
    baseline = next(iter(seconds))
    return {
        name: {
            "Rows": len(examples),
            "Seconds a row": median(own),
            f"Times {baseline}": median(a / b for a, b in zip(own, seconds[baseline], strict=True)),
            "options": task.common | task.settings[name],
        }
        for name, own in seconds.items()
    }
