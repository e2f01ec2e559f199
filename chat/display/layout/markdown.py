"""Styles Markdown a line at a time. It only ever adds styles: every character stays as written.

A real Markdown renderer would swallow `42.`, `List<String>`, `__init__` and single line breaks.
"""

import re
from typing import TYPE_CHECKING

from rich.text import Text

if TYPE_CHECKING:
    from beamchat.chat.display.layout.highlight import Highlighter

MAX_STYLED_LINE = 2000  # characters; a longer line stays plain, so that a redraw stays cheap

_FENCE = re.compile(r"\s*(?P<fence>`{3,}|~{3,})\s*(?P<language>[^`\s]*)[^`]*")
_FENCE_STYLE = "blue"
_MARKUP = {  # where two begin at the same character, the earlier one wins
    "bold magenta": r"^#{1,6} .*",
    "italic green": r"^ *> .*",
    "yellow": r"^ *(?:[-*+]|\d{1,9}[.)])(?= )",
    "cyan": r"``.+?``|`[^`]+`",
    "bold": r"(?<![\w*])\*\*(?=\S).+?(?<=\S)\*\*",
    "italic": r"(?<![\w*])\*(?=[^\s*])[^*]+(?<=\S)\*(?![\w*])",
    "underline": r"https?://[^\s<>)]*[^\s<>).,;:!?]",
}
_ANY_MARKUP = re.compile("|".join(f"({pattern})" for pattern in _MARKUP.values()))
_MARKUP_STYLES = dict(enumerate(_MARKUP, start=1))


class MarkdownStyler:
    def __init__(self) -> None:
        self._fence = ""  # what opened the code block that we are in
        self._code: Highlighter | None = None

    @property
    def in_code(self) -> bool:
        return self._code is not None

    def style(self, line: str) -> Text:
        """Style the current line, whole or not yet."""
        text = Text(line)
        if len(line) > MAX_STYLED_LINE:
            return text
        if _fence_in(line, self._fence):
            text.stylize(_FENCE_STYLE)
        elif self._code:
            self._code.highlight(text)
        else:
            for found in _ANY_MARKUP.finditer(line):
                text.stylize(_MARKUP_STYLES[found.lastindex or 0], *found.span())
        return text

    def end_line(self, line: str) -> None:
        """Move on to the line after this one."""
        if len(line) > MAX_STYLED_LINE:
            return
        fence = _fence_in(line, self._fence)
        if fence and self._code:
            self._fence, self._code = "", None
        elif fence:
            # Here, because Pygments is slow to import.
            from beamchat.chat.display.layout.highlight import Highlighter

            self._fence, self._code = fence["fence"], Highlighter(fence["language"])
        elif self._code:
            self._code.end_line(line)


def code_blocks(text: str) -> list[str]:
    """What stands between fences, less their indent. The last block may have been cut off."""
    blocks: list[list[str]] = []
    opened, indent = "", 0
    for line in text.split("\n"):
        if fence := _fence_in(line, opened):
            opened, indent = "" if opened else fence["fence"], fence.start("fence")
            blocks += [[]] if opened else []
        elif opened:
            blocks[-1].append(line[:indent].lstrip() + line[indent:])
    return ["\n".join(lines) for lines in blocks]


def _fence_in(line: str, opened: str) -> re.Match[str] | None:
    """The fence on this line, if it opens a code block or closes the one that `opened` began."""
    found = _FENCE.fullmatch(line)
    if found and opened:
        return found if found["fence"].startswith(opened) and not found["language"] else None
    return found
