"""Input without an editor: a pipe, a file, or a terminal that can't move its cursor."""

import sys
from collections.abc import Callable

from beamchat.chat.display.messages import notice
from beamchat.chat.errors import InputError
from beamchat.chat.repl.syntax import is_unfinished
from beamchat.chat.textfiles import UNDECODED, decode, decode_text

MAX_LINE_CHARS = 16 << 20
PROMPT, MORE_PROMPT = ">>> ", "... "


def line_reader(encoding: str | None) -> Callable[[], str]:
    """A function that gives the next line of stdin, or raises EOFError."""
    lines = decode(sys.stdin.buffer, "stdin", encoding, notice, line_chars=MAX_LINE_CHARS)

    def read() -> str:
        try:
            line = next(lines)
        except StopIteration:
            raise EOFError from None
        except OSError as error:
            raise InputError(f"Can't read stdin: {error.strerror}.") from error
        if len(line) >= MAX_LINE_CHARS:
            limit = MAX_LINE_CHARS >> 20
            raise InputError(f"A line of stdin is over {limit} MB. Each line is a turn.")
        if "\0" in line or UNDECODED.search(line):
            raise InputError("A line of stdin is not text. If it is, give its --encoding.")
        return line.removesuffix("\n")

    return read


def read_prompted(encoding: str | None) -> str:
    """The next line that the user types, or several between triple quotes."""
    text = _ask(PROMPT, encoding)
    while is_unfinished(text):
        text += "\n" + _ask(MORE_PROMPT, encoding)
    return text


def _ask(prompt: str, encoding: str | None) -> str:
    """Ctrl-C or Ctrl-D would end a `line_reader` for good, so each line is decoded alone."""
    print(prompt, end="", file=sys.stderr, flush=True)
    if not (line := sys.stdin.buffer.readline()):
        raise EOFError
    return decode_text(line, "the line", encoding, notice).removesuffix("\n")
