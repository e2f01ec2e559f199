"""Splits lines into cells. A stray quote spoils its own line, never the rows below."""

import csv
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from beamchat.chat.batch.records import TOO_LONG
from beamchat.chat.batch.source import MAX_ROW_CHARS, Line

csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_ROW_CHARS))


@dataclass(frozen=True)
class Cells:
    line: int
    last_line: int
    text: str  # the first line, as written
    values: list[str]
    problem: str | None = None

    @property
    def filled(self) -> int:
        return sum(bool(value.strip()) for value in self.values)


def split_cells(lines: Iterable[Line], delimiter: str, *, spaced: bool = False) -> Iterator[Cells]:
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
            row = Cells(taken[0].number, taken[-1].number, taken[0].text, values)
        if row.filled or row.problem:
            yield row


def _without_quoting(line: Line, delimiter: str) -> Cells:
    """A line that breaks the rules of quoting. Many writers know none: `"Hi" she said` is text."""
    number, text = line
    if len(text) > MAX_ROW_CHARS:
        return Cells(number, number, text, [], TOO_LONG)
    values = text.removesuffix("\n").split(delimiter)
    if any(value.count('"') % 2 for value in values):
        problem = 'A quote is not closed where its cell ends. Write a quote in a cell as "".'
        return Cells(number, number, text, [], problem)
    return Cells(number, number, text, values)
