"""Rows from CSV and TSV, as spreadsheets and people save them."""

import csv
import itertools
import re
import statistics
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from beamchat.chat.batch.records import MAX_ROW_CHARS, TOO_LONG, Line, Record, listed, matching
from beamchat.chat.batch.settings import BatchSettings
from beamchat.chat.errors import InputError, Notify, UsageError

DELIMITERS = ",;\t|"
SAMPLE_LINES = 100  # the header is looked for in these
MAX_COLUMNS = 16_384  # as in Excel
UNNAMED = "column_"  # and its place, from 1

EXCEL_HINT = re.compile(r'"?sep=([^"\n])"?\s*', re.IGNORECASE)
_NAME = re.compile(r"[\w-]{1,30}( [\w-]{1,30}){0,2}")

csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_ROW_CHARS))


@dataclass(frozen=True)
class Cells:
    line: int
    text: str  # the first line, as written
    values: list[str]
    problem: str | None = None
    more: Sequence[Line] = ()  # the further lines that quoted cells run over

    @property
    def last_line(self) -> int:
        return self.line + len(self.more)

    @property
    def filled(self) -> int:
        return sum(bool(value.strip()) for value in self.values)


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
    readings = {delimiter: list(_split(top, delimiter)) for delimiter in delimiters}
    delimiter, header = find_header(readings, wanted, settings, lambda: _sniff(top, delimiters))
    if any(line.text.strip() for line in top if line.number < header.line):
        notify(f"The columns are named on line {header.line}; the lines above it are skipped.")

    spaced = 0 < header.text.count(delimiter) == header.text.count(delimiter + " ")
    top = [line for line in top if line.number >= header.line]
    sample = list(_split(top, delimiter, spaced))
    rows = _split(itertools.chain(top, lines), delimiter, spaced)
    names = [""] * len(header.values) if settings.header_line == 0 else next(rows).values
    columns = name_columns(names, header.line, wanted, settings, notify)

    # A spare empty cell betrays an unquoted delimiter, unless the writer ends each row with one.
    width = max(len(columns), statistics.median_low([len(row.values) for row in sample[1:]] or [0]))
    for row in rows:
        if _holds_rows(row, len(columns), delimiter, spaced):
            notify(
                f"Lines {row.line} to {row.last_line} are read as one row, since quotes join them, "
                'but each looks like a row. If the quotes are text, write them "" in a quoted cell.'
            )
        if not row.problem and len(row.values) < len(columns):
            notify("Some rows have fewer cells than the header. Their last cells count as empty.")
        yield _record(row, columns, width, delimiter)


def _holds_rows(row: Cells, width: int, delimiter: str, spaced: bool) -> bool:
    """Whether a stray quote may have been closed by another, some rows further down."""
    lines = [line.text for line in row.more if line.text.strip()]
    if not lines or width == 1:  # then any line looks like a row, but 12" still gives it away
        return bool(lines and re.search(r'\d"$', lines[-1]))
    # In prose a space follows a comma, so the lines of a letter don't pass for rows.
    separator = re.escape(delimiter) + ("" if spaced or delimiter == "\t" else "(?! )")
    alike = sum(len(re.split(separator, line)) == width for line in lines)
    return 2 * alike >= len(lines)


def name_columns(
    names: list[str], line: int, wanted: Sequence[str], settings: BatchSettings, notify: Notify
) -> list[str]:
    """A distinct name for each column."""
    if settings.header_line is None and not (wanted or is_header(names, wanted, settings)):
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


def _split(lines: Iterable[Line], delimiter: str, spaced: bool = True) -> Iterator[Cells]:
    """The rows that have something in them. `spaced`: a space follows each delimiter."""
    lines = iter(lines)
    again: deque[Line] = deque()  # lines that a stray quote had swallowed
    taken: list[Line] = []

    def one_row() -> Iterator[str]:
        size = 0
        while line := again.popleft() if again else next(lines, None):
            taken.append(line)
            size += len(line.text)
            if size > MAX_ROW_CHARS:
                return
            yield line.text

    while True:
        taken.clear()
        reader = csv.reader(one_row(), delimiter=delimiter, skipinitialspace=spaced, strict=True)
        try:
            values = next(reader, None)
        except csv.Error:
            values = None
        if not taken:
            return
        if values is None:
            again.extendleft(reversed(taken[1:]))
            row = _without_quoting(taken[0], delimiter)
        else:
            row = Cells(*taken[0], values, more=taken[1:])
        if row.filled or row.problem:
            yield row


