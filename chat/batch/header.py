"""Finds a table's delimiter and its header, or says which flag would settle them."""

import itertools
import re
from collections import Counter
from collections.abc import Mapping, Sequence

from beamchat.chat.batch.cells import Cells, split_cells
from beamchat.chat.batch.records import listed, matching
from beamchat.chat.batch.source import Line
from beamchat.chat.errors import InputError, UsageError

DELIMITERS = ",;\t|"

Readings = Mapping[str, list[Cells]]  # the top of the table, as each delimiter would split it

_NAME = re.compile(r"[\w-]{1,30}( [\w-]{1,30}){0,2}")


def find_header(
    top: Sequence[Line], delimiters: str, wanted: Sequence[str], line: int | None
) -> tuple[str, Cells]:
    """The delimiter and the header, or the first row if `line` is 0.

    The header is the row that names the `wanted` columns. With none wanted, it names "prompt"
    or is the only column.
    """
    readings = {
        delimiter: rows
        for delimiter in delimiters
        if (rows := list(split_cells(top, delimiter, spaced=True)))
    }
    if len(readings) < len(delimiters) and not line:
        raise InputError("The table has no rows.")
    if line and not (readings and all(rows[0].line == line for rows in readings.values())):
        raise UsageError(f"--header-line is {line}, but there is nothing on that line.")
    if line == 0:
        delimiter = max(readings, key=lambda each: _regularity(readings[each]))
        return delimiter, readings[delimiter][0]

    candidates = [
        (delimiter, row)
        for delimiter, rows in readings.items()
        for row in (rows[:1] if line else rows)
        if all(matching(name, row.values) for name in wanted or ["prompt"])
    ]
    if not candidates:
        return _only_column(readings, wanted, certain=bool(line))
    delimiter, header = min(candidates, key=lambda found: (found[1].line, -found[1].filled))
    _check_no_rival(header, readings[delimiter], [row for _, row in candidates])
    return delimiter, header


def _check_no_rival(header: Cells, rows: list[Cells], candidates: list[Cells]) -> None:
    """A title may hold a column's name, and so may a cell: neither must pass for the header."""
    rivals = [
        row for row in candidates if row.line > header.line and header.filled == 1 < row.filled
    ]
    if header.filled > 1:
        rivals += [
            row for row in rows if row.last_line == header.line - 1 and row.filled >= header.filled
        ]
    if rivals:
        raise UsageError(
            f"Line {header.line} may name the columns, or line {rivals[0].line} may. "
            "Say which does with --header-line."
        )


def _only_column(readings: Readings, wanted: Sequence[str], certain: bool) -> tuple[str, Cells]:
    """The header of a table with one column. For any other, an error that lists the columns."""
    delimiter = max(readings, key=lambda each: _regularity(readings[each]))
    if certain or not _regularity(readings[delimiter]):
        delimiter = max(readings, key=lambda each: readings[each][0].filled)
        header = readings[delimiter][0]
    else:
        width = _usual_width(readings[delimiter])
        header = next(row for row in readings[delimiter] if len(row.values) == width)
    if wanted or header.filled != 1:
        fix = "Check the name" if wanted else "Pick one with --prompt-column, or use --template"
        missing = [name for name in wanted or ["prompt"] if not matching(name, header.values)]
        raise UsageError(
            f"There is no column {listed(missing)}: line {header.line} has "
            f"{listed(header.values or [header.text])}.\n"
            f"{fix}. If those are not the columns, give --header-line, --delimiter or --format."
        )
    below = next((row for row in readings[delimiter] if row.line > header.line), None)
    is_title = below is not None and below.line > header.last_line + 1
    name = "".join(header.values).strip()
    if not certain and (is_title or not _NAME.fullmatch(name)):
        raise UsageError(
            f"Is {name!r:.60} on line {header.line} the column's name? If so, give --header-line "
            f"{header.line}; if the name is on another line, that line; if there is none, 0."
        )
    return delimiter, header


def _usual_width(rows: list[Cells]) -> int:
    widths = Counter(len(row.values) for row in rows)
    return max(widths, key=lambda width: (widths[width], width))


def _regularity(rows: list[Cells]) -> int:
    """How many rows are split alike into several cells. A few commas in prose don't count."""
    width = _usual_width(rows)
    body = list(itertools.dropwhile(lambda row: len(row.values) != width, rows))
    alike = sum(len(row.values) == width for row in body)
    return alike if width > 1 and alike >= min(2, len(rows)) and alike > 0.8 * len(body) else 0
