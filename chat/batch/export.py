"""Excel and Parquet outputs. Neither can be appended to, so the rows go to a journal in JSONL.

The journal is what a run resumes from. The output is written from it, whole, when the run stops.
"""

import datetime
import hashlib
import json
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from decimal import Decimal
from pathlib import Path
from typing import Any

from beamchat.chat.batch.manifest import START_AFRESH
from beamchat.chat.batch.records import as_text
from beamchat.chat.batch.row import Row, RowReader
from beamchat.chat.batch.write import Entry, answer_values, encode, header_of
from beamchat.chat.errors import BeamchatError, InputError
from beamchat.models.files import replacing

MAX_SHEET_ROWS = 1_048_575  # below the header
MAX_CELL_CHARS = 32_767
MAX_EXACT = 10**15  # Excel keeps 15 digits

# What XML can't hold, and what would be taken for the spelling that a workbook gives those.
_ESCAPED = re.compile("[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")


class Export:
    def __init__(self, path: Path, columns: Sequence[str], added: Sequence[str]) -> None:
        self.journal = path.with_name(f"{path.name}.rows")
        self._path, self._columns, self._added = path, columns, added
        self._digests = path.with_name(f".{path.name}.sha256")  # of versions that we may replace
        self._is_workbook = path.suffix.lower() == ".xlsx"

    def check(self, reader: RowReader, rows: int, overwrite: bool) -> None:
        """Refuse now what could not be written later."""
        if self._is_workbook and rows > MAX_SHEET_ROWS:
            raise InputError(f"A sheet holds {MAX_SHEET_ROWS:,} rows. Write .csv or .parquet.")
        if self._is_workbook and reader.longest_value > MAX_CELL_CHARS:
            raise InputError(
                f"A cell holds {MAX_CELL_CHARS:,} characters, and the input has a value of "
                f"{reader.longest_value:,}. Write .csv or .parquet."
            )
        if self._path.exists() and not self._path.is_file():
            raise InputError(f"Can't write {self._path}: it is not a regular file.")
        with self._explaining():
            self._replaceable = _digest(self._path)
            if not self._replaceable:
                return
            self._path.open("ab").close()  # a rename would not respect a read-only file
            ours = self._digests.read_text(errors="replace") if self._digests.exists() else ""
        if overwrite:
            return
        if not self.journal.exists():
            raise InputError(
                f"{self._path} exists, and has no {self.journal.name} beside it to resume from."
                f"\n{START_AFRESH}"
            )
        if self._replaceable not in ours.split():
            raise InputError(
                f"{self._path} has been edited, or is not this command's output. Move it away, and "
                f"the finished rows are written out again.\n{START_AFRESH}"
            )

    def write(self, pairs: Iterable[tuple[Row, Entry]]) -> None:
        header = header_of(self._columns, self._added)
        rows = (self._values(*pair) for pair in pairs)
        with self._explaining(), replacing(self._path) as scratch:
            (_write_workbook if self._is_workbook else _write_parquet)(scratch, header, rows)
            if _digest(self._path) not in ("", self._replaceable):
                raise OSError(0, "it was saved meanwhile; move it away")
            with replacing(self._digests) as digests:  # both, in case we are killed here
                digests.write_text(f"{self._replaceable} {_digest(scratch)}\n")

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise BeamchatError(
                f"Can't write {self._path}: {error.strerror or error}.\n"
                "Put that right and run the same command again: "
                f"finished rows are kept in {self.journal}."
            ) from error

    def _values(self, row: Row, entry: Entry) -> list[Any]:
        """The input's values come from the input, since JSON has no dates."""
        stored = json.loads(entry.written)
        added = {**answer_values(stored.get("answers", [])), **entry.values}
        if stored.get("error"):
            excerpt = f" It reads: {row.record.excerpt}" if row.record.excerpt else ""
            added["error"] = as_text(stored["error"]) + excerpt
        return [*map(row.record.fields.get, self._columns), *map(added.get, self._added)]


def _digest(path: Path) -> str:
    with suppress(FileNotFoundError), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
    return ""


def _write_workbook(path: Path, header: Sequence[str], rows: Iterator[list[Any]]) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    book = Workbook(write_only=True)
    sheet = book.create_sheet("Sheet1")

    def cell(value: Any, line: int) -> Any:
        if value is None or _fits_cell(value):
            return value
        text = _ESCAPED.sub(lambda found: f"_x{ord(found[0]):04X}_", _text(value))
        if len(text) > MAX_CELL_CHARS:
            raise OSError(0, f"row {line} has a cell of over {MAX_CELL_CHARS:,} characters")
        written = WriteOnlyCell(sheet, text)
        written.data_type = "s"  # or =1+1 would be a formula, and #N/A an error
        return written

    try:
        sheet.append([cell(name, 1) for name in header])
        for line, row in enumerate(rows, 2):
            sheet.append([cell(value, line) for value in row])
    finally:
        book.save(path)  # which also removes the library's own scratch file


def _fits_cell(value: Any) -> bool:
    """Whether Excel has a type that holds this value exactly."""
    match value:
        case datetime.date() | datetime.time() | datetime.timedelta():
            return getattr(value, "tzinfo", None) is None and getattr(value, "year", 1900) >= 1900
        case int():
            return abs(value) < MAX_EXACT
        case Decimal():
            return len(value.as_tuple().digits) <= math.log10(MAX_EXACT)
    return isinstance(value, float) and math.isfinite(value)


def _write_parquet(path: Path, header: Sequence[str], rows: Iterator[list[Any]]) -> None:
    import pyarrow.parquet

    def column(values: Sequence[Any]) -> Any:
        """Objects, and values of several types or of none, are written as text."""
        types = {float if isinstance(v, float) else type(v) for v in values if v is not None}
        if (len(types) == 1 or types == {int, float}) and not any(map(_holds_object, values)):
            with suppress(pyarrow.ArrowException, OverflowError, UnicodeError):
                return pyarrow.array(values)
        return pyarrow.array([v if v is None else _text(v) for v in values], pyarrow.string())

    columns = [column(values) for values in zip(*rows, strict=True)]
    pyarrow.parquet.write_table(pyarrow.table(columns, names=list(map(_text, header))), path)


def _holds_object(value: Any) -> bool:
    return isinstance(value, dict) or (isinstance(value, list) and any(map(_holds_object, value)))


def _text(value: Any) -> str:
    return encode(as_text(value)).decode()
