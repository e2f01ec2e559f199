"""Rows from an Excel workbook, as its owner sees them. Numbers and dates keep their types."""

import datetime
import functools
import itertools
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, BinaryIO, NamedTuple

from openpyxl.styles.numbers import is_date_format, is_timedelta_format
from openpyxl.utils.cell import get_column_letter
from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH, from_excel, from_ISO8601

from beamchat.chat.batch.read.packed import Allowance, unpacking
from beamchat.chat.batch.read.table import SAMPLE_LINES, UNNAMED, Cells, find_header, name_columns
from beamchat.chat.batch.read.xlsx import Book, Merge, StoredCell
from beamchat.chat.batch.records import MAX_ROW_CHARS, CellError, Record, as_text, listed, matching
from beamchat.chat.batch.settings import BatchSettings
from beamchat.chat.errors import InputError, Notify, UsageError

# How a workbook spells what XML can't hold. Any other, such as _x0020_, is the user's own text.
_SPELLED = re.compile("_x((?i:00[01][0-9A-F]|005F|FFF[EF]|D[89A-F][0-9A-F]{2}))_")
_FORMERLY_SPELLED = re.compile("_x(00[01][0-9A-F]|005F|FFF[EF])_")
_is_date = functools.lru_cache(maxsize=1024)(is_date_format)


class Seen(NamedTuple):
    value: Any = None
    former: tuple[Any, ...] = ()  # see Record.former
    format: str | None = None


class SheetRow(NamedTuple):
    line: int
    own: dict[int, Seen]  # by column, from 1
    merged: dict[int, tuple[Merge, Seen]]  # the merges that reach this row, by their first column


def read_workbook(
    file: BinaryIO, name: str, settings: BatchSettings, notify: Notify
) -> Iterator[Record]:
    allowance = Allowance(file, name, "Save it as CSV.")
    with unpacking(name, "an Excel workbook"):
        book = Book(file, allowance)
        sheet = _sheet(book, name, settings.sheet, notify)
        rows = _with_merges(_filled_rows(book, sheet, notify), book.merges(sheet))
        rows = (row for row in rows if row.line >= (settings.header_line or 0))
        if not (top := list(itertools.islice(rows, SAMPLE_LINES))) and not settings.header_line:
            raise InputError(f"There are no rows in the sheet {sheet!r:.40} of {name}.")
        _, header = find_header({"": list(map(_as_header, top))}, settings, notify)
        named = settings.header_line != 0
        names = header.values if named else [""] * max(max(row.own) for row in top)
        columns = name_columns(names, header.line, settings, notify)
        for row in itertools.chain(top, rows):
            if row.line >= header.line + named:
                record = _record(row, columns, header.line * named)
                size = sum(len(value) for value in record.fields.values() if isinstance(value, str))
                if size > MAX_ROW_CHARS:
                    raise ValueError(f"row {row.line} is longer than {MAX_ROW_CHARS:,} characters.")
                allowance.spend(size + len(record.fields))  # many cells may share one stored text
                yield record


def _sheet(book: Book, name: str, asked: str | None, notify: Notify) -> str:
    if not book.sheets:
        raise InputError(f"{name} has no sheet of cells.")
    shown = book.visible or list(book.sheets)
    if not (found := shown if asked is None else matching(asked, book.sheets)):
        raise UsageError(f"{name} has no sheet {asked!r:.40}, but {listed(book.sheets)}.")
    if asked is None and len(shown) > 1:
        notify(f"Reading the sheet {shown[0]!r}. For {listed(shown[1:])}, give --sheet.")
    return found[0]


def _filled_rows(book: Book, sheet: str, notify: Notify) -> Iterator[tuple[int, dict[int, Seen]]]:
    """Each row's number and cells, up to its last that is filled."""
    epoch = MAC_EPOCH if book.from_1904 else WINDOWS_EPOCH
    uncomputed = hidden = False
    for row in book.rows(sheet):
        if not uncomputed and (cell := next((c for c in row.cells if c.uncomputed), None)):
            uncomputed = True
            notify(
                f"Formulas such as that in {get_column_letter(cell.column)}{row.line} were never "
                "computed, so they are empty or 0. Open the workbook in a spreadsheet and save it."
            )
        if last := max((cell.column for cell in row.cells if cell.text.strip()), default=0):
            if row.hidden and not hidden:
                hidden = True
                notify(f"Rows that are hidden or filtered out, such as {row.line}, are read too.")
            yield row.line, {c.column: _seen(c, epoch) for c in row.cells if c.column <= last}


