"""An answer in the making, and a token that might extend it."""

from dataclasses import dataclass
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
    row: int = 0  # the row of the latest step that this beam comes from

    @property
    def length(self) -> int:
        return len(self.tokens)

    @property
    def complete(self) -> bool:
        """Whether the answer may end here."""
        return self.constraint is None or self.constraint.complete

    def answer(self) -> Answer:
        return Answer(
            text=self.text.decode(errors="replace"),
            token_ids=self.tokens.tolist(),
            logprob=self.logprob,
            score=self.score,
            finish_reason="stop" if self.ended else "length",
        )


class Candidate(NamedTuple):
    """A beam and its next token. The numbers are those of the longer beam that they would make."""

    parent: Beam
    token: int
    logprob: float
    total: float
    priority: float


def by_score(beams: list[Beam]) -> list[Beam]:
    """Best first; ties keep their order."""
    return sorted(beams, key=lambda beam: -beam.score)
