"""Work on another thread. An executor would refuse it once a program's main thread has returned."""

from collections.abc import Callable
from concurrent.futures import Future, wait
from threading import Thread
from typing import TypeVar

_T = TypeVar("_T")


def in_thread(work: Callable[[], _T], *, daemon: bool = True) -> Future[_T]:
    outcome = Future[_T]()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:  # a panic in Rust is no Exception
            outcome.set_exception(error)

    Thread(target=run, daemon=daemon).start()
    return outcome


def wait_for(outcome: Future[_T]) -> None:
    """A moment at a time, since on Windows an endless wait is deaf to Ctrl-C."""
    while not outcome.done():
        wait([outcome], 0.1)
