"""What is done to a text before the merges: each step turns a list of words into another."""

import unicodedata
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import groupby, pairwise

import regex

from beamchat.models.errors import ModelError
from beamchat.models.tokenizer.vocabulary import TextStep

MAX_PATTERN_SECONDS = 30  # a checkpoint's pattern may backtrack without end

# The byte-level alphabet: visible Latin-1 stands for itself, and the rest moves to U+0100 and on.
_VISIBLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_MOVED = sorted(set(range(256)) - set(_VISIBLE))
LETTER_OF_BYTE = {byte: byte for byte in _VISIBLE} | {b: 256 + n for n, b in enumerate(_MOVED)}
BYTE_OF_LETTER = {letter: byte for byte, letter in LETTER_OF_BYTE.items()}

Words = Iterable[str]


def run(steps: list[TextStep], text: str, *, spaced: bool) -> Words:
    """The words that `steps` make of `text`; without `spaced`, no dummy space is added."""
    words: Words = [text]
    for step in steps:
        words = _apply(step, words, spaced)
    return words


def _apply(step: TextStep, words: Words, spaced: bool) -> Words:
    match step:
        case ["unicode", form]:
            return (unicodedata.normalize(form, word) for word in words)
        case ["replace", old, new]:
            return (word.replace(old, new) for word in words)
        case ["prefix", space, even_if_present] if spaced:
            return (space + w if even_if_present or not w.startswith(space) else w for w in words)
        case ["bytes"]:
            return (word.encode().decode("latin-1").translate(LETTER_OF_BYTE) for word in words)
        case ["drop", pattern]:
            return map(partial(regex.compile(pattern).sub, ""), words)
        case ["split", pattern, behavior, invert]:
            return _split(words, pattern, behavior, invert)
    return words


def _split(words: Words, pattern: str, behavior: str, invert: bool) -> Words:
    delimiter, arrange = regex.compile(pattern), BEHAVIORS[behavior]
    try:
        for word in words:
            yield from arrange(_spans(word, delimiter, invert))
    except TimeoutError as error:
        raise ModelError(
            f"The tokenizer's pattern {pattern!r} is too slow on this text."
        ) from error


Stretches = Iterator[tuple[str, bool]]  # the stretches of a word, and whether each is a delimiter


def _spans(word: str, delimiter: "regex.Pattern[str]", invert: bool) -> Stretches:
    done = 0
    for match in delimiter.finditer(word, timeout=MAX_PATTERN_SECONDS):
        start, end = match.span()
        if start > done:
            yield word[done:start], invert
        if end > start:
            yield word[start:end], not invert
        done = end
    if done < len(word):
        yield word[done:], invert


def _merged(spans: Stretches, joined: tuple[bool, bool]) -> Words:
    """Join each two neighbours that are of the kinds `joined`."""
    word = ""
    for (text, kind), (_, next_kind) in pairwise([*spans, ("", None)]):
        word += text
        if (kind, next_kind) != joined:
            yield word
            word = ""


BEHAVIORS: dict[str, Callable[[Stretches], Words]] = {
    "Isolated": lambda spans: (text for text, _ in spans),
    "Removed": lambda spans: (text for text, is_delimiter in spans if not is_delimiter),
    "Contiguous": lambda spans: (
        "".join(text for text, _ in alike) for _, alike in groupby(spans, lambda span: span[1])
    ),
    "MergedWithPrevious": lambda spans: _merged(spans, (False, True)),
    "MergedWithNext": lambda spans: _merged(spans, (True, False)),
}
