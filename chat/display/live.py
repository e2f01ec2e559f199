"""The foot of the screen, redrawn at will, below rows that are written once and scroll away.

Rich's own Live climbs back over as many rows as it last drew, which is wrong once a resize has
rewrapped them. Here the cursor waits at the top of the live rows instead, so "erase from here
down" is right whatever became of them.
"""

import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, Self, TextIO

from beamchat.chat.display.terminal import handling, window_size

_HIDE_CURSOR, _SHOW_CURSOR = "\x1b[?25l", "\x1b[?25h"
_WRAP_OFF, _WRAP_ON = "\x1b[?7l", "\x1b[?7h"
_BEGIN_FRAME, _END_FRAME = "\x1b[?2026h", "\x1b[?2026l"
# From the second column: tmux takes an erase from the top left corner for `clear`, and would
# copy the screen to its scrollback.
_ERASE_DOWN = "\r\x1b[K\x1b[C\x1b[J\r"


class LiveArea:
    """Within `with`, owns the terminal from the cursor's row down."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._drawn: Sequence[str] = ()
        self._terminal = ExitStack()
        self._handlers = ExitStack()

    def __enter__(self) -> Self:
        for name in ("SIGTERM", "SIGTSTP"):
            if getattr(signal, name, None) and not signal.getsignal(getattr(signal, name)):
                self._handlers.enter_context(handling(getattr(signal, name), self._step_aside))
        self._take_terminal()
        return self

    def __exit__(self, *failure: Any) -> None:
        with self._handlers:
            self._terminal.__exit__(*failure)

    @property
    def size(self) -> os.terminal_size:
        """The room for live rows. One row is kept free, so that they never scroll."""
        columns, lines = window_size(self._stream)
        return os.terminal_size((columns, max(lines - 1, 1)))

    def draw(self, final: Sequence[str], live: Sequence[str]) -> None:
        """Add the `final` rows for good, and replace the live rows with the last of `live`."""
        live = live[-self.size.lines :]
        if not final and live == self._drawn:
            return
        self._drawn = live
        frame = _ERASE_DOWN + "".join(row + "\r\n" for row in final)
        if live:
            # Unwrapped, a row takes one line even if the terminal finds its emoji wider than we do.
            climb = f"\x1b[{len(live) - 1}A" if len(live) > 1 else ""
            frame += _WRAP_OFF + "\r\n".join(live) + _WRAP_ON + "\r" + climb
        self._write(_BEGIN_FRAME + frame + _END_FRAME)

    def _take_terminal(self) -> None:
        self._terminal.enter_context(echo_off(self._stream))
        self._terminal.callback(self._write, _ERASE_DOWN + _SHOW_CURSOR)
        self._write(_HIDE_CURSOR)
        self._drawn = ()

    def _step_aside(self, number: int) -> None:
        """Give the shell a clean terminal before being killed or suspended."""
        self._terminal.close()
        with handling(number, None):
            signal.raise_signal(number)
        self._take_terminal()

    def _write(self, text: str) -> None:
        encoding = self._stream.encoding
        self._stream.write(text.encode(encoding, "replace").decode(encoding))
        self._stream.flush()


@contextmanager
def echo_off(stream: TextIO) -> Iterator[None]:
    """Keep keys that are typed ahead from moving the cursor. They stay queued for the next read."""
    # A background job that set the terminal's mode would be stopped.
    if sys.platform == "win32" or not _is_in_foreground(stream):
        yield
        return
    import termios

    before, quiet = termios.tcgetattr(stream), termios.tcgetattr(stream)
    # Without NOFLSH, Ctrl-C would also throw away the part of a frame that is still on its way.
    quiet[3] = quiet[3] & ~termios.ECHO | termios.NOFLSH
    termios.tcsetattr(stream, termios.TCSANOW, quiet)
    try:
        yield
    except KeyboardInterrupt:
        termios.tcflush(stream, termios.TCIFLUSH)  # but it does still cancel what was typed ahead
        raise
    finally:
        with suppress(termios.error):  # the window was closed
            termios.tcsetattr(stream, termios.TCSANOW, before)


def _is_in_foreground(stream: TextIO) -> bool:
    try:
        return os.tcgetpgrp(stream.fileno()) == os.getpgrp()
    except OSError:
        return False
