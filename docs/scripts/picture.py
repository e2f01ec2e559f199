"""Makes docs/images/chat.svg, the README's picture, by holding a real chat in a pseudo-terminal.

Run `python docs/scripts/picture.py` with the development extra installed. Any arguments go to
`beamchat chat`. The picture is made with `-m granite:int4`, once its weights are converted.
"""

import io
import re
import sys
from itertools import groupby
from pathlib import Path

from rich.console import Console
from rich.style import Style
from rich.terminal_theme import MONOKAI
from rich.text import Text

DOCS = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(DOCS.parent / "tests"))

from support.screen import Program  # noqa: E402

COLUMNS = 92
LINES = [
    "Who wrote Pride and Prejudice?",
    "/beams",
    "/set vote",
    "A baker makes 12 trays of 8 rolls, and sells 70. How many rolls are left?",
]
RICH_COLORS = {"default": None, "brown": "yellow", "brightblack": "bright_black"}


def style_of(cell) -> Style:
    return Style(color=RICH_COLORS.get(cell.fg, cell.fg), bold=cell.bold, dim=cell.blink)


def screen_text(screen) -> Text:
    text = Text()
    for row, cells in zip(screen.text.split("\n"), screen.cells, strict=False):
        for style, run in groupby(cells[: len(row)], style_of):
            text.append("".join(cell.data for cell in run), style)
        text.append("\n")
    text.rstrip()
    return text


def main() -> None:
    with Program("chat", "--no-save", *sys.argv[1:], columns=COLUMNS, lines=60) as chat:
        chat.wait_for_prompt()
        for line in LINES:
            chat.enter(line)
    print(chat.screen.text)
    console = Console(file=io.StringIO(), record=True, width=COLUMNS)
    console.print(screen_text(chat.screen), soft_wrap=True)
    svg = console.export_svg(title="beamchat", theme=MONOKAI, unique_id="chat")
    svg = re.sub(r"\s*@font-face \{.*?\}", "", svg, flags=re.DOTALL)  # it would fetch a web font
    (DOCS / "images" / "chat.svg").write_text(svg, encoding="utf-8")


if __name__ == "__main__":
    main()
