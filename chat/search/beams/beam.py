"""Beams, which are answers in the making, and the groups within which they compete."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, islice, zip_longest
from typing import NamedTuple

from beamchat.chat.results import Answer
from beamchat.chat.search.constraints.base import Constraint
from beamchat.chat.search.scores import Ids


@dataclass(slots=True, eq=False, kw_only=True)
class Beam:
    tokens: Ids
    seen: Ids  # the distinct tokens that the repetition penalty applies to
    text: bytes = b""  # may end in the middle of a character
    logprob: float = 0.0  # the model's own
    total: float = 0.0  # with penalties
    priority: float = 0.0  # orders the candidates of a step: the total, or a draw when sampling
    score: float = 0.0  # orders answers, whose lengths differ
    ended: bool = False  # by an end token or a stop string
    constraint: Constraint | None = None  # what remains to be met
    forced_until: int = 0  # its length at the last token that the constraint forced
    uncounted: int = 0  # tokens that don't count towards its length in the score
    row: int = 0  # the row of the latest step that this beam comes from

    @property
    def length(self) -> int:
        return len(self.tokens)

    @property
    def complete(self) -> bool:
        """Whether the answer may end here."""
        return self.constraint is None or self.constraint.complete

    def distance(self, other: "Beam") -> int:
        """The most tokens that either has after those that both begin with."""
        both = min(self.length, other.length)
        differing = (self.tokens[:both] != other.tokens[:both]).nonzero()[0]
        return max(self.length, other.length) - int(differing[0] if differing.size else both)

    def answer(self) -> Answer:
        return Answer(
            text=self.text.decode(errors="replace"),
            token_ids=self.tokens.tolist(),
            logprob=self.logprob,
            score=self.score,
            finish_reason="stop" if self.ended else "length",
        )


class Extension(NamedTuple):
    """A beam and its next token. The numbers are those of the longer beam that they would make."""

    parent: Beam
    token: int
    logprob: float
    total: float
    priority: float


def by_score(beams: list[Beam]) -> list[Beam]:
    """Best first; ties keep their order."""
    return sorted(beams, key=lambda beam: -beam.score)


@dataclass(kw_only=True)
class Group:
    """A plain search is one group; a diverse one has several."""

    width: int
    max_finished: int  # how many finished answers it waits for, and keeps
    patience: int
    max_length: int
    diverse: bool
    prefers_ended: bool  # to any answer that is cut off, whatever their scores
    live: list[Beam]
    finished: list[Beam] = field(default_factory=list)  # best first
    idle_steps: int = 0
    cut_off: list[Beam] = field(default_factory=list)  # those that reached the length limit

    def advance(self, children: Iterator[Beam]) -> list[Beam]:
        """Take a step, given the live beams' children in rank order. Returns those that go on."""
        ended, chosen = self._choose(children)
        if not ended and not chosen:
            # Every token is banned. Unconstrained, what the beams have so far is still an answer.
            self._finish([beam for beam in self.live if beam.constraint is None])
            self.live = []
            return []
        at_limit = [beam for beam in chosen if beam.length == self.max_length]
        self.cut_off += at_limit
        self._finish(ended)
        if not (self.prefers_ended and len(self.finished) == self.max_finished):
            self._finish([beam for beam in at_limit if beam.complete])
        self.live = [beam for beam in chosen if beam.length < self.max_length]
        # A diverse group also counts an answer that has just ended as a sign of progress.
        contenders = self.live + ended if self.diverse else self.live
        self.idle_steps = 0 if self._can_improve(contenders) else self.idle_steps + 1
        return chosen

    def stop_if_idle(self) -> None:
        if self.idle_steps > self.patience or (self.width == 1 and self.finished):
            self.live = []

    def prune_to_best(self, position: int) -> None:
        """Drop the candidates that differ from the best one at `position`. They agree before it."""
        if not self.live:
            return
        token = by_score(self.finished + self.live)[0].tokens[position]

        def agrees(beam: Beam) -> bool:
            return position < beam.length and bool(beam.tokens[position] == token)

        self.live = list(filter(agrees, self.live))
        self.finished = list(filter(agrees, self.finished))

    def _choose(self, children: Iterator[Beam]) -> tuple[list[Beam], list[Beam]]:
        """The children that end and are among the best `width`; the best `width` that don't end."""
        ended: list[Beam] = []
        chosen: list[Beam] = []
        for rank, child in enumerate(children):
            if not child.ended:
                chosen.append(child)
            elif rank < self.width:
                ended.append(child)
            if len(chosen) == self.width:
                break
        return ended, chosen

    def _finish(self, beams: list[Beam]) -> None:
        self.finished = by_score(self.finished + beams)[: self.max_finished]

    def _can_improve(self, contenders: list[Beam]) -> bool:
        if len(self.finished) < self.max_finished:
            return True
        return any(beam.score > self.finished[-1].score for beam in contenders)


def allocate_banks(
    streams: list[Iterator[Beam]], wanted: Iterable[Beam], width: int
) -> Iterator[Beam]:
    """Rank children when phrases are required: dynamic beam allocation (Post and Vilar, 2018).

    A stream holds one beam's children, best first; those `wanted` continue a phrase. A beam that
    has spent probability on a phrase would lose to any that has put it off. So children compete
    only within a bank, those with as many of the phrases' tokens, and the banks take turns.
    """
    wanted = list(wanted)  # before the streams use their rows up
    each_best = [child for stream in streams for child in islice(stream, 1)]
    others = heapq.merge(*streams, key=lambda child: -child.priority)
    pool = {_identity(child): child for child in chain(each_best, islice(others, width), wanted)}
    yield from _round_robin(sorted(pool.values(), key=lambda child: -child.priority))
    yield from (child for child in others if _identity(child) not in pool)


def _round_robin(children: list[Beam]) -> list[Beam]:
    banks: defaultdict[int, list[Beam]] = defaultdict(list)
    for child in children:
        banks[child.constraint.headway if child.constraint else 0].append(child)
    rounds = zip_longest(*(banks[headway] for headway in sorted(banks, reverse=True)))
    order = [child for children in rounds for child in children if child]
    # With more banks than beams, the last would never have a turn. The likeliest child goes second:
    # it is the one that can still reach the place where a phrase belongs.
    return list(dict.fromkeys([*order[:1], *children[:1], *order]))


def _identity(child: Beam) -> tuple[int, int]:
    return child.row, int(child.tokens[-1])
