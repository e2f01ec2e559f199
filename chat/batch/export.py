"""Excel and Parquet outputs. Neither can be appended to, so the rows go to a journal in JSONL.

The journal is what a run resumes from. The output is written from it, whole, when the run stops.
"""

import datetime
import hashlib
import io
import itertools
import json
import math
import re
import tempfile
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple
from xml.parsers import expat

from beamchat.chat.batch.manifest import START_AFRESH
from beamchat.chat.batch.read.source import InputFile
from beamchat.chat.batch.records import MAX_SHEET_LINES, as_text
from beamchat.chat.batch.row import Row, RowReader
from beamchat.chat.batch.write import Entry, answer_values, encode, header_of
from beamchat.chat.errors import BeamchatError, InputError, MissingExtra
from beamchat.models.errors import require_package
from beamchat.models.files import replacing

MAX_SHEET_ROWS = MAX_SHEET_LINES - 1  # below the header
MAX_CELL_CHARS = 32_767
MAX_EXACT = 10**15  # Excel keeps 15 digits

# What XML can't hold, and what would be taken for the spelling that a workbook gives those.
_ESCAPED = re.compile("[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")
# Spark and Avro keep their own list of a file's columns, which would hide those that we add.
_LISTS_COLUMNS = re.compile(rb"schema|row\.metadata")


class TypedRow(NamedTuple):
    values: Sequence[Any]
    formats: Sequence[str | None] = ()  # of the first values, which came from a workbook


def beside_export(path: Path) -> tuple[Path, Path]:
    """Its journal, and the digests of the versions of it that we may replace."""
    return path.with_name(f"{path.name}.rows"), path.with_name(f".{path.name}.sha256")


class Export:
    def __init__(self, path: Path, columns: Sequence[str], added: Sequence[str]) -> None:
        self.journal, self._digests = beside_export(path)
        self._path, self._columns, self._added = path, columns, added
        self._is_workbook = path.suffix.lower() == ".xlsx"

    def check(self, reader: RowReader, rows: int, overwrite: bool) -> None:
        """Refuse now what could not be written later."""
        self._parquet = reader.source if reader.format == "parquet" else None
        if not self._is_workbook:
            require_package("pyarrow", "Writing Parquet", MissingExtra)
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
            if self._is_workbook:
                _write_workbook(scratch, header, rows)
            else:
                _write_parquet(scratch, header, rows, self._parquet)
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

    def _values(self, row: Row, entry: Entry) -> TypedRow:
        """The input's values come from the input, since JSON has no dates."""
        stored = json.loads(entry.written)
        added = {**answer_values(stored.get("answers", [])), **entry.values}
        if stored.get("error"):
            excerpt = f" It reads: {row.record.excerpt}" if row.record.excerpt else ""
            added["error"] = as_text(stored["error"]) + excerpt
        values = [*map(row.record.fields.get, self._columns), *map(added.get, self._added)]
        return TypedRow(values, list(map(row.record.formats.get, self._columns)))


def _digest(path: Path) -> str:
    with suppress(FileNotFoundError), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
    return ""


def _write_workbook(path: Path, header: Sequence[str], rows: Iterator[TypedRow]) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    book, content = Workbook(write_only=True), io.BytesIO()
    sheet = book.create_sheet("Sheet1")

    def cell(value: Any, format: str | None, line: int) -> Any:
        if value is None:
            return None
        if _fits_cell(value):
            written = WriteOnlyCell(sheet, value)
            if format:
                written.number_format = format
            return written
        text = _ESCAPED.sub(lambda found: f"_x{ord(found[0]):04X}_", _text(value))
        if len(text) > MAX_CELL_CHARS:
            raise ValueError(f"row {line} has a cell of over {MAX_CELL_CHARS:,} characters")
        written = WriteOnlyCell(sheet, text)
        written.data_type = "s"  # or =1+1 would be a formula, and #N/A an error
        return written

    try:
        try:
            for line, row in enumerate(itertools.chain([TypedRow(header)], rows), 1):
                sheet.append([cell(*pair, line) for pair in itertools.zip_longest(*row)])
        finally:
            sheet.close()  # or its generators would complain when they are collected
        book.save(content)
        # The sheet passes through a scratch file, and lxml may not say that it was cut off.
        with zipfile.ZipFile(content) as archive, archive.open(sheet.path[1:]) as part:
            expat.ParserCreate().ParseFile(part)
    except (BeamchatError, MemoryError):
        raise
    except ValueError as error:
        raise OSError(0, str(error)) from error
    except Exception as error:  # of several kinds, by the XML library that is installed
        cause = f"its sheet was cut off in {tempfile.gettempdir()}, which may have no room"
        raise OSError(0, cause) from error
    path.write_bytes(content.getbuffer())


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


def _write_parquet(
    path: Path, header: Sequence[str], rows: Iterator[TypedRow], source: InputFile | None
) -> None:
    """The columns of a Parquet `source` are copied as they are, so its schema is kept."""
    import pyarrow.parquet

    from beamchat.chat.batch.read.parquet import ParquetInput

    def column(values: Sequence[Any]) -> Any:
        """Objects, and values of several types or of none, are written as text."""
        values = [str(v) if isinstance(v, str) else v for v in values]  # as for an error cell
        types = {float if isinstance(v, float) else type(v) for v in values if v is not None}
        if (len(types) == 1 or types == {int, float}) and not any(map(_holds_object, values)):
            with suppress(pyarrow.ArrowException, OverflowError, UnicodeError):
                return pyarrow.array(values)
        return pyarrow.array([v if v is None else _text(v) for v in values], pyarrow.string())

    given = ParquetInput(source.rewound(), source.name) if source else None
    schema = given.schema if given else pyarrow.schema([])
    names, copied = list(map(_text, header)), len(schema)
    added = [column(values) for values in zip(*(r.values[copied:] for r in rows), strict=True)]
    count, batches = len(added[0]), []
    for batch in given.batches() if given else ():
        batches.append(batch.slice(0, count))
        if (count := count - len(batch)) <= 0:
            break
    fields = [field.with_name(name) for field, name in zip(schema, names, strict=False)]
    fields += [pyarrow.field(n, each.type) for n, each in zip(names[copied:], added, strict=True)]
    notes = (names[:copied] == schema.names and schema.metadata) or {}  # they go by name
    notes = {key: note for key, note in notes.items() if not _LISTS_COLUMNS.search(key)}
    columns = [*pyarrow.Table.from_batches(batches, schema).columns, *added]
    table = pyarrow.Table.from_arrays(columns, schema=pyarrow.schema(fields, notes or None))
    try:
        int96 = bool(given and given.is_int96)
        pyarrow.parquet.write_table(table, path, use_deprecated_int96_timestamps=int96)
    except pyarrow.ArrowException as error:
        raise OSError(0, f"{error!s:.200}") from error


def _holds_object(value: Any) -> bool:
    return isinstance(value, dict) or (isinstance(value, list) and any(map(_holds_object, value)))


def _text(value: Any) -> str:
    return encode(as_text(value)).decode()
