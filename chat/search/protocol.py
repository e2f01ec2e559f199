"""What the engine and a search know of each other. A search never calls the model."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from beamchat.chat.errors import UsageError
from beamchat.chat.options.declarations import SearchOptions
from beamchat.chat.results import Answer, Progress
from beamchat.chat.tools.offer import ToolOffer
from beamchat.chat.tools.syntax import CallSyntax
from beamchat.models.logits import Logits


class TokenTable(Hashable, Protocol):
    """The part of a tokenizer that a search uses."""

    @property
    def size(self) -> int: ...

    @property
    def token_bytes(self) -> Sequence[bytes]: ...

    def encode_fragment(self, text: str) -> list[int]: ...

    def piece(self, id: int) -> str: ...


@dataclass(frozen=True, kw_only=True)
class ReasoningBlock:
    """The reasoning that may come before an answer, between two tags."""

    start: str
    end: str
    markers: tuple[tuple[str, int], ...]  # any tag that is a control token, and so spells no text
    opened: bool  # by the prompt; otherwise the model may open it
    budget: int | None  # in tokens
    header: tuple[int, ...] = ()  # tokens that are written for the model between `end` and answer


class Calling(NamedTuple):
    """The calls that may end an answer."""

    syntax: CallSyntax
    offer: ToolOffer


@dataclass(frozen=True)
class Task:
    options: SearchOptions  # max_new_tokens already fits the context
    prompt_ids: Sequence[int]
    end_ids: frozenset[int]
    tokenizer: TokenTable
    strip_space: bool = False  # whether the answer's first token carries a dummy space
    quotable: tuple[str, ...] = ()  # the texts that a quote may come from
    reasoning: ReasoningBlock | None = None
    text_so_far: bytes = b""  # the answer's start, where it shares a token with what came before
    allow_unfinished: bool = False  # whether an answer may be cut off short of its constraint
    notices: tuple[str, ...] = ()  # about the prompt
    avoid: tuple[str, ...] = ()  # answers whose runs of tokens count as another group's
    draw: SearchOptions | None = None  # a candidate takes its tokens at random, as these say
    row: str | None = None  # of a batch, as JSON: for the check
    begins_turn: bool = False  # as against carrying on a text, or an answer
    shows_working: bool = False  # where the question seems to call for it
    calling: Calling | None = None
    text_cost: Callable[[str], float] | None = None  # taken off a finished answer's score
    suppressed_ids: tuple[int, ...] = ()

    @property
    def dummy_space(self) -> str:
        return " " if self.strip_space else ""

    def score(self, total: float, length: int) -> float:
        """What ranks an answer, given its summed log-probability with penalties."""
        if self.options.score_fn is None:
            return float(total / length**self.options.length_penalty)
        score = self.options.score_fn(total, length)
        if not hasattr(score, "__float__") or math.isnan(score):
            raise UsageError(f"score_fn must return a number, not {score!r:.80}.")
        return float(score)


@dataclass(frozen=True)
class Step:
    """The search's next rows. A row is a sequence whose keys and values the cache holds.

    Row `i` continues row `parents[i]` of the step before; at first there is one, the prompt.
    The first `len(tokens)` rows are live, and the model reads `tokens[i]` into each: one token,
    or more where a constraint forces them. Any further rows read nothing: they are finished
    answers, held so that the next turn can reuse them, and perhaps the prompt. A live row may
    carry on from any of them.
    The last step has no tokens, and a row for each answer, if any. That row holds a prefix of the
    answer's tokens: as a rule all but the last, but it may be none.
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
        """The most rows, live or not, in any step."""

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
