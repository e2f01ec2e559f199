"""What the user's terminal can do, and how large it is."""

import os
from typing import TextIO


def is_screen(stream: TextIO) -> bool:
    """Whether `stream` is a terminal that can show styles and move its cursor."""
    return stream.isatty() and os.environ.get("TERM") not in ("dumb", "unknown")


def wants_color() -> bool:
    return not os.environ.get("NO_COLOR")


def window_size(stream: TextIO) -> os.terminal_size:
    try:
        columns, lines = os.get_terminal_size(stream.fileno())
    except (OSError, ValueError):
        columns = lines = 0
    return os.terminal_size((columns or 80, lines or 24))
