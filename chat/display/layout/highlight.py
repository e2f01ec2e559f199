"""Highlights a code block a line at a time."""

from collections.abc import Iterator

from pygments.lexer import Lexer
from pygments.lexers import TextLexer, get_lexer_by_name
from pygments.token import Comment, Keyword, Name, Number, Operator, String, _TokenType
from pygments.util import ClassNotFound
from rich.text import Text

MAX_CARRIED = 2000  # characters of an open string or comment that are read again for each line

_STYLES = {  # colours that read on light and dark backgrounds; dim is kept for the draft
    Comment.Preproc: "cyan",
    Comment: "italic cyan",
    Keyword.Type: "cyan",
    Keyword: "magenta",
    Operator.Word: "magenta",
    String: "green",
    Number: "yellow",
    Name.Function: "blue",
    Name.Class: "blue",
    Name.Tag: "blue",
    Name.Decorator: "cyan",
    Name.Builtin: "cyan",
}
_MULTILINE = {String, Comment.Multiline}


class Highlighter:
    def __init__(self, language: str) -> None:
        try:
            self._lexer: Lexer = get_lexer_by_name(language) if language else TextLexer()
        except ClassNotFound:
            self._lexer = TextLexer()
        # A lexer can't be resumed, so the lines of a string or comment that is still open are kept.
        self._carried = ""

    def highlight(self, line: Text) -> None:
        for start, end, kind in self._tokens(line.plain):
            if styles := [_STYLES[wider] for wider in kind.split() if wider in _STYLES]:
                line.stylize(styles[-1], max(start, 0), end)

    def end_line(self, line: str) -> None:
        is_open = any(
            end > len(line) and not _MULTILINE.isdisjoint(kind.split())
            for _, end, kind in self._tokens(line)
        )
        carried = self._carried + line + "\n"
        self._carried = carried if is_open and len(carried) <= MAX_CARRIED else ""

    def _tokens(self, line: str) -> Iterator[tuple[int, int, _TokenType]]:
        """Where each token that reaches into `line` starts and ends, and its kind."""
        for index, kind, value in self._lexer.get_tokens_unprocessed(self._carried + line + "\n"):
            start = index - len(self._carried)
            if start + len(value) > 0:
                yield start, start + len(value), kind
