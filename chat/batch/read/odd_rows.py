"""Notices about rows that may not be data: further headers, and totals. None is ever dropped."""

import itertools
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from beamchat.chat.batch.records import FIGURE, Record, as_text, fold
from beamchat.chat.errors import Notify

_MOST_HEADERS = 3  # below the first
_SAMPLE_ROWS = 30
_TOTAL = re.compile(
    r"((grand|sub)[ -]?)?(totals?|totale|totaal|sum|summe|gesamt(summe)?|итого|合計|合计|总计)"
    r"( general| général| ?\(.*\))?:?"
)
_REMEDY = "If it is not data, delete it from the file."


def noting_odd_rows(records: Iterator[Record], notify: Notify) -> Iterator[Record]:
    top = list(itertools.islice(records, _SAMPLE_ROWS))
    if further := _further_headers([record for record in top if record.fields]):
        lines = " and ".join(f"line {record.line}" for record in further)
        notify(f"What is on {lines} looks like more of the header, but is read as rows. {_REMEDY}")
    sums: dict[str, float] = {}  # of each column, above the last row
    before = last = Record(0, {})
    count = 0
    for record in itertools.chain(top, records):
        for name, value in last.fields.items():
            if number := _number(value):
                sums[name] = sums.get(name, 0) + number
        before, last, count = last, record, count + 1
        yield record
    if count > 1 and (_says_total(last) or (count > 2 and _adds_up(last, before, sums))):
        notify(f"Line {last.line} looks like totals, but is read as a row. {_REMEDY}")


def _further_headers(rows: Sequence[Record]) -> Sequence[Record]:
    """The first rows, if they have no number or date in the columns where the rest have them."""
    texts = [{name: as_text(value).strip() for name, value in row.fields.items()} for row in rows]
    for count in range(min(_MOST_HEADERS, len(rows) - 1), 0, -1):
        head, body = texts[:count], texts[count:]
        figures = [name for name in body[0] if all(_is_figure(row.get(name)) for row in body)]
        # Qualtrics ends its header with a row of these, even above columns of text.
        is_marked = any(text.startswith('{"ImportId"') for text in head[-1].values())
        if is_marked or all(_lacks_figures([row.get(n) for n in figures]) for row in head):
            return rows[:count]
    return []


def _lacks_figures(texts: list[str | None]) -> bool:
    """One empty cell is only a missing value."""
    return (any(texts) or len(texts) > 1) and not any(map(_is_figure, texts))


def _is_figure(text: str | None) -> bool:
    return bool(text and FIGURE.fullmatch(text))


def _says_total(row: Record) -> bool:
    texts = filter(None, (fold(as_text(value)[:60]) for value in row.fields.values()))
    return bool(_TOTAL.fullmatch(next((text for text in texts if not _is_figure(text)), "")))


def _adds_up(row: Record, before: Record, sums: dict[str, float]) -> bool:
    """Any row may be a sum by chance, as 3 is of 1 and 2, but that one has no gap."""

    def kinds(record: Record) -> list[tuple[bool, bool]]:
        return [(bool(text), _is_figure(text)) for text in map(as_text, record.fields.values())]

    return kinds(row) != kinds(before) and any(
        math.isclose(_number(row.fields.get(name)), total, abs_tol=0.005)
        for name, total in sums.items()
        if total not in (0, _number(before.fields.get(name))) and name.lower() != "id"
    )


def _number(value: Any) -> float:
    """0 for what is none."""
    if isinstance(value, int | float) or (isinstance(value, str) and value[-1:].isdigit()):
        with suppress(ValueError, OverflowError):
            return float(value.replace(",", ".") if isinstance(value, str) else value)
    return 0
