"""The user's terminal: what it can do, how large it is, and the signals that it sends."""

import errno
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, TextIO

if TYPE_CHECKING:
    from rich.console import Console


def is_screen(stream: TextIO) -> bool:
    """Whether `stream` is a terminal that can show styles and move its cursor."""
    return stream.isatty() and os.environ.get("TERM") not in ("dumb", "unknown")


def any_screen() -> TextIO | None:
    return next(filter(is_screen, (sys.stdout, sys.stderr)), None)


def wants_color() -> bool:
    return not os.environ.get("NO_COLOR")


def window_size(stream: TextIO) -> os.terminal_size:
    try:
        columns, lines = os.get_terminal_size(stream.fileno())
    except (OSError, ValueError):
        columns = lines = 0
    return os.terminal_size((columns or 80, lines or 24))


def stderr_console(highlight: bool = True) -> "Console":
    """On Windows, Rich would judge by standard output, and move that one's cursor."""
    from rich.console import Console  # slow to import, and this module is the first

    return Console(stderr=True, highlight=highlight, legacy_windows=False)


def is_closed_pipe(error: OSError) -> bool:
    """Windows' C library says EINVAL. So does Python for many a system error, with a `winerror`."""
    if os.name == "nt" and error.errno == errno.EINVAL:
        return not (error.filename or getattr(error, "winerror", None))
    return isinstance(error, BrokenPipeError)


def discard(stream: TextIO) -> None:
    """Give up on a stream that can't be written, or Python would fail again on the way out."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


@contextmanager
def handling(number: int, handler: Callable[[int], object] | None) -> Iterator[None]:
    """Within the block, `handler` takes the signal; None is the system's default action."""
    if threading.current_thread() is not threading.main_thread():
        yield  # signals never reach the other threads
        return
    before = signal.signal(
        number, (lambda number, _: handler(number)) if handler else signal.SIG_DFL
    )
    try:
        yield
    finally:
        signal.signal(number, before)


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold Ctrl-C back until the block is over."""
    pressed: list[int] = []
    with handling(signal.SIGINT, pressed.append):
        yield
    if pressed:
        signal.raise_signal(signal.SIGINT)
