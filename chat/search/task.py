"""What a search is given."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Protocol

from beamchat.chat.errors import UsageError
from beamchat.chat.options import SearchOptions


class Vocabulary(Hashable, Protocol):
    """The part of a tokenizer that a search uses."""

    @property
    def size(self) -> int: ...

    @property
    def token_bytes(self) -> Sequence[bytes]: ...

    def encode_fragment(self, text: str) -> list[int]: ...


@dataclass(frozen=True)
class Task:
    options: SearchOptions  # max_new_tokens already fits the context
    prompt_ids: Sequence[int]
    end_ids: frozenset[int]
    tokenizer: Vocabulary
    strip_space: bool = False  # whether the answer's first token carries a dummy space
    quotable: tuple[str, ...] = ()  # the texts that a quote may come from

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
