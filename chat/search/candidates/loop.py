"""Candidates side by side. Each is a search of width 1, and their rows make up one step.

The rows don't wait for a check: they go on as though it would fail. The candidates' state after
each step is kept, and weighed in order as the verdicts come. So the answer is the one that waiting
would have given, however long a check takes.
"""

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from beamchat.chat.errors import ConstraintError
from beamchat.chat.options.declarations import MAX_TRIES, NARROWING, SearchOptions
from beamchat.chat.results import Answer, CandidateView, Progress
from beamchat.chat.search.candidates import conclusion
from beamchat.chat.search.candidates.check import Checker
from beamchat.chat.search.candidates.poll import Ballot, Poll
from beamchat.chat.search.preface import Stepping
from beamchat.chat.search.protocol import Search, Step, Task
from beamchat.models.logits import Logits

# Unless the user gives a temperature. A vote needs most candidates sound, and a check only one.
_FOR_A_VOTE = {"temperature": 0.7, "min_p": 0.05}
_FOR_A_CHECK = {"temperature": 1.0, "min_p": 0.05}
# Once the winner is certain, the others have this much longer to agree with it.
_GRACE_FACTOR, _GRACE_STEPS = 1.25, 32
# A candidate knows nothing of the others, nor of its judge.
_OWN_DEFAULTS = (
    *("vote", "check", "tries", "check_timeout", "min_agreement"),
    *("top", "temperature", *NARROWING),
)


@dataclass(eq=False)
class Candidate:
    steps: Stepping[Ballot] = field(init=False)
    step: Step = field(init=False)  # its latest, in its own rows' numbers
    rows: list[int]  # where those lie among everyone's: its own and, if it holds one, the prompt's
    settled: str = ""  # its reasoning and its answer
    draft: str = ""
    score: float = math.inf  # not known before its first token
    notices: Sequence[str] = ()
    unchecked: Ballot | None = None  # once it has ended
    ballot: Ballot | None = None  # once that is counted


class Moment(NamedTuple):
    step: int
    scores: list[float | None]  # each candidate's so far, or None if it had ended


