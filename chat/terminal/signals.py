"""Signal handlers that last for one block."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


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
