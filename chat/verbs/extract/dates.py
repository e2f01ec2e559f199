"""The dates and times in a text, as it spells them, with their values in ISO 8601."""

import datetime
import functools
import re
from collections.abc import Iterator
from typing import Any

import regex

from beamchat.chat.verbs.extract.numbers import Mention, decimal_mark

# Whose months are known. All that the library has would take seconds, and find months in any word.
LANGUAGES = (
    *("en", "de", "fr", "es", "it", "pt", "nl", "sv", "da", "nb", "fi", "pl", "cs", "ro", "hu"),
    *("tr", "id", "ru", "uk", "el", "hi", "zh", "ja", "ko"),
)

_YEARS_AHEAD = 10  # beyond which a year of two digits is more likely a birthday's
_DAY = r"\d\d?(?:st|nd|rd|th|er|[.º°])?"
_MONTH = r"[\p{L}\p{M}]{3,}\.?"
_GAP = r"(?:[\-/]|,?\s(?:of\s|del?\s)?)"
_IN_DIGITS = r"\d\d?(?P<gap>[./\-])\d\d?(?P=gap)(?:\d{4}|\d\d)"  # day or month first
_FORMS = [
    _IN_DIGITS,
    r"\d{4}(?P<gap>[./\-]|\. )\d\d?(?P=gap)\d\d?",
    r"\d{4} ?[年년] ?\d\d? ?[月월] ?\d\d? ?[日일号]",
    rf"{_DAY}{_GAP}?{_MONTH}{_GAP}?\d{{4}}",
    rf"\d\d?[\-/]{_MONTH}[\-/]\d\d",
    rf"{_DAY} {_MONTH} (?:['’]\d\d|\d\d(?! ?[ap]\.?m\b|h|\s\p{{Ll}}))",  # not "3 May 20 chairs"
    rf"{_MONTH}{_GAP}{_DAY}{_GAP}\d{{4}}",
    rf"\d{{4}}\.?{_GAP}{_MONTH}{_GAP}\d\d?",
]
_YEARLESS = [rf"{_DAY}{_GAP}{_MONTH}", rf"{_MONTH}{_GAP}{_DAY}"]
_TIME = (
    r"(?i:(?:\d\d?[:h]\d\d(?::\d\d(?:\.\d+)?)?|\d\d?(?:\.\d\d)?(?= ?[ap]\.?m\b))(?: ?[ap]\.?m\b)?)"
    r"(?:Z\b| ?(?:UTC|GMT)\b(?:[+\-]\d\d?\b)?"
    r"|(?: ?\+|(?<=:\d\d:[\d.]+|T\d\d:\d\d) ?-)\d\d:?\d\d)?"  # 10:00-12:00 is a range
)
# But YYYY-MM-DD says how the value is to be written.
_STATED_ORDER = regex.compile(r"(?i)(?<!yy\W)\b(?:dd?\W?mm?|mm?\W?dd?)(?:\b|y)")
_THEN_TIME = regex.compile(rf"(?:T|,? (?:\p{{L}}{{1,3}} )?)(?P<time>{_TIME})")  # "at", "um", "à"


def dates_in(text: str, description: str = "") -> dict[str, Mention]:
    """By spelling. A field's `description` may give the order, as DD/MM or MM/DD."""
    return {found[0]: mention for found, mention in _dates(text, description)}


def times_in(text: str) -> dict[str, Mention]:
    times = {found[0]: _time(found[0]) for found in _find(_TIME, text)}
    return {spelling: Mention(value) for spelling, value in times.items() if value}


def moments_in(text: str, description: str = "") -> dict[str, Mention]:
    """Dates, each with the time that follows it, if one does."""
    moments = {}
    for found, (day, doubt) in _dates(text, description):
        then = _THEN_TIME.match(text, found.end())
        if day and then and (time := _time(then["time"])):
            moments[found[0] + then[0]] = Mention(f"{day}T{time}", doubt)
        else:
            moments[found[0]] = Mention(day, doubt)
    return moments


def _dates(text: str, description: str) -> Iterator[tuple[regex.Match[str], Mention]]:
    stated = _STATED_ORDER.search(description)
    order = {"d": "DMY", "m": "MDY"}[stated[0][0].lower()] if stated else _order(text)
    taken: set[int] = set()
    for found in (each for form in _FORMS for each in _find(form, text)):
        if mention := _date(found[0], order):
            taken.update(range(*found.span()))
            yield found, mention
    # Offered too, or the model would take another date for want of the right one.
    for found in (each for form in _YEARLESS for each in _find(form, text)):
        if taken.isdisjoint(range(*found.span())) and _day(f"{found[0]} 2000", "DMY"):
            yield found, Mention(None, f"{found[0]!r} has no year, so it is left empty.")


def _find(form: str, text: str) -> Iterator[regex.Match[str]]:
    whole = rf"(?<!\d[.,:/]?)(?:(?=\d)|\b)(?:{form})(?![.,:/]?\d)"
    return regex.finditer(whole, text, overlapped=True)


def _date(spelling: str, order: str | None) -> Mention | None:
    if not regex.fullmatch(_IN_DIGITS, spelling):
        day = _day(spelling, "YMD" if spelling[:4].isdigit() else "DMY")
        return Mention(day) if day else None
    first, second, _ = map(int, re.findall(r"\d+", spelling))
    own = _order_among([spelling]) or order
    if not (day := _day(spelling, own or "MDY")):
        return None
    doubt = (
        f"{spelling} is read month first, as {day}. To settle it, put DD/MM or MM/DD in the "
        "field's description."
    )
    if not own and first != second:
        return Mention(day, doubt)
    if day[:4] not in spelling and int(day[:4]) > datetime.date.today().year + _YEARS_AHEAD:
        return Mention(day, f"{spelling} is read as {day}, but may be a century earlier.")
    return Mention(day)


def _order(text: str) -> str | None:
    """As the text's dates show it. Else, those who write 1,50 put the day first."""
    # 1.2.10 may be a version or a telephone number, so it says nothing of other dates.
    dates = [found[0] for found in _find(_IN_DIGITS, text) if not re.search(r"\.\d\d$", found[0])]
    return _order_among(dates) or ("DMY" if decimal_mark(text) == "," else None)


def _order_among(dates: list[str]) -> str | None:
    """As a day over 12 shows it. Else, those who write 3.4.2026 put the day first."""
    parts = [list(map(int, re.findall(r"\d+", each))) for each in dates]
    orders = {"DMY" if a > b else "MDY" for a, b, _ in parts if min(a, b) <= 12 < max(a, b) <= 31}
    if len(orders) == 1:
        return orders.pop()
    return "DMY" if any("." in each for each in dates) else None


@functools.lru_cache(maxsize=4096)
def _day(spelling: str, order: str) -> str | None:
    moment = _parser(order).get_date_data(spelling).date_obj
    return moment.date().isoformat() if moment else None


def _time(spelling: str) -> str | None:
    clock = re.sub(r"^(\d+)[hH.]", r"\1:", spelling)
    moment = _parser("YMD").get_date_data(f"2000-01-01 {clock}").date_obj
    if not moment:
        return None
    offset = moment.utcoffset()
    zone = None if offset is None else datetime.timezone(offset)
    return str(moment.time().replace(tzinfo=zone).isoformat())


@functools.cache
def _parser(order: str) -> Any:
    from dateparser import DateDataParser  # slow to import

    settings: Any = {"STRICT_PARSING": True, "PARSERS": ["absolute-time"], "DATE_ORDER": order}
    return DateDataParser(list(LANGUAGES), use_given_order=True, settings=settings)
