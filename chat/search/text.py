"""An answer's text is kept as bytes, because a token can end in the middle of a character."""

import codecs
from collections.abc import Sequence


def decode(text: bytes) -> str:
    return text.decode(errors="replace")


def decode_whole_characters(text: bytes) -> tuple[str, int]:
    """The text without a character that is still being spelled, and the bytes that this covers."""
    return codecs.utf_8_decode(text, "replace", False)


class StopStrings:
    def __init__(self, stops: Sequence[str]) -> None:
        self._stops = [stop.encode() for stop in stops]

    def find(self, text: bytes, checked: int) -> int | None:
        """Where the first stop string begins, given that `text[:checked]` holds none."""
        places = (text.find(stop, max(0, checked - len(stop) + 1)) for stop in self._stops)
        return min((place for place in places if place >= 0), default=None)

    def hold_back(self, text: bytes) -> bytes:
        """The text without an ending that could turn out to begin a stop string."""
        held = max((_overlap(text, stop) for stop in self._stops), default=0)
        return text[: len(text) - held]


def _overlap(text: bytes, stop: bytes) -> int:
    sizes = range(min(len(text), len(stop) - 1), 0, -1)
    return next((size for size in sizes if text.endswith(stop[:size])), 0)
