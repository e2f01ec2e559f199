"""Beams that compete with one another. A plain search is one group; a diverse one has several."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from beamchat.chat.search.beam import Beam, by_score


@dataclass(kw_only=True)
class Group:
    width: int
    quota: int  # how many finished answers it waits for, and keeps
    patience: int
    max_length: int
    diverse: bool
    live: list[Beam]
    finished: list[Beam] = field(default_factory=list)  # best first
    idle_steps: int = 0
    cut_off: bool = False  # whether a beam reached the length limit

    def advance(self, children: Iterator[Beam]) -> list[Beam]:
        """Take a step, given the live beams' children in rank order. Returns those that go on."""
        ended, chosen = self._choose(children)
        if not ended and not chosen:
            # Every token is banned. Unconstrained, what the beams have so far is still an answer.
            self._finish([beam for beam in self.live if beam.constraint is None])
            self.live = []
            return []
        at_limit = [beam for beam in chosen if beam.length == self.max_length]
        self.cut_off |= bool(at_limit)
        self._finish(ended + [beam for beam in at_limit if beam.complete])
        self.live = [beam for beam in chosen if beam.length < self.max_length]
        # A diverse group also counts an answer that has just ended as a sign of progress.
        contenders = self.live + ended if self.diverse else self.live
        self.idle_steps = 0 if self._can_improve(contenders) else self.idle_steps + 1
        if self.idle_steps > self.patience or (self.width == 1 and self.finished):
            self.live = []
        return chosen

    def follow_leader(self, position: int) -> None:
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
        self.finished = by_score(self.finished + beams)[: self.quota]

    def _can_improve(self, contenders: list[Beam]) -> bool:
        if len(self.finished) < self.quota:
            return True
        return any(beam.score > self.finished[-1].score for beam in contenders)
