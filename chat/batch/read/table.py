"""Which row of a table is its header, and what the columns are called: for CSV and workbooks."""

import re
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from beamchat.chat.batch.records import FIGURE, MAX_COLUMNS, Line, listed, matching
from beamchat.chat.batch.settings import BatchSettings
from beamchat.chat.errors import InputError, Notify, UsageError

SAMPLE_LINES = 100  # the header is looked for in these
UNNAMED = "column_"  # and its place, from 1

_NAME = re.compile(r"[\w-]{1,30}( [\w-]{1,30}){0,2}")


@dataclass(frozen=True)
class Cells:
    line: int
    text: str  # the first line, as written
    values: list[str]
    problem: str | None = None
    more: Sequence[Line] = ()  # the further lines that quoted cells run over

    @property
    def filled(self) -> int:
        return sum(bool(value.strip()) for value in self.values)

    def is_apart_from(self, below: "Cells") -> bool:
        return below.line > self.line + len(self.more) + 1


def is_header(names: Sequence[str], settings: BatchSettings) -> bool:
    """Whether these have all the columns that the user named or, with none named, a usual one."""
    if settings.named_columns:
        return all(matching(name, names) for name in settings.named_columns)
    return any(matching(name, names) for name in settings.usual_columns)


def find_header(
    readings: Mapping[str, list[Cells]],
    settings: BatchSettings,
    notify: Notify,
    likeliest: Callable[[], str] = str,
) -> tuple[str, Cells]:
    """The delimiter and the header, given the first rows as each delimiter splits them.

    The header is the first row that names the columns, if all above it is a title. Failing
    that, a table has one column or gets an error.
    """
    line = settings.header_line
    if line and not all(rows and rows[0].line == line for rows in readings.values()):
        raise UsageError(f"--header-line is {line}, but there is nothing on that line.")
    if not all(readings.values()):
        raise InputError("The table has no rows.")
    if line == 0:
        return (delimiter := likeliest()), readings[delimiter][0]
    named = [
        (delimiter, row)
        for delimiter, rows in readings.items()
        for row in (rows[:1] if line else rows)
        if is_header(row.values, settings)
    ]
    if not named:
        return (delimiter := likeliest()), _only_column(readings[delimiter], settings)
    delimiter, header = min(named, key=lambda found: (found[1].line, -found[1].filled))
    above = [row for row in readings[delimiter] if row.line < header.line]
    if above and (rival := _header_among(above, header)):
        if rival.filled > 1:
            raise _no_column(rival, settings, f"line {header.line} names the columns")
        raise _which(rival, header)
    for _, row in named:  # a title may be just a column's name
        if header.filled == 1 < row.filled and row.line > header.line:
            raise _which(header, row)
    if above:
        notify(f"The columns are named on line {header.line}; the lines above it are skipped.")
    return delimiter, header


def _header_among(above: list[Cells], named: Cells) -> Cells | None:
    """The row that may be the header if `named` is only data with a column's name in it."""
    if any(FIGURE.fullmatch(value) for value in named.values):
        return next((row for row in above if row.filled > 1), None)
    is_apart = above[-1].is_apart_from(named)
    if named.filled == 1:  # then widths tell nothing
        could_be_name = all(_NAME.fullmatch(value.strip()) for value in above[0].values if value)
        return above[0] if could_be_name and len(above) > 1 and not is_apart else None
    least = named.filled - (named.filled > 3)  # a header may leave a column unnamed
    wide = [row for row in above if row.filled >= least]
    # A title with a comma in it, or lines of a key and a value, above an empty line.
    is_title = is_apart and (len(wide) == 1 or named.filled == 2)
    return wide[0] if wide and not is_title else None


def _only_column(rows: list[Cells], settings: BatchSettings) -> Cells:
    """The header of a table with one column. For any other, an error that lists the columns."""
    header, *below = rows
    width = statistics.mode(len(row.values) for row in reversed(rows))
    alike = [row for row in rows if len(row.values) == width]
    if not settings.header_line and width > 1 and len(alike) > max(1, 0.8 * len(below)):
        header = alike[0]  # of a table under a title; the commas of prose are less regular
    if settings.named_columns or header.filled != 1:
        raise _no_column(header, settings, "those are not the columns")
    name = "".join(header.values).strip()
    is_title = bool(below) and header.is_apart_from(below[0])
    if not settings.header_line and (is_title or not _NAME.fullmatch(name)):
        raise UsageError(
            f"Is {name!r:.60} on line {header.line} the column's name? If so, give --header-line "
            f"{header.line}; if the name is on another line, that line; if there is none, 0."
        )
    return header


def _no_column(header: Cells, settings: BatchSettings, otherwise: str) -> UsageError:
    wanted = settings.named_columns
    missing = [n for n in wanted or settings.usual_columns if not matching(n, header.values)]
    fix = "Check the name" if wanted else f"Pick one with {settings.column_flag}, or use --template"
    return UsageError(
        f"There is no column {listed(missing)}: line {header.line} has "
        f"{listed(header.values or [header.text])}.\n"
        f"{fix}. If {otherwise}, give --header-line, --delimiter or --format."
    )


def _which(first: Cells, second: Cells) -> UsageError:
    return UsageError(
        f"Line {first.line} may name the columns, or line {second.line} may. "
        "Say which does with --header-line."
    )


def name_columns(names: list[str], line: int, settings: BatchSettings, notify: Notify) -> list[str]:
    """A distinct name for each column."""
    wanted = settings.named_columns
    if settings.header_line is None and not (wanted or is_header(names, settings)):
        notify(f"Line {line} is taken as the column's name. If not, give --header-line 0.")
    if len(names) > MAX_COLUMNS:
        raise InputError(f"The table has more than {MAX_COLUMNS:,} columns. Check --delimiter.")
    for name in wanted or settings.usual_columns:
        if len(matching(name, names)) > 1:
            raise InputError(f"Several columns are named {name!r:.40}. Rename all but one.")
    columns: dict[str, None] = {}
    for place, name in enumerate(names, 1):
        name = name.strip() or f"{UNNAMED}{place}"
        while name in columns:
            name += f"_{place}"
        columns[name] = None
    return list(columns)
