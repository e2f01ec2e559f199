"""Rows from CSV and TSV, as spreadsheets and people save them."""

import itertools
import re
import statistics
from collections.abc import Iterator, Sequence

from beamchat.chat.batch.cells import Cells, split_cells
from beamchat.chat.batch.header import DELIMITERS, find_header
from beamchat.chat.batch.records import Record, matching
from beamchat.chat.batch.settings import BatchSettings
from beamchat.chat.batch.source import Line
from beamchat.chat.errors import InputError, Notify

SAMPLE_LINES = 100  # the header is looked for in these
MAX_COLUMNS = 16_384  # as in Excel
UNNAMED = "column_"  # and its place, from 1

EXCEL_HINT = re.compile(r'"?sep=([^"\n])"?\s*', re.IGNORECASE)


def read_table(
    lines: Iterator[Line], wanted: Sequence[str], settings: BatchSettings, notify: Notify
) -> Iterator[Record]:
    """`wanted` names the columns that the prompt is made of, if the user has named any."""
    if first := settings.header_line:
        lines = itertools.dropwhile(lambda line: line.number < first, lines)
    top = list(itertools.islice(lines, SAMPLE_LINES))
    delimiters = settings.delimiter or DELIMITERS
    if top and (hint := EXCEL_HINT.fullmatch(top[0].text)):
        delimiters, top = settings.delimiter or hint[1], top[1:]
    delimiter, header = find_header(top, delimiters, wanted, settings.header_line)
    if any(line.text.strip() for line in top if line.number < header.line):
        notify(f"The columns are named on line {header.line}; the lines above it are skipped.")

    spaced = 0 < header.text.count(delimiter) == header.text.count(delimiter + " ")
    top = [line for line in top if line.number >= header.line]
    sample = list(split_cells(top, delimiter, spaced=spaced))
    rows = split_cells(itertools.chain(top, lines), delimiter, spaced=spaced)
    names = [""] * len(header.values) if settings.header_line == 0 else next(rows).values
    columns = _columns(names, wanted or ["prompt"])
    if settings.header_line is None and not (wanted or matching("prompt", names)):
        notify(f"Line {header.line} is taken as the column's name. If not, give --header-line 0.")

    # A spare empty cell betrays an unquoted delimiter, unless the writer ends each row with one.
    width = max(len(columns), statistics.median_low([len(row.values) for row in sample[1:]] or [0]))
    for row in rows:
        if not row.problem and len(row.values) < len(columns):
            notify("Some rows have fewer cells than the header. Their last cells count as empty.")
        yield _record(row, columns, width, delimiter)


def _columns(names: list[str], wanted: Sequence[str]) -> list[str]:
    """A distinct name for each column."""
    if len(names) > MAX_COLUMNS:
        raise InputError(f"The table has more than {MAX_COLUMNS:,} columns. Check --delimiter.")
    for name in wanted:
        if len(matching(name, names)) > 1:
            raise InputError(f"Several columns are named {name!r:.40}. Rename all but one.")
    columns: dict[str, None] = {}
    for place, name in enumerate(names, 1):
        name = name.strip() or f"{UNNAMED}{place}"
        while name in columns:
            name += f"_{place}"
        columns[name] = None
    return list(columns)


def _record(row: Cells, columns: list[str], width: int, delimiter: str) -> Record:
    if row.problem:
        return Record.unreadable(row.line, row.text, row.problem)
    values = row.values
    has_spare = len(values) > width and not row.text.startswith('"')
    if len(columns) == 1 and (row.filled > 1 or has_spare):
        values = [row.text.removesuffix("\n")]  # with one column, a comma separates nothing
    if len(values) > width or any(value.strip() for value in values[len(columns) :]):
        problem = (
            f"The row has {len(values)} cells and the header {len(columns)}. "
            f"A cell that holds {delimiter!r} needs quotes around it."
        )
        return Record.unreadable(row.line, row.text, problem)
    padded = itertools.chain(values, itertools.repeat(""))
    return Record(row.line, dict(zip(columns, padded, strict=False)))
