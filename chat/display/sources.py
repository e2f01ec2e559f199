"""Where an answer came from, and the progress of indexing, on stderr."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from beamchat.chat.display.live import LiveArea
from beamchat.chat.display.messages import excerpt, notice, one_line, size_in_bytes
from beamchat.chat.display.terminal import is_screen, uninterrupted
from beamchat.chat.passages.citing import support
from beamchat.chat.results import Answer, Source

SHOWN_SOURCES = 2
SENTENCE_CHARS = 400
WORTH_TELLING = 100_000  # bytes to index
FRAME_SECONDS = 0.1


def place_of(source: Source) -> str:
    name = one_line(source.file)
    if source.page:
        return f"{name}, page {source.page}"
    return f"{name}:{source.line}" if source.line else name


def citations(source: Source, answer: str) -> list[str]:
    """A line for each sentence that supports the answer."""
    return [f"{place_of(each)}: {' '.join(each.text.split())}" for each in support(source, answer)]


def show_sources(answer: Answer) -> None:
    for source in (answer.sources or [])[:SHOWN_SOURCES]:
        for line in citations(source, answer.text):
            notice(excerpt(line, SENTENCE_CHARS))


def bar(doing: str, share: float, columns: int) -> str:
    width = min(columns - len(doing) - 8, 30)
    return f"{doing} {share:4.0%} " + ("━" * int(share * width)).ljust(width, "·")


@contextmanager
def indexing(total: int) -> Iterator[Callable[[int], None]]:
    """A bar on a screen, and else a notice."""
    doing, due = f"Indexing {size_in_bytes(total)}", 0.0
    with ExitStack() as stack:
        area = None
        if total >= WORTH_TELLING and is_screen(sys.stderr):
            area = stack.enter_context(LiveArea(sys.stderr))
        elif total >= WORTH_TELLING:
            notice(f"{doing}.")

        def show(done: int) -> None:
            nonlocal due
            if area and time.monotonic() >= due:
                due = time.monotonic() + FRAME_SECONDS
                with uninterrupted():
                    area.draw([], [bar(doing, done / total, area.size.columns)])

        show(0)
        yield show
