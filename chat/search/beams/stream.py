"""What a running search can show: text that is final, and a draft of the rest."""

import codecs
from collections.abc import Sequence
from itertools import takewhile

from beamchat.chat.results import BeamView, Progress
from beamchat.chat.search.beams.beam import Beam, by_score


class Stream:
    def __init__(self, stops: Sequence[str]) -> None:
        self._stops = StopStrings(stops)
        self._settled_bytes = 0
        self._settled_characters = 0

    def report(
        self, contenders: list[Beam], live: list[Beam], finished: list[Beam], watch: bool
    ) -> Progress:
        """Settle the text that all `contenders`, the candidates that can still win, agree on."""
        texts = [self._unsettled(beam) for beam in contenders]
        settled, size = decode_whole_characters(_common_prefix(texts))
        self._settled_bytes += size
        self._settled_characters += len(settled)
        ranked = by_score(finished + live)
        draft, _ = decode_whole_characters(self._unsettled(ranked[0]) if ranked else b"")
        views = (self._view(beam, beam not in live) for beam in ranked)
        return Progress(settled, draft, tuple(views) if watch else ())

    def close(self, text: str, finished: list[Beam], watch: bool) -> Progress:
        """Settle what is left of the best answer's text."""
        rest, self._settled_characters = text[self._settled_characters :], len(text)
        views = (self._view(beam, finished=True) for beam in finished)
        return Progress(rest, "", tuple(views) if watch else ())

    def _unsettled(self, beam: Beam) -> bytes:
        text = beam.text[self._settled_bytes :]
        return text if beam.ended else self._stops.hold_back(text)

    def _view(self, beam: Beam, finished: bool) -> BeamView:
        if finished:
            return BeamView(beam.text.decode(errors="replace"), beam.score, finished)
        text, _ = decode_whole_characters(self._stops.hold_back(beam.text))
        return BeamView(text, beam.score, finished)


def _common_prefix(texts: list[bytes]) -> bytes:
    agreed = takewhile(lambda column: len(set(column)) == 1, zip(*texts, strict=False))
    return bytes(column[0] for column in agreed)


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