class CandidateSearch:
    def __init__(self, task: Task, start: Callable[[Task], Search]) -> None:
        self._task, self._start = task, start
        self._options = options = task.options
        self._tries = options.tries or options.beams
        self._check = None if options.check is None else Checker(task)
        self._poll = Poll(options)
        self._candidates: list[Candidate] = []
        self._unweighed: deque[Moment] = deque()
        self._step, self._deadline = 0, math.inf
        self._first: Logits | None = None  # the prompt's
        self._prompt_row = 0
        self._answers: list[Answer] = []
        self._notices: dict[str, None] = {}
        start(self._task_of(0))  # a bad constraint is refused before the prompt is read
        self.max_live_rows = min(options.beams, self._tries)
        self.max_rows = max(self.max_live_rows + 1, options.top)
        self.max_tail = options.max_new_tokens + conclusion.tokens_to_state(options, task.tokenizer)

    @property
    def notices(self) -> list[str]:
        return [*self._notices, *self._poll.notices()]

    @property
    def votes(self) -> list[str | None] | None:
        return self._poll.votes() if self._options.vote else None

    def advance(self, logits: Logits) -> Step:
        self._step += 1
        self._first = first = self._first or logits[[0]]  # a copy, since a search edits its own
        for candidate, its_logits in list(self._shares(logits)):
            self._send(candidate, its_logits)
        while not (is_over := self._catch_up()) and self._has_place():
            self._candidates.append(candidate := Candidate(rows=[self._prompt_row]))
            candidate.steps = self._attempt(candidate, len(self._candidates) - 1, first[[0]])
            self._send(candidate, None)
        if is_over:
            for candidate in self._running:
                candidate.steps.close()  # or it would keep a whole pass's logits alive
            self._answers = self._poll.answers()
            return Step([self._prompt_row] * len(self._answers), [])
        return self._next_step()

    def progress(self, watch: bool) -> Progress:
        text = self._answers[0].text if self._answers else ""
        return Progress(text, "", candidates=tuple(map(self._view, self._candidates)))

    def answers(self) -> list[Answer]:
        if not self._answers:
            raise ConstraintError(self._poll.failure())
        return self._answers

    def close(self) -> None:
        """For a search that is given up."""
        if self._check:
            self._check.close()

    @property
    def _running(self) -> list[Candidate]:
        return [candidate for candidate in self._candidates if candidate.unchecked is None]

    def _shares(self, logits: Logits) -> Iterator[tuple[Candidate, Logits]]:
        start = 0
        for candidate in self._running:
            end = start + len(candidate.step.tokens[0])
            yield candidate, logits[start:end]
            start = end

    def _send(self, candidate: Candidate, logits: Logits | None) -> None:
        try:
            candidate.step = candidate.steps.send(logits) if logits else next(candidate.steps)
        except StopIteration as end:
            candidate.unchecked = end.value

    def _has_place(self) -> bool:
        is_free = len(self._running) < self.max_live_rows
        return is_free and len(self._candidates) < self._tries and not self._poll.has_passes()

    def _catch_up(self) -> bool:
        """Weigh each moment up to now that has its verdicts. Says whether the search is over."""
        now = [None if c.unchecked else c.score for c in self._candidates]
        self._unweighed.append(Moment(self._step, now))
        while self._unweighed:
            step, scores = self._unweighed[0]
            for candidate, score in zip(self._candidates, scores, strict=False):
                if score is None and not (candidate.ballot or self._count(candidate)):
                    return False
            self._unweighed.popleft()
            if self._poll.has_passes():  # so later tries would never have begun
                for candidate in self._candidates[len(scores) :]:
                    candidate.steps.close()
                del self._candidates[len(scores) :]
            if self._is_over(step, scores[: len(self._candidates)]):
                return True
        return False

    def _count(self, candidate: Candidate) -> Ballot | None:
        """None while its check runs, which is waited for only if no candidate can go on."""
        ballot = candidate.unchecked
        assert ballot
        if self._check and (answer := ballot.answer):
            is_idle = not (self._running or self._has_place())
            if not (verdict := self._check.verdict(answer.text, wait=is_idle)):
                return None
            if not verdict.passed:
                ballot = Ballot(answer, complaint=verdict.said)
            elif self._options.vote and ballot.finished:
                ballot = Ballot(answer, verdict.said or None)
        candidate.ballot = ballot
        self._poll.ballots.append(ballot)
        self._notices |= dict.fromkeys(candidate.notices)
        return ballot

    def _is_over(self, step: int, scores: list[float | None]) -> bool:
        if not (to_come := self._tries - len(self._poll.ballots)):
            return True
        if not self._options.vote:  # as a beam search stops: when no row beats what has finished
            running = (score for score in scores if score is not None)
            return self._poll.has_passes(max(running, default=-math.inf))
        # Guesses finish before reasoning does, so the first to start are waited for.
        if not (unheard := [c for c in self._candidates[: self.max_live_rows] if not c.ballot]):
            return len(scores) >= self.max_live_rows and self._poll.is_decided(to_come)
        if self._poll.is_certain(to_come):
            self._deadline = min(self._deadline, _GRACE_FACTOR * step + _GRACE_STEPS)
        if step < self._deadline:
            return False
        for candidate in unheard:
            candidate.ballot = Ballot(None)
            self._poll.ballots.append(candidate.ballot)
        return True

    def _next_step(self) -> Step:
        """The live rows, and then the prompt's: for new tries, and any candidate that goes back."""
        running = self._running
        parents = [candidate.rows[candidate.step.parents[0]] for candidate in running]
        parents.append(self._prompt_row)
        self._prompt_row = len(running)
        for place, candidate in enumerate(running):
            candidate.rows = [place, self._prompt_row]
        return Step(parents, [candidate.step.tokens[0] for candidate in running])

    def _attempt(self, candidate: Candidate, number: int, logits: Logits) -> Stepping[Ballot]:
        """One candidate, from the prompt's logits to its end."""
        search = self._start(self._task_of(number))
        while not (step := search.advance(logits)).done:
            progress = search.progress(watch=True)
            candidate.settled += progress.reasoning + progress.settled
            candidate.draft = progress.reasoning_draft + progress.draft
            candidate.score = progress.beams[0].score if progress.beams else math.inf
            logits = yield step
        try:
            [answer] = search.answers()
        except ConstraintError as error:
            return Ballot(None, complaint=str(error))
        candidate.notices = search.notices
        votes = self._options.vote and answer.finish_reason == "stop" and answer.text.strip()
        if self._check or not votes:
            return Ballot(answer)
        if conclusion.is_stated(self._options):
            return Ballot(answer, (yield from conclusion.state(self._task, step.parents[0])))
        return Ballot(answer, answer.text.strip())

    def _task_of(self, number: int) -> Task:
        """Unless the user asks for samples, the first candidate is the greedy answer."""
        given = self._options
        own = {name: getattr(SearchOptions, name) for name in _OWN_DEFAULTS}
        chosen = {name: getattr(given, name) for name in ("temperature", *NARROWING)}
        usual = _FOR_A_VOTE if given.vote else _FOR_A_CHECK
        drawn = chosen if given.temperature else usual if number else None
        draw = drawn and SearchOptions.of(drawn | {"seed": given.seed * MAX_TRIES + number})
        return replace(
            self._task,
            options=replace(given, beams=1, **own),
            draw=draw or None,
            shows_working=number > 0 and self._task.begins_turn and conclusion.is_stated(given),
        )

    def _view(self, candidate: Candidate) -> CandidateView:
        if (ballot := candidate.ballot) is None:
            return CandidateView("writing", candidate.settled + candidate.draft)
        text = ballot.answer.text if ballot.answer else candidate.settled
        said = ballot.complaint or ballot.conclusion or text
        return CandidateView(ballot.state(checked=self._check is not None), said)
