"""The numbers in a text, as it spells them, with their values."""

import functools
import itertools
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any, NamedTuple

from number_parser import parse_number
from price_parser import Price

MAX_DIGITS = 40

_SPACE = " \xa0\u2009\u202f"
_RUN = re.compile(rf"(?:(?<![\w.])\.)?\d+(?:[.,'’{_SPACE}]\d+)*")
_MONEY = r"(?:(?:\b[A-Z]{1,2})?[$€£¥₹]|\b[A-Z]{3}|\bRs\.?)"
_CURRENCY = re.compile(rf"{_MONEY}[{_SPACE}]?\Z")
_THEN_CURRENCY = re.compile(rf"[{_SPACE}]?{_MONEY}(?![a-zA-Z])")
_MINUS = re.compile(r"(?<![0-9A-Za-zÀ-ӿ_-])[-−–]\Z")
_THEN_MINUS = re.compile(r"(?<=[.,]\d\d)-(?! ?[\w-])|(?<=[.,]\d\d)-(?= [A-Z]{3}\b)")  # a ledger's
_THEN_BRACKET = re.compile(r"(?<=[.,]\d\d)\)")
_SCALES = {"k": 3, "K": 3, "thousand": 3, "万": 4, "M": 6, "m": 6, "million": 6}
_SCALES |= {"亿": 8, "億": 8, "bn": 9, "billion": 9}
_SCALE = re.compile(rf" ?({'|'.join(_SCALES)})(?![a-zA-Z])")
# By decimal mark. India groups by two, but for the last three digits.
_NUMERALS = {
    mark: re.compile(
        rf"(?:[1-9]\d{{0,2}}(?P<gap>[{other}'’{_SPACE}])(?:\d{{2,3}}(?P=gap))*\d{{3}}|\d*)"
        rf"(?:[{mark}]\d+)?"
    )
    for mark, other in (".,", ",.")
}


class Mention(NamedTuple):
    value: Any
    doubt: str | None = None  # a notice, if the text leaves the value open


def numbers_in(text: str) -> dict[str, Mention]:
    """By spelling. 1,200 is read as the text's other numbers show it to be meant."""
    found, usual = dict(_in_words(text)), decimal_mark(text)
    for start, numeral, marks, currency in _numerals(text):
        mark = usual if usual in marks else marks[0]
        value = Price.fromstring(numeral.replace("’", "'"), decimal_separator=mark).amount
        assert value is not None
        doubt = None
        if len(marks) > 1 and not usual and re.fullmatch(r"\d+\.\d+", numeral):
            doubt = f"{numeral} is read as a fraction, but its point may mark thousands."
        before, end = start - len(currency), start + len(numeral)
        if text[before - 1 : before] == "(" and _THEN_BRACKET.match(text, end):
            doubt = f"{numeral} is read as positive, but its brackets may mean a minus."
        # A model that sets out to copy $5 must not be left to pick among the bare numbers.
        spellings = [numeral, currency + numeral]
        is_code = currency[-1:].isupper()  # as in -INV20
        if not is_code and (minus := _MINUS.match(text, max(before - 1, 0), before)):
            spellings, value = [minus[0] + currency + numeral], -value
        elif _THEN_MINUS.match(text, end):
            spellings, value = [each + "-" for each in spellings], -value
        for spelling in spellings:
            found[spelling] = Mention(plain(value), doubt)
            if scale := _SCALE.match(text, end):
                found[spelling + scale[0]] = Mention(plain(value.scaleb(_SCALES[scale[1]])))
    return found


def decimal_mark(text: str) -> str | None:
    """The one that more of the text's amounts must be read with. 14.30 may be a time, and 1,2 a
    list, so an amount has its thousands marked or a currency beside it."""
    marks = [
        marks[0]
        for start, numeral, marks, currency in _numerals(text)
        if len(marks) == 1
        and (
            currency
            or _THEN_CURRENCY.match(text, start + len(numeral))
            or len(re.findall(r"\D", numeral)) > 1
        )
    ]
    points, commas = marks.count("."), marks.count(",")
    return None if points == commas else "." if points > commas else ","


def _numerals(text: str) -> Iterator[tuple[int, str, list[str], str]]:
    """Each one's place, spelling, possible decimal marks, and any currency before it."""
    for run in _RUN.finditer(text):
        # A space may part two numbers, or the thousands of one: both readings are offered.
        words = [word.span() for word in re.finditer(r"[^ ]+", run[0])]
        for place, (start, _) in enumerate(words):
            spellings = [(start, run[0][start:end]) for _, end in words[place : place + 5]]
            if not _marks(word := spellings[0][1]):  # a row of CSV, or 1,2,3
                spellings = [(start + cell.start(), cell[0]) for cell in re.finditer("[^,]+", word)]
            for offset, spelling in spellings:
                if marks := _marks(spelling):
                    at = run.start() + offset
                    currency = _CURRENCY.search(text, max(at - 4, 0), at)
                    yield at, spelling, marks, currency[0] if currency else ""


def _marks(spelling: str) -> list[str]:
    fitting = (mark for mark, numeral in _NUMERALS.items() if numeral.fullmatch(spelling))
    return list(fitting) if len(spelling) <= MAX_DIGITS else []


def _in_words(text: str) -> Iterator[tuple[str, Mention]]:
    """English ones, such as "two hundred and five"."""
    words = re.finditer(r"(?i)\b(?!and\b)[a-z]+\b", text)
    for is_number, group in itertools.groupby(words, lambda word: _value(word[0]) is not None):
        run = list(group) if is_number else []
        for place, first in enumerate(run):
            for last in run[place : place + 8]:
                spelling = text[first.start() : last.end()]
                if (value := _value(spelling)) is not None:
                    yield spelling, Mention(value)


@functools.lru_cache(maxsize=1 << 16)
def _value(words: str) -> int | None:
    value: int | None = parse_number(words, language="en")
    return value


def plain(value: Decimal) -> int | float:
    return int(value) if value == value.to_integral_value() else float(value)
