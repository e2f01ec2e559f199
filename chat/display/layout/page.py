"""Lays out a growing answer: rows that are final, and a few live ones that may yet change.

Only the unfinished line is held, so the work for a frame does not grow with the answer.
"""

from os import terminal_size

from rich.text import Text

from beamchat.chat.display.layout.markdown import MAX_STYLED_LINE, MarkdownStyler
from beamchat.chat.display.layout.paint import displayed, paint, wrap

# A full row is final at once, since a narrowed window can push live rows out of the eraser's reach.
# Only code, and text that a closing `**` may restyle, wait for a few rows more.
PATIENT_ROWS = 3
DRAFT_STYLE = "dim"


class Page:
    def __init__(self, *, dimmed: bool = False) -> None:
        self.dimmed = dimmed  # for reasoning, in the place of Markdown's styles
        self._styler = MarkdownStyler()
        self._written = ""  # the start of the current line, already given out as final rows
        self._open = ""  # the settled text after that

    def add(self, settled: str, size: terminal_size) -> list[str]:
        """Take more settled text, and return the rows that are now final."""
        *whole_lines, unfinished = (self._open + displayed(settled)).split("\n")
        final = []
        for self._open in whole_lines:
            line = self._styled()
            # The terminal wraps code itself, so that a long line is still one line when copied.
            final += [line] if self._styler.in_code else wrap(line, size.columns)
            self._styler.end_line(self._written + self._open)
            self._written = ""
        self._open = unfinished
        may_change = self._styler.in_code or "*" in unfinished or "`" in unfinished
        open_rows = PATIENT_ROWS if may_change else 1
        if len(wrap(Text(unfinished), size.columns)) > open_rows:
            rows = wrap(self._styled(), size.columns)[:-open_rows]
            length = sum(map(len, rows))
            self._written = (self._written + unfinished[:length])[: MAX_STYLED_LINE + 1]
            self._open = unfinished[length:]
            final += rows
        return [paint(row) for row in final]

    def live(self, draft: str, size: terminal_size) -> list[str]:
        """The rows after the final ones, ending in the dimmed draft: the last that fit."""
        # An exact search may settle nothing for pages. Skipping whole pages keeps the rows steady.
        page = size.columns * size.lines
        skipped = max(len(draft) // page - 1, 0) * page
        first, *others = displayed(draft[skipped:]).split("\n")
        lines = [Text.assemble("" if skipped else self._styled(), (first, DRAFT_STYLE))]
        lines += [Text.assemble((line, DRAFT_STYLE)) for line in others[-size.lines :]]
        rows = [row for line in lines for row in wrap(line, size.columns)]
        return [paint(row) for row in rows[-size.lines :]]

    def _styled(self) -> Text:
        if self.dimmed:
            return Text.assemble((self._open, DRAFT_STYLE))
        return self._styler.style(self._written + self._open).divide([len(self._written)])[-1]


def text_rows(text: str, size: terminal_size, reasoning: str | None = None) -> list[str]:
    """A whole answer, laid out as if it had been streamed."""
    before = Page(dimmed=True).add(reasoning + "\n\n", size) if reasoning else []
    return before + Page().add(text + "\n", size)
