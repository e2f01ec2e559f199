"""Every quotable span of some texts, as a tree of bytes that grows only where a search looks."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import regex

from beamchat.chat.errors import InputError
from beamchat.chat.search.constraints.spelling import Spelling

MAX_QUOTABLE = 4_000_000  # characters

# Scripts that put no space between words, or none before a word's particles.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Line_Break=SA}\p{Tibetan}ー"
# What joins digits, as in 1,299.50, 555-0188, 12:30 and 1/2, and what begins -5 and .5.
_IN_NUMBER = r"(?<=\d)[.,:/'’٫٬\-\u2010-\u2013\u2212\xa0\u2009\u202f](?=\d)"
_BEFORE_NUMBER = r"(?<![\w.\-])(?:[\-\u2212]\.?|\.)(?=\d)"
# What a quote takes whole or not at all: a word, a number, or any other grapheme.
_UNIT = regex.compile(rf"(?:[\w--[{_UNSPACED}]]|{_IN_NUMBER}|{_BEFORE_NUMBER})+|\X", regex.V1)
_BETWEEN_TEXTS = b"\xff"  # never in UTF-8, so no span crosses it


def units(text: str) -> list[str]:
    return _UNIT.findall(text)


@dataclass(frozen=True)
class _Quotable:
    text: bytes
    ends: frozenset[int]  # where a span may end
    spelling: Spelling


class Spans:
    """The spans that begin with the bytes quoted so far."""

    def __init__(self, source: _Quotable, places: list[int], *, empty: bool = False) -> None:
        self._source = source
        self._places = places  # where each goes on in the source
        self.may_end = not empty and not source.ends.isdisjoint(places)

    @classmethod
    def of(
        cls, texts: Sequence[str], spelling: Spelling, escape: Callable[[str], str] = str
    ) -> "Spans":
        if sum(map(len, texts)) > MAX_QUOTABLE:
            raise InputError(f"The text to quote from is over {MAX_QUOTABLE:,} characters long.")
        source, starts, ends = bytearray(), [], []
        for text in texts:
            for unit in units(text.strip()):
                start = len(source)
                source += escape(unit).encode(errors="replace")
                if not unit.isspace():
                    starts.append(start)
                    ends.append(len(source))
            source += _BETWEEN_TEXTS
        if not starts:
            raise InputError("There is no text to quote from: put it in the user's message.")
        return cls(_Quotable(bytes(source), frozenset(ends), spelling), starts, empty=True)

    def preceded_by(self, text: bytes) -> "Spans":
        spans = self
        for byte in reversed(text):
            spans, following = Spans(self._source, []), spans
            spans.branches = {byte: following}
        return spans

    @functools.cached_property
    def branches(self) -> dict[int, "Spans"]:
        places: dict[int, list[int]] = {}
        for place in self._places:
            places.setdefault(self._source.text[place], []).append(place + 1)
        places.pop(_BETWEEN_TEXTS[0], None)
        return {byte: Spans(self._source, following) for byte, following in places.items()}

    def follow(self, text: bytes) -> tuple["Spans", bytes]:
        """Go as far along `text` as some span does. Returns that place, and the bytes left over."""
        spans = self
        for index, byte in enumerate(text):
            if byte not in spans.branches:
                return spans, text[index:]
            spans = spans.branches[byte]
        return spans, b""

    def includes(self, text: bytes) -> bool:
        spans, rest = self.follow(text)
        return spans.may_end and not rest

    @functools.cached_property
    def tokens(self) -> list[int]:
        """The tokens that continue a span."""
        known = self._source.spelling.tokens
        return [token for text, _ in self._within_a_token() for token in known[text]]

    @functools.cached_property
    def endings(self) -> list[bytes]:
        """The bytes that would finish a span and that a token could begin with."""
        return [text for text, spans in self._within_a_token() if spans.may_end]

    def _within_a_token(self) -> Iterator[tuple[bytes, "Spans"]]:
        known, pending = self._source.spelling.tokens, [(b"", self)]
        while pending:
            text, spans = pending.pop()
            yield text, spans
            ahead = ((text + bytes([byte]), branch) for byte, branch in spans.branches.items())
            pending += [(longer, branch) for longer, branch in ahead if longer in known]
