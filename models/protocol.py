"""What the engine asks of a model: our own transformer, or a user's module."""

from collections.abc import Sequence
from typing import Any, Protocol

from beamchat.models.logits import Logits


class BeamCache(Protocol):
    """A cache, as the engine sees it."""

    tokens: list[int]  # when it is handed out: the start of the prompt, which it already holds
    forgotten: int  # tokens that it has dropped to stay within a budget

    @property
    def nbytes(self) -> int: ...

    def reorder(self, parents: Sequence[int]) -> None: ...


class Model(Protocol):
    @property
    def vocabulary(self) -> int: ...

    @property
    def context(self) -> int: ...

    def prefill(self, tokens: Sequence[int], cache: Any) -> Logits: ...

    def score(self, tokens: Sequence[int], cache: Any) -> Logits:
        """After a `prefill`, read one or more of `tokens`, and return the logits after each."""

    def decode_step(
        self, tokens: Sequence[Sequence[Sequence[int]]], caches: Sequence[Any]
    ) -> list[Logits]: ...
