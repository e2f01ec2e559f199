"""What a search is given."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from beamchat.chat.options import SearchOptions


class Vocabulary(Protocol):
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
