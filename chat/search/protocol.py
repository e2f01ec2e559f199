"""What the engine and a search know of each other. A search never calls the model."""

from dataclasses import dataclass
from typing import Protocol

from beamchat.chat.results import Answer, Progress
from beamchat.models.logits import Logits


@dataclass(frozen=True)
class Step:
    """The search's next rows. A row is a sequence whose keys and values the cache holds.

    Row `i` continues row `parents[i]` of the step before; at first there is one, the prompt.
    The first `len(tokens)` rows are live, and the model reads `tokens[i]` into each: one token,
    or more where a constraint forces them. Any further rows rest: they are finished answers,
    held so that the next turn can reuse them. A live row's parent is a live row or, for
    ChoiceScorer, the prompt's row, which it keeps at rest.
    The last step has no tokens, and a row for each answer, if any. That row holds a prefix of the
    answer's tokens: as a rule all but the last, and for ChoiceScorer none.
    """

    parents: list[int]
    tokens: list[tuple[int, ...]]

    @property
    def done(self) -> bool:
        return not self.tokens


class Search(Protocol):
    @property
    def max_live_rows(self) -> int:
        """The most live rows in any step."""

    @property
    def max_rows(self) -> int:
        """The most rows, live and resting, in any step."""

    @property
    def max_tail(self) -> int:
        """The most tokens that a row, new ones included, has beyond what all rows share."""

    @property
    def notices(self) -> list[str]:
        """What the user should be told about the answers."""

    def advance(self, logits: Logits) -> Step:
        """Take a row of logits for each token of the last step, in order; at first, just one."""

    def progress(self, watch: bool) -> Progress:
        """The text settled since the last call. After the last step, all the rest."""

    def answers(self) -> list[Answer]:
        """After the last step: at least one answer, best first, or a ConstraintError."""
