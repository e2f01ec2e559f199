"""Rows from Excel workbooks and Parquet files, whose numbers and dates keep their types."""

import datetime
import itertools
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, BinaryIO

from beamchat.chat.batch.read.table import SAMPLE_LINES, UNNAMED, Cells, find_header, name_columns
from beamchat.chat.batch.records import Record, as_text, listed, matching
from beamchat.chat.batch.settings import BatchSettings
from beamchat.chat.errors import BeamchatError, InputError, Notify, UsageError

_ROWS_AT_ONCE = 1024
# How a workbook spells what XML can't hold. Any other, such as _x0020_, is the user's own text.
_SPELLED = re.compile("_x(00[01][0-9A-F]|005F|FFF[EF])_")


def read_workbook(
    file: BinaryIO, name: str, wanted: Sequence[str], settings: BatchSettings, notify: Notify
) -> Iterator[Record]:
    rows = (row for row in _sheet_rows(file, name, settings.sheet, notify) if row[1])
    rows = (row for row in rows if row[0] >= (settings.header_line or 0))
    top = list(itertools.islice(rows, SAMPLE_LINES))
    texts = [Cells(line, "", list(map(as_text, values))) for line, values in top]
    _, header = find_header({"": texts}, wanted, settings, lambda: "")
    if header.line > top[0][0]:
        notify(f"The columns are named on line {header.line}; the lines above it are skipped.")
    named = settings.header_line != 0
    names = header.values if named else [""] * max(len(values) for _, values in top)
    columns = name_columns(names, header.line, wanted, settings, notify)
    for line, values in itertools.chain(top, rows):
        if line >= header.line + named:
            further = (f"{UNNAMED}{place + 1}" for place in range(len(columns), len(values)))
            yield Record(line, dict(itertools.zip_longest([*columns, *further], values)))


def read_parquet(file: BinaryIO, name: str) -> Iterator[Record]:
    import pyarrow.parquet

    def values(column: Any) -> Any:
        try:
            return column.to_pylist()
        except (ValueError, OverflowError):  # a time that Python can't hold, as with nanoseconds
            return column.cast(pyarrow.string()).to_pylist()

    with _reading(name, "a Parquet file"):
        table = pyarrow.parquet.ParquetFile(file)
        if len(set(names := table.schema_arrow.names)) < len(names):
            raise InputError(f"Several columns of {name} have one name: {listed(names)}.")
        batches = (map(values, batch.columns) for batch in table.iter_batches(_ROWS_AT_ONCE))
        rows = (row for columns in batches for row in zip(*columns, strict=True))
        for number, row in enumerate(rows, 1):
            yield Record(number, dict(zip(names, row, strict=True)))


def _sheet_rows(
    file: BinaryIO, name: str, sheet: str | None, notify: Notify
) -> Iterator[tuple[int, list[Any]]]:
    """Each row's number and values, up to its last that is filled."""
    import openpyxl

    warnings.filterwarnings("ignore", module="openpyxl")  # about styles, which are not read
    with _reading(name, "an Excel workbook"):
        book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        sheets = {each.title: each for each in book.worksheets}
        shown = [title for title in sheets if sheets[title].sheet_state == "visible"]
        if not (found := shown if sheet is None else matching(sheet, sheets)):
            raise UsageError(f"{name} has no sheet {sheet!r:.40}, but {listed(sheets)}.")
        if sheet is None and len(shown) > 1:
            notify(f"Reading the sheet {shown[0]!r}. For {listed(shown[1:])}, give --sheet.")
        sheets[found[0]].reset_dimensions()  # some writers state too few rows
        for line, cells in enumerate(sheets[found[0]].iter_rows(), 1):
            values = [_value(cell) for cell in cells]
            while values and not as_text(values[-1]).strip():
                values.pop()
            yield line, values


def _value(cell: Any) -> Any:
    """As Excel shows it. A date is stored as a midnight, and an id such as 007 often as a 7."""
    value = cell.value
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        value = int(value)  # some writers store 7 as 7.0
    match value:
        case str(text):
            return _SPELLED.sub(lambda found: chr(int(found[1], 16)), text)
        case datetime.datetime() as moment if moment.time() == datetime.time():
            return moment if "h" in cell.number_format.lower() else moment.date()
        case int(number) if re.fullmatch("00+", cell.number_format or ""):
            return f"{number:0{len(cell.number_format)}}"
    return value


@contextmanager
def _reading(name: str, kind: str) -> Iterator[None]:
    try:
        yield
    except (BeamchatError, MemoryError):
        raise
    except Exception as error:  # of many kinds, from the archive, the XML or the library itself
        raise InputError(f"Can't read {name} as {kind}: {str(error)[:200]}") from error
