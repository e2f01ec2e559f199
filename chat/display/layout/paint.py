"""Styled text to rows of escape codes."""

from rich.cells import get_character_cell_size
from rich.color import ColorSystem
from rich.console import Console
from rich.text import Text

from beamchat.chat.display.messages import printable
from beamchat.chat.display.terminal import wants_color

_STYLES = Console(color_system=None)  # only looks styles up; nothing is printed through it


def displayed(text: str) -> str:
    """`text` with no character whose effect or width depends on the terminal."""
    return printable(text).replace("\t", "    ")


def paint(text: Text) -> str:
    """The text with its styles, in the sixteen colours that the user's theme defines."""
    color = wants_color()
    return "".join(
        (style if color else style.without_color).render(piece, color_system=ColorSystem.STANDARD)
        if style
        else piece
        for piece, style, _ in text.render(_STYLES)
    )


def wrap(line: Text, width: int) -> list[Text]:
    """Break a line into rows, after a space where there is one. The rows join to the line.

    More text at the end of the line changes only its last row.
    """
    plain, breaks, start = line.plain, [], 0
    while (end := _row_end(plain, start, width)) < len(plain):
        space = plain.rfind(" ", start, end)
        start = space + 1 if plain[start : max(space, start)].strip() else end
        breaks.append(start)
    return list(line.divide(breaks))


def _row_end(text: str, start: int, width: int) -> int:
    """Where the longest row from `start` ends. It has a character even if that is too wide."""
    if text[start : start + width + 1].isascii():
        return start + width
    for end in range(start, len(text)):
        width -= get_character_cell_size(text[end])
        if width < 0:
            return max(end, start + 1)
    return len(text)