def _without_quoting(line: Line, delimiter: str) -> Cells:
    """A line that breaks the rules of quoting. Many writers know none: `"Hi" she said` is text."""
    number, text = line
    if len(text) > MAX_ROW_CHARS:
        return Cells(number, text, [], TOO_LONG)
    values = text.removesuffix("\n").split(delimiter)
    if any(value.count('"') % 2 for value in values):
        problem = 'A quote is not closed where its cell ends. Write a quote in a cell as "".'
        return Cells(number, text, [], problem)
    return Cells(number, text, values)


def is_header(names: Sequence[str], wanted: Sequence[str], settings: BatchSettings) -> bool:
    """Whether these name all the `wanted` columns or, if there are none, a usual one."""
    found = [matching(name, names) for name in wanted or settings.usual_columns]
    return all(found) if wanted else any(found)


def find_header(
    readings: dict[str, list[Cells]],
    wanted: Sequence[str],
    settings: BatchSettings,
    likeliest: Callable[[], str],
) -> tuple[str, Cells]:
    """The delimiter and the header, given the first rows as each delimiter splits them."""
    line = settings.header_line
    if line and not all(rows and rows[0].line == line for rows in readings.values()):
        raise UsageError(f"--header-line is {line}, but there is nothing on that line.")
    if not all(readings.values()):
        raise InputError("The table has no rows.")
    named = [
        (delimiter, row)
        for delimiter, rows in readings.items()
        for row in (rows[:1] if line else rows)
        if is_header(row.values, wanted, settings)
    ]
    if line == 0 or not named:
        delimiter = likeliest()
        rows = readings[delimiter]
        return delimiter, rows[0] if line == 0 else _only_column(rows, wanted, settings)
    delimiter, header = min(named, key=lambda found: (found[1].line, -found[1].filled))
    # A title may hold a column's name, and so may a cell: neither must pass for the header.
    rivals = [row for _, row in named if row.line > header.line and header.filled == 1 < row.filled]
    above = (row for row in readings[delimiter] if row.last_line == header.line - 1)
    if rivals := rivals + [row for row in above if row.filled >= header.filled > 1]:
        raise UsageError(
            f"Line {header.line} may name the columns, or line {rivals[0].line} may. "
            "Say which does with --header-line."
        )
    return delimiter, header


def _sniff(top: Sequence[Line], delimiters: str) -> str:
    import clevercsv  # slow to import, and a header that names the columns needs no guess

    sample = "".join(line.text for line in top)[:10_000].replace("\0", "")
    dialect = clevercsv.Detector().detect(sample.encode(errors="replace").decode(), delimiters)
    found = dialect and dialect.delimiter
    return found if found and found in delimiters else delimiters[0]


def _only_column(rows: list[Cells], wanted: Sequence[str], settings: BatchSettings) -> Cells:
    """The header of a table with one column. For any other, an error that lists the columns."""
    certain = bool(settings.header_line)
    width = max(statistics.multimode(len(row.values) for row in rows))
    body = list(itertools.dropwhile(lambda row: len(row.values) != width, rows))
    alike = sum(len(row.values) == width for row in body)
    is_regular = width > 1 and alike > max(1, 0.8 * len(body))  # a few commas in prose don't count
    header = body[0] if is_regular and not certain else rows[0]
    if wanted or header.filled != 1:
        fix = (
            "Check the name"
            if wanted
            else f"Pick one with {settings.column_flag}, or use --template"
        )
        missing = [n for n in wanted or settings.usual_columns if not matching(n, header.values)]
        raise UsageError(
            f"There is no column {listed(missing)}: line {header.line} has "
            f"{listed(header.values or [header.text])}.\n"
            f"{fix}. If those are not the columns, give --header-line, --delimiter or --format."
        )
    below = next((row for row in rows if row.line > header.line), None)
    is_title = below is not None and below.line > header.last_line + 1
    name = "".join(header.values).strip()
    if not certain and (is_title or not _NAME.fullmatch(name)):
        raise UsageError(
            f"Is {name!r:.60} on line {header.line} the column's name? If so, give --header-line "
            f"{header.line}; if the name is on another line, that line; if there is none, 0."
        )
    return header
