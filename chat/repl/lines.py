"""Input without an editor: a pipe, a file, or a terminal that can't move its cursor."""

import sys

from beamchat.chat.errors import InputError
from beamchat.chat.repl.syntax import is_unfinished
from beamchat.chat.textfiles import decode_text

MAX_LINE_BYTES = 16 << 20
PROMPT, MORE_PROMPT = ">>> ", "... "


def read_piped() -> str:
    """The next line of stdin, or EOFError."""
    line = sys.stdin.buffer.readline(MAX_LINE_BYTES + 1)
    if not line:
        raise EOFError
    if len(line) > MAX_LINE_BYTES:
        raise InputError(f"A line of stdin is over {MAX_LINE_BYTES >> 20} MB. Each line is a turn.")
    return decode_text(line, "A line of stdin").removesuffix("\n")


def read_prompted() -> str:
    """The next line that the user types, or several between triple quotes."""
    print(PROMPT, end="", file=sys.stderr, flush=True)
    text = read_piped()
    while is_unfinished(text):
        print(MORE_PROMPT, end="", file=sys.stderr, flush=True)
        text += "\n" + read_piped()
    return text
