"""One request's way through the model: its prompt a chunk at a time, then its search's steps."""

import time
from collections import deque
from dataclasses import dataclass, field
from typing import Any

from beamchat.chat.engine.prefix import CacheSpec
from beamchat.chat.engine.request import Request
from beamchat.chat.results import Answer, FinishReason, Progress, Result, Token
from beamchat.chat.search import start_search
from beamchat.chat.search.calibration import ChoiceScorer
from beamchat.chat.search.candidates.conclusion import tokens_to_state
from beamchat.chat.search.candidates.loop import CandidateSearch
from beamchat.chat.search.logprobs import scored_token
from beamchat.chat.search.protocol import Search, Step, Task
from beamchat.models.logits import Floats, Logits
from beamchat.models.protocol import BeamCache


@dataclass(eq=False)
class Run:
    """An attempt at a job. A search is deterministic, so one that was spoiled is just run again."""

    search: Search
    cache: BeamCache
    saved: Any  # what the request's prompt file held
    notices: list[str]
    began: float
    reused: int  # tokens of the prompt
    read: int  # likewise, those included
    decoding_since: float = 0.0
    steps: int = 0
    step: Step = field(default_factory=lambda: Step([0], []))
    scored: list[Token] = field(default_factory=list)  # of the prompt
    impression: Floats | None = None  # of the prompt

    def score_prompt(self, logits: Logits, task: Task) -> None:
        """`logits` follow the last tokens read, so each row scores the token after its own."""
        logits.check()
        count, following = task.options.logprobs or 0, self.read + 1
        for row, token in enumerate(task.prompt_ids[following - len(logits) : following]):
            self.scored.append(scored_token(logits, row, token, count, task.tokenizer))

    def advance(self, logits: Logits) -> None:
        self.decoding_since = self.decoding_since or time.perf_counter()
        logits.check()
        self.step = self.search.advance(logits)
        self.cache.reorder(self.step.parents or [0])
        self.steps += 1

    def end_checks(self) -> None:
        if isinstance(self.search, CandidateSearch):
            self.search.close()


@dataclass(eq=False)
class Job:
    request: Request
    task: Task
    kept: int  # the prompt's first tokens, which a budget must not forget
    reports_steps: bool = False
    baseline: "Job | None" = None  # scores the choices with the input left out, to calibrate them
    is_baseline: bool = False
    # For its caller to take. The last is its Result, or the exception that ended it.
    events: deque[Progress | Result | BaseException] = field(default_factory=deque)
    run: Run | None = None
    reported: float = 0  # steps, which a second run must not report again
    alone: bool = False  # it was in a pass that failed, and may have been the cause
    outcome: list[float] | BaseException | None = None  # a baseline's log-probabilities, or why not

    def __post_init__(self) -> None:
        """Make the search, and learn its size. One that awaits a baseline is as large without."""
        search = ChoiceScorer(self.task) if self.baseline else self.new_search()
        self.unused_search: Search | None = None if self.baseline else search  # for its first run
        self.spec = CacheSpec(
            prompt=self.task.prompt_ids,
            reusable=self.score_from - 1,
            new_tokens=self.task.options.max_new_tokens
            + tokens_to_state(self.task.options, self.task.tokenizer),
            live_rows=search.max_live_rows,
            rows=search.max_rows,
            tail=search.max_tail,
            kept=self.kept,
            rows_go_on=not isinstance(search, ChoiceScorer),
        )

    def new_search(self) -> Search:
        if self.request.prompt_only or self.request.declined:
            return _NoSearch(self.request.declined)
        if self.is_baseline:
            return ChoiceScorer(self.task)
        baseline = self.baseline.outcome if self.baseline else None
        if isinstance(baseline, BaseException):
            raise baseline
        return start_search(self.task, baseline)

    @property
    def under_way(self) -> "Job":
        """Its baseline, until that has been scored."""
        return self.baseline if self.baseline and self.baseline.outcome is None else self

    @property
    def unread(self) -> int:
        return len(self.task.prompt_ids) - (self.run.read if self.run else 0)

    @property
    def score_from(self) -> int:
        """The position of the first token whose logits are wanted: as a rule, the answer's."""
        return self.request.score_from or len(self.task.prompt_ids)


class _NoSearch:
    """For a request that wants only its prompt read, or that is declined."""

    max_live_rows = max_rows = 1
    max_tail = 0

    def __init__(self, declined: str | None) -> None:
        self.notices = [declined] if declined else []

    def advance(self, logits: Logits) -> Step:
        return Step([0], [])

    def progress(self, watch: bool) -> Progress:
        return Progress("", "")

    def answers(self) -> list[Answer]:
        reason: FinishReason = "stop" if self.notices else "length"
        return [Answer(text="", token_ids=[], logprob=0.0, score=0.0, finish_reason=reason)]
