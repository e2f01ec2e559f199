"""The words by which a text is found."""

import re
import unicodedata

import regex

# Scripts with no spaces between words are found by each pair of neighbouring letters.
_UNSPACED = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Line_Break=SA}ー]+")
_HAN = regex.compile(r"\p{Han}")  # one of these can be a word
_WORD = regex.compile(r"[\p{L}\p{M}\p{N}]+")
_HUMP = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
_HUMPED = re.compile(r"\b\w{0,80}?(?:[a-z0-9][A-Z]|[A-Z][A-Z][a-z])\w*")
_CODE_NAME = re.compile(r"\b\w{0,80}?(?:[a-z0-9]_[a-z0-9]|[A-Z]_[A-Z]|[a-z][A-Z])\w*", re.ASCII)
_DEFINED = re.compile(
    r"\b(?:def|class|function|func|fn|struct|interface) (\w+) ?[(:{<]|^(\w+) = ", re.MULTILINE
)

_PRONOUNS = "it its he him his she her they them their this that these those there then"
_OTHERS = """a about an and any are as at be been but by can could did do does for from had has have
    how i if in into is many me much my no not of on or our s should so some such t than the to was
    we were what when where which who whom whose why will with would you your"""
_CHINESE_COMMON = re.compile("为什么|什么|多少|怎么样?|如何|哪[里儿个些]?|[谁的是了吗呢]")
PRONOUNS = frozenset(_PRONOUNS.split())
_COMMON = PRONOUNS | frozenset(_OTHERS.split())


def searchable(text: str) -> str:
    """For the index, which itself parts words at spaces and underscores, and stems them."""
    parted = _parted(text)
    return parted if text.isascii() else " ".join([parted, *_HAN.findall(text)])


def words(text: str) -> list[str]:
    """In lower case, each once, and without those that any text has."""
    found = dict.fromkeys(_WORD.findall(_parted(_CHINESE_COMMON.sub(" ", text)).lower()))
    return [word for word in found if word not in _COMMON]


def is_unspaced(text: str) -> bool:
    return 3 * sum(map(len, _UNSPACED.findall(text))) > len(text)


def code_names(text: str) -> list[str]:
    """Such as max_lag and readFile."""
    return _CODE_NAME.findall(text)


def defined_names(text: str) -> list[str]:
    """Those that code gives a meaning to here, and only uses elsewhere."""
    return [named or assigned for named, assigned in _DEFINED.findall(text)]


def _parted(text: str) -> str:
    if not text.isascii():
        text = _UNSPACED.sub(_pairs, unicodedata.normalize("NFKC", text))
    return _HUMPED.sub(lambda found: f"{found[0]} {_HUMP.sub(' ', found[0])}", text)


def _pairs(run: regex.Match[str]) -> str:
    letters = run[0]
    return f" {' '.join(letters[at : at + 2] for at in range(max(len(letters) - 1, 1)))} "
