"""Rows from CSV and TSV, as spreadsheets and people save them."""

import csv
import itertools
import re
import statistics
from collections import deque
from collections.abc import Iterable, Iterator, Sequence

from beamchat.chat.batch.read.table import SAMPLE_LINES, Cells, find_header, name_columns
from beamchat.chat.batch.records import MAX_ROW_CHARS, TOO_LONG, Line, Record
from beamchat.chat.batch.settings import BatchSettings
from beamchat.chat.errors import Notify

DELIMITERS = ",;\t|"
EXCEL_HINT = re.compile(r'"?sep=([^"\n])"?\s*', re.IGNORECASE)

csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_ROW_CHARS))


def read_csv_rows(
    lines: Iterator[Line], settings: BatchSettings, notify: Notify
) -> Iterator[Record]:
    if first := settings.header_line:
        lines = itertools.dropwhile(lambda line: line.number < first, lines)
    top = list(itertools.islice(lines, SAMPLE_LINES))
    delimiters = settings.delimiter or DELIMITERS
    if top and (hint := EXCEL_HINT.fullmatch(top[0].text)):
        delimiters, top = settings.delimiter or hint[1], top[1:]
    readings = {delimiter: list(_split(top, delimiter)) for delimiter in delimiters}
    delimiter, header = find_header(readings, settings, notify, lambda: _sniff(top, delimiters))

    spaced = 0 < header.text.count(delimiter) == header.text.count(delimiter + " ")
    top = [line for line in top if line.number >= header.line]
    sample = list(_split(top, delimiter, spaced))
    rows = _split(itertools.chain(top, lines), delimiter, spaced)
    names = [""] * len(header.values) if settings.header_line == 0 else next(rows).values
    columns = name_columns(names, header.line, settings, notify)

    # A spare empty cell betrays an unquoted delimiter, unless the writer ends each row with one.
    width = max(len(columns), statistics.median_low([len(row.values) for row in sample[1:]] or [0]))
    for row in rows:
        if _holds_rows(row, len(columns), delimiter, spaced):
            notify(
                f"Lines {row.line} to {row.more[-1].number} are read as one row, since quotes "
                'join them, but each looks like a row. If the quotes are text, write them "" in a '
                "quoted cell."
            )
        if not row.problem and len(row.values) < len(columns):
            notify("Some rows have fewer cells than the header. Their last cells count as empty.")
        yield _record(row, columns, width, delimiter)


def _holds_rows(row: Cells, width: int, delimiter: str, spaced: bool) -> bool:
    """Whether each of its lines is a whole row, as when one stray quote closes another."""
    if not row.more or width == 1:
        return False
    # In prose a space follows a comma, so the lines of a letter don't pass for rows.
    separator = re.escape(delimiter) + ("" if spaced or delimiter == "\t" else "(?! )")
    lines = filter(str.strip, [row.text, *(line.text for line in row.more)])
    return all(len(re.split(separator, line)) == width for line in lines)


def _record(row: Cells, columns: list[str], width: int, delimiter: str) -> Record:
    if row.problem:
        return Record.unreadable(row.line, row.text, row.problem)
    values = row.values
    has_spare = len(values) > width and not row.text.startswith('"')
    if len(columns) == 1 and (row.filled > 1 or has_spare):
        # With one column, a comma separates nothing.
        whole = "".join([row.text, *(line.text for line in row.more)]).removesuffix("\n")
        former = {columns[0]: [row.text.removesuffix("\n")]} if row.more else {}
        return Record(row.line, {columns[0]: whole}, former=former)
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


def _sniff(top: Sequence[Line], delimiters: str) -> str:
    import clevercsv  # slow to import, and a header that names the columns needs no guess

    sample = "".join(line.text for line in top)[:10_000].replace("\0", "")
    dialect = clevercsv.Detector().detect(sample.encode(errors="replace").decode(), delimiters)
    found = dialect and dialect.delimiter
    return found if found and found in delimiters else delimiters[0]
