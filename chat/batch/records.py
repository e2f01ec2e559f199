"""What every reader makes of a row, and how its fields are looked up and spelled."""

import datetime
import json
import math
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, NamedTuple, Self

MAX_ROW_CHARS = 4_000_000  # about a million tokens
MAX_COLUMNS, MAX_SHEET_LINES = 16_384, 1_048_576  # as in Excel
EXCERPT_CHARS = 1000
TOO_LONG = f"The row is longer than {MAX_ROW_CHARS:,} characters."
# A number, an amount, a date or a time, however it is written.
FIGURE = re.compile(r"[\s(+$€£¥-]{0,5}\d[\d\s.,:/+TZ-]{0,40}[\s%$€£)]{0,3}")

# JSON allows these as they are, but terminals act on some, and some readers split lines at others.
_BETTER_ESCAPED = re.compile("[\x7f-\x9f\u2028\u2029]")


class Line(NamedTuple):
    number: int  # from 1
    text: str  # with its line end, which is always LF


@dataclass(frozen=True)
class Record:
    line: int  # where the row starts
    fields: Mapping[str, Any]  # as written; empty if the row can't be read
    problem: str | None = None
    excerpt: str | None = None  # the start of a row that can't be read
    # What earlier releases made of a cell that is now read otherwise. An output that has such a
    # value is still this row's, so it can be resumed.
    former: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    formats: Mapping[str, str] = field(default_factory=dict)  # of a workbook's numbers

    def readings(self, name: str) -> list[Any]:
        return [self.fields.get(name), *self.former.get(name, ())]

    @classmethod
    def unreadable(cls, line: int, text: str, problem: str) -> Self:
        return cls(line, {}, problem, text[:EXCERPT_CHARS].strip())


class CellError(str):
    """What a cell has in place of a value, such as #N/A from a formula that failed."""


class WrittenNumber(float):
    """A JSON fraction that remembers its spelling, so that 1.10 does not come back as 1.1."""

    def __init__(self, spelling: str) -> None:
        self.spelling = spelling


def to_json(value: Any) -> str:
    """One line of strict JSON."""
    match value:
        case Mapping():
            return "{" + ", ".join(f"{to_json(k)}: {to_json(v)}" for k, v in value.items()) + "}"
        case list() | tuple():
            return "[" + ", ".join(map(to_json, value)) + "]"
        case WrittenNumber() if value.spelling[-1].isdigit():
            return value.spelling
        case float() if not math.isfinite(value):
            return "null"
        case Decimal():
            return f"{value:f}"
        case bytes():  # some writers of Parquet store text so
            value = value.decode(errors="backslashreplace")
        case datetime.date() | datetime.time():
            value = value.isoformat()
    spelled = json.dumps(value, ensure_ascii=False, default=str)
    return _BETTER_ESCAPED.sub(lambda found: f"\\u{ord(found[0]):04x}", spelled)


def as_text(value: Any) -> str:
    """A field's value as a cell would show it."""
    if isinstance(value, str):
        return value
    spelled = to_json(value)
    return "" if spelled == "null" else json.loads(spelled) if spelled[0] == '"' else spelled


def fold(name: str) -> str:
    """A column's name, less what people don't keep to: case, spaces and underscores."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())


def matching(name: str, columns: Iterable[str]) -> list[str]:
    """The columns that `name` may mean. Its exact spelling beats the others."""
    folded = fold(name)
    alike = [column for column in columns if fold(column) == folded]
    return [column for column in alike if column == name] or alike


def listed(names: Iterable[str]) -> str:
    """Names for a message, which stays short however many and long they are."""
    shown = [f"{name!r:.40}" for name in names]
    return ", ".join(shown[:12]) + (", ..." if len(shown) > 12 else "")


def whole_lines(pieces: Iterator[Line]) -> Iterator[Line]:
    """Join the pieces of each line. One over MAX_ROW_CHARS is cut a little past that."""
    number, text = 0, ""
    for number, piece in pieces:
        if len(text) <= MAX_ROW_CHARS:
            text += piece
        if piece.endswith("\n"):
            yield Line(number, text)
            text = ""
    if text:
        yield Line(number, text)
