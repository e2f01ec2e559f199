"""Finds added tokens in a text."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

import regex

from beamchat.models.tokenizer.vocabulary import AddedToken

Part = str | AddedToken

_WORD_CHARACTER = regex.compile(r"\w")
# Unicode's White_Space. Left to itself, str.strip would also take U+001C to U+001F.
_WHITE_SPACE = "\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(
    map(chr, range(0x2000, 0x200B))
)


class Finder:
    """Leftmost, then longest. A table, since one pattern of Gemma's 6,000 tokens would be slow."""

    def __init__(self, tokens: Mapping[str, AddedToken]) -> None:
        self._tokens = tokens
        lengths = defaultdict(set)
        for text in tokens:
            lengths[text[0]].add(len(text))
        self._lengths = {first: sorted(found, reverse=True) for first, found in lengths.items()}
        openings = sorted({re.escape(text[:2]) for text in tokens})
        self._opening = re.compile("|".join(openings) or "(?!)")

    def at(self, text: str, start: int) -> str | None:
        """The longest token's text that begins at `start`."""
        for length in self._lengths.get(text[start : start + 1], ()):
            if (candidate := text[start : start + length]) in self._tokens:
                return candidate
        return None

    def split(self, text: str) -> Iterator[Part]:
        """The tokens and the texts around them, which may be empty."""
        done = position = 0
        while self._tokens and (opening := self._opening.search(text, position)):
            start = opening.start()
            found = self.at(text, start)
            position = start + len(found or " ")
            if found is None:
                continue
            token = self._tokens[found]
            neighbours = text[start - 1 : start] + text[position : position + 1]
            if not (token.single_word and _WORD_CHARACTER.search(neighbours)):
                yield text[done:start]
                yield token
                done = position
        yield text[done:]


def tidy(parts: Iterable[Part]) -> Iterator[Part]:
    """Join neighbouring texts, drop the white space that tokens swallow, and skip empty texts."""
    texts: list[str] = []
    previous = None
    for part in (*parts, None):
        if isinstance(part, str):
            texts.append(part)
            continue
        text = "".join(texts)
        if previous and previous.rstrip:
            text = text.lstrip(_WHITE_SPACE)
        if part and part.lstrip:
            text = text.rstrip(_WHITE_SPACE)
        yield from filter(None, (text, part))
        texts, previous = [], part
