"""One request's way through the model: its prompt a chunk at a time, then its search's steps."""

import time
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from beamchat.chat.engine.prefix import CacheSpec
from beamchat.chat.engine.request import Request
from beamchat.chat.errors import ModelError
from beamchat.chat.search import ChoiceScorer, Search, Step, Task, start_search
from beamchat.models.logits import Logits
from beamchat.models.protocol import BeamCache


@dataclass(eq=False)
class Run:
    """An attempt at a job. A search is deterministic, so one that was spoiled is just run again."""

    search: Search
    spec: CacheSpec
    cache: BeamCache
    saved: Any  # what the request's prompt file held
    notices: list[str]
    began: float
    reused: int  # tokens of the prompt
    read: int  # likewise, those included
    decoding_since: float = 0.0
    steps: int = 0
    step: Step = field(default_factory=lambda: Step([0], []))

    def advance(self, logits: Logits) -> None:
        self.decoding_since = self.decoding_since or time.perf_counter()
        if not np.isfinite(logits.normalizers).all():
            raise ModelError("The model's output is not a number: are its weights damaged?")
        self.step = self.search.advance(logits)
        self.cache.reorder(self.step.parents or [0])
        self.steps += 1


@dataclass(eq=False)
class Job:
    id: Hashable  # None for a baseline, which no caller waits for
    request: Request
    task: Task
    kept: int  # the prompt's first tokens, which a budget must not forget
    reports_steps: bool = False
    baseline: "Job | None" = None  # scores the choices with the input left out, to calibrate them
    run: Run | None = None
    reported: int = 0  # steps, which a second run must not report again
    alone: bool = False  # it was in a pass that failed, and may have been the cause
    outcome: list[float] | Exception | None = None  # a baseline's log-probabilities, or why not

    def new_search(self) -> Search:
        if self.id is None or (self.request.every_choice and not self.baseline):
            return ChoiceScorer(self.task)
        baseline = self.baseline.outcome if self.baseline else None
        if isinstance(baseline, Exception):
            raise baseline
        return start_search(self.task, baseline)

    @property
    def unread(self) -> int:
        return len(self.task.prompt_ids) - (self.run.read if self.run else 0)
