"""From a step's logits to longer beams, best first: penalties, then bans, then ranking."""

import heapq
import math
from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np

from beamchat.chat.errors import UsageError
from beamchat.chat.search.beams.beam import Beam, Extension, allocate_banks
from beamchat.chat.search.beams.diversity import DiversityPenalty
from beamchat.chat.search.beams.guard import FillerGuard
from beamchat.chat.search.beams.repetition import (
    NO_TOKENS,
    LogitShifts,
    NgramBlock,
    RepetitionPenalty,
)
from beamchat.chat.search.beams.sampling import Drawer, Sampler
from beamchat.chat.search.beams.stream import StopStrings
from beamchat.chat.search.constraints.base import Constraint
from beamchat.chat.search.protocol import Task
from beamchat.chat.search.scores import Scores, descending
from beamchat.models.logits import Floats


class Expander:
    def __init__(self, task: Task, diversity: DiversityPenalty, guard: FillerGuard) -> None:
        self._task = task
        self._guard = guard
        self._diversity = diversity
        self._options = task.options
        self._end_ids = np.array(sorted(task.end_ids), np.intp)
        self._suppressed = np.array(task.suppressed_ids, np.intp)
        self._stops = StopStrings(task.options.stop)
        self._penalty = RepetitionPenalty(task)
        self._shifts = LogitShifts(task)
        self._ngrams = NgramBlock(task)
        self._drawer = task.draw and Drawer(task, task.draw)
        self._extensions = Sampler(task).extensions if task.options.temperature else self._in_order

    def root(self, constraint: Constraint | None) -> Beam:
        seen, text = self._penalty.seen_at_start, self._task.text_so_far
        return Beam(tokens=NO_TOKENS, seen=seen, text=text, constraint=constraint)

    def children(self, rows: dict[Beam, Scores], group: int, width: int) -> Iterator[Beam]:
        """Every way to extend a group's beams, in rank order, each worked out when asked for."""
        for beam, row in rows.items():
            self._penalize(beam, row)
            self._ban(beam, row)
            self._diversity.on_runs(row, beam, group)  # what is plausible depends on the bans
        streams = {beam: self._extensions(beam, row) for beam, row in rows.items()}
        if self._options.require:
            wanted = [extension for beam in rows for extension in _wanted(beam, rows[beam])]
            return allocate_banks(
                [self._extend_all(s) for s in streams.values()], self._extend_all(wanted), width
            )
        # The merge is stable, so ties go to the earlier beam.
        ranked = heapq.merge(*streams.values(), key=lambda extension: -extension.priority)
        return self._extend_all(chain(self._guard.leading(streams), ranked))

    def force(self, beam: Beam, token: int, row: Scores) -> Beam | None:
        """Extend a beam by a token that its constraint forces, and so without any penalty."""
        extension = _extension(beam, token, row)
        if self._options.temperature:  # the only token allowed is drawn with certainty
            extension = extension._replace(total=beam.total, priority=beam.priority)
        if child := self._extend(extension):
            child.forced_until = child.length
        return child

    def _penalize(self, beam: Beam, row: Scores) -> None:
        self._penalty.on_logits(row, beam.seen)
        self._shifts.apply(row, beam.tokens)
        self._diversity.on_steps(row)
        self._penalty.on_logprobs(row, beam.seen)
        row.truncate(self._task.tokenizer.size)  # the rest are padding
        if penalty_fn := self._options.penalty_fn:
            scores = penalty_fn(beam.tokens.tolist(), row.values - row.normalizer)
            row.replace(_checked(scores, len(row.values)))

    def _ban(self, beam: Beam, row: Scores) -> None:
        may_end = beam.complete and beam.length >= self._options.min_new_tokens
        row.ban(self._suppressed)
        if beam.constraint is None:
            row.ban(self._ngrams.banned(beam.tokens))
            if not may_end:
                row.ban(self._end_ids)
            return
        allowed = beam.constraint.allowed()[: len(row.values)]
        ends = self._end_ids[self._end_ids < len(allowed)]
        allowed[ends] = False
        if may_end and ends.size:  # a second end token would only give the same answer again
            allowed[ends[row.values[ends].argmax()]] = True
        self._guard.on_number(beam, row, allowed)
        row.keep_only(allowed)
        row.ban(self._ngrams.banned_under(beam.constraint, beam, allowed))

    def _in_order(self, beam: Beam, row: Scores) -> Iterator[Extension]:
        tokens = self._drawer.tokens(row) if self._drawer else descending(row.values)
        return (_extension(beam, token, row) for token in tokens)

    def _extend_all(self, extensions: Iterable[Extension]) -> Iterator[Beam]:
        return filter(None, map(self._extend, extensions))

    def _extend(self, extension: Extension) -> Beam | None:
        """The longer beam, or None if its text turns out to break a rule."""
        parent, token, logprob, total, priority = extension
        text, constraint = parent.text, parent.constraint
        ended = token in self._task.end_ids
        if not ended:
            if constraint and not (constraint := constraint.after(token)):
                return None
            text += self._spell(parent, token)
            if (cut := self._stops.find(text, len(parent.text))) is not None:
                text, ended = text[:cut], True
                too_soon = parent.length < self._options.min_new_tokens
                if too_soon or (constraint and not constraint.survives_cut(text)):
                    return None
        if ended and self._task.text_cost:
            total -= self._task.text_cost(text.decode(errors="replace"))
        tokens = np.concatenate((parent.tokens, [token]))
        uncounted = parent.uncounted + self._guard.is_in_long_number(parent)
        length = len(tokens) - uncounted
        return Beam(
            tokens=tokens,
            seen=self._penalty.seen_after(parent.seen, token),
            text=text,
            logprob=logprob,
            total=total,
            priority=priority,
            score=priority if self._options.temperature else self._task.score(total, length),
            ended=ended,
            constraint=constraint,
            forced_until=parent.forced_until,
            uncounted=uncounted,
            row=parent.row,
        )

    def _spell(self, parent: Beam, token: int) -> bytes:
        spellings = self._task.tokenizer.token_bytes
        opens_text = not parent.text and not any(spellings[t] for t in parent.tokens.tolist())
        if opens_text and self._task.strip_space:
            return spellings[token].removeprefix(b" ")
        return spellings[token]


def _extension(beam: Beam, token: int, row: Scores) -> Extension:
    total = beam.total + row.score(token)
    return Extension(beam, token, beam.logprob + row.own_logprob(token), total, total)


def _wanted(beam: Beam, row: Scores) -> list[Extension]:
    tokens = beam.constraint.wanted() if beam.constraint else ()
    return [_extension(beam, token, row) for token in tokens if row.score(token) > -math.inf]


def _checked(scores: object, size: int) -> Floats:
    """A copy of what penalty_fn returned."""
    try:
        row = np.asarray(scores, np.float32).copy()
    except (TypeError, ValueError):
        row = np.empty(0, np.float32)
    if row.shape != (size,) or not (row < np.inf).all():
        raise UsageError(f"penalty_fn must return a row of {size} numbers, with no NaN or +inf.")
    return row