def _with_merges(
    rows: Iterable[tuple[int, dict[int, Seen]]], merges: list[Merge]
) -> Iterator[SheetRow]:
    starting: dict[int, list[Merge]] = {}
    for merge in merges:
        starting.setdefault(merge.top, []).append(merge)
    merged: dict[int, tuple[Merge, Seen]] = {}
    for line, own in rows:
        merged = {left: each for left, each in merged.items() if each[0].bottom >= line}
        for merge in starting.pop(line, ()):
            if (left := merge.columns.start) in own:
                merged[left] = merge, own[left]
        yield SheetRow(line, own, merged)


def _as_header(row: SheetRow) -> Cells:
    """A merge counts in its first column alone, or a title would look like a row of names."""
    cells = row.own | {left: seen for left, (_, seen) in row.merged.items()}
    texts = [as_text(cells[at].value) if at in cells else "" for at in range(1, max(cells) + 1)]
    return Cells(row.line, "", texts)


def _record(row: SheetRow, columns: list[str], header_line: int) -> Record:
    names = [*columns, *(f"{UNNAMED}{at + 1}" for at in range(len(columns), max(row.own)))]
    cells, free = dict(row.own), 1
    first = next((at for at, name in enumerate(columns, 1) if not name.startswith(UNNAMED)), 1)
    for left, (merge, seen) in sorted(row.merged.items()):
        is_caption = left <= first < len(columns) < merge.columns.stop  # across the whole table
        if merge.top > header_line and not is_caption:
            for at in range(max(left, free), free := min(merge.columns.stop, len(names) + 1)):
                own = row.own.get(at, Seen())
                cells[at] = seen._replace(former=(own.value, *own.former))
    named = {names[at - 1]: seen for at, seen in cells.items()}
    return Record(
        row.line,
        dict.fromkeys(names) | {name: seen.value for name, seen in named.items()},
        former={name: seen.former for name, seen in named.items() if seen.former},
        formats={name: seen.format for name, seen in named.items() if seen.format},
    )


def _seen(cell: StoredCell, epoch: datetime.datetime) -> Seen:
    if not cell.text:
        return Seen() if cell.uncomputed else Seen("", (None,))
    with suppress(ValueError):  # then it is text, whatever it claims
        match cell.kind:
            case "n":
                return _number(cell, epoch)
            case "d":
                return Seen(_dated(from_ISO8601(cell.text), cell.format))
            case "b":
                return Seen(cell.text.strip() in ("1", "true"))
            case "e":
                return Seen(CellError(cell.text))
    if "x" not in cell.text or "_" not in cell.text:
        return Seen(cell.text)
    former = cell.text.replace("x005F_", "") if cell.kind == "s" else cell.text
    return Seen(_unspelled(_SPELLED, cell.text), (_unspelled(_FORMERLY_SPELLED, former),))


def _unspelled(spelling: re.Pattern[str], text: str) -> str:
    halves = spelling.sub(lambda found: chr(int(found[1], 16)), text)
    return halves.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _number(cell: StoredCell, epoch: datetime.datetime) -> Seen:
    stored = int(cell.text) if cell.text.lstrip("-").isdecimal() else _whole(float(cell.text))
    if _is_date(cell.format):
        try:
            moment = from_excel(stored, epoch, is_timedelta_format(cell.format))
        except (OverflowError, ValueError):
            return Seen(stored, ("#VALUE!",))
        return Seen(_dated(moment, cell.format), (stored,))
    number = stored if isinstance(stored, int) else _whole(float(f"{stored:.15g}"))  # as Excel does
    former = () if number == stored else (stored,)
    if isinstance(number, int) and re.fullmatch("00+", cell.format):  # an id, such as 007
        return Seen(f"{number:0{len(cell.format)}}", former)
    return Seen(number, former, None if cell.format == "General" else cell.format)


def _whole(number: float) -> float:
    """Some writers store 7 as 7.0."""
    return int(number) if number.is_integer() and abs(number) < 2**53 else number


def _dated(value: Any, format: str) -> Any:
    """A date is stored as its midnight."""
    is_midnight = isinstance(value, datetime.datetime) and value.time() == datetime.time()
    return value.date() if is_midnight and "h" not in format.lower() else value
