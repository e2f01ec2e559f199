"""The options for files that are searched, instead of shown whole."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from beamchat.chat.errors import UsageError
from beamchat.chat.options.kinds import (
    Kind,
    integer,
    number,
    option,
    options_of,
    parse_options,
    text,
)

MAX_PASSAGES = 100
_WORDS = ("auto", "off")


def _passages(value: Any) -> str | int:
    try:
        count: str | int = value if value in _WORDS else integer(1, MAX_PASSAGES).parse(value)
    except ValueError as error:
        raise ValueError(f"auto, off or {error}") from None
    return count


@dataclass(frozen=True)
class PassageOptions:
    passages: str | int = option(
        "auto",
        Kind("auto|off|N", _passages, words=_WORDS),
        "Show the model only the N passages that best match; auto does if the files don't fit.",
    )
    reranker: str = option(
        "cross-encoder/ms-marco-MiniLM-L6-v2",
        text("NAME"),
        "The cross-encoder that orders the passages; off goes by their words alone.",
    )
    min_relevance: float | None = option(
        None, number(0, 1), "Leave the answer empty if no passage is this relevant; 0 is off."
    )

    @classmethod
    def of(cls, given: Mapping[str, object]) -> Self:
        return cls(**parse_options(PASSAGE_OPTIONS, given))

    def __post_init__(self) -> None:
        if not self.reranker.strip():
            raise UsageError("--reranker needs a hub id, a folder, or off.")
        if self.passages == "off" and self.min_relevance:
            raise UsageError("--min-relevance judges passages, so not with --passages off.")

    @property
    def always(self) -> bool:
        """Whether even files that would fit are searched."""
        return isinstance(self.passages, int) or bool(self.min_relevance)


PASSAGE_OPTIONS = options_of(PassageOptions)
