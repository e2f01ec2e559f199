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


def read_workbook(
    file: BinaryIO, name: str, wanted: Sequence[str], settings: BatchSettings, notify: Notify
) -> Iterator[Record]:
    rows = (row for row in _sheet_rows(file, name, settings.sheet) if row[1])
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

    with _reading(name, "a Parquet file"):
        batches = pyarrow.parquet.ParquetFile(file).iter_batches(_ROWS_AT_ONCE)
        rows = (row for batch in batches for row in batch.to_pylist())
        yield from itertools.starmap(Record, enumerate(rows, 1))


def _sheet_rows(file: BinaryIO, name: str, sheet: str | None) -> Iterator[tuple[int, list[Any]]]:
    """Each row's number and values, up to its last that is filled."""
    import openpyxl

    warnings.filterwarnings("ignore", module="openpyxl")  # about styles, which are not read
    with _reading(name, "an Excel workbook"):
        book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        sheets = {each.title: each for each in book.worksheets}
        shown = [title for title in sheets if sheets[title].sheet_state == "visible"]
        if not (found := shown if sheet is None else matching(sheet, sheets)):
            raise UsageError(f"{name} has no sheet {sheet!r:.40}, but {listed(sheets)}.")
        sheets[found[0]].reset_dimensions()  # some writers state too few rows
        for line, cells in enumerate(sheets[found[0]].iter_rows(), 1):
            values = [_value(cell) for cell in cells]
            while values and not as_text(values[-1]).strip():
                values.pop()
            yield line, values


def _value(cell: Any) -> Any:
    """As Excel shows it. A date is stored as a midnight, and an id such as 007 often as a 7."""
    from openpyxl.utils.escape import unescape

    match cell.value:
        case str(text):
            return unescape(text)
        case datetime.datetime() as moment if moment.time() == datetime.time():
            return moment if "h" in cell.number_format.lower() else moment.date()
        case int(number) if re.fullmatch("00+", cell.number_format or ""):
            return f"{number:0{len(cell.number_format)}}"
    return cell.value


@contextmanager
def _reading(name: str, kind: str) -> Iterator[None]:
    try:
        yield
    except (BeamchatError, MemoryError):
        raise
    except Exception as error:  # of many kinds, from the archive, the XML or the library itself
        raise InputError(f"Can't read {name} as {kind}: {str(error)[:200]}") from error
