"""Pairs every row with its outcome, in order, holding only a few rows at a time."""

import itertools
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing

from beamchat.chat.batch.layouts import Outcome
from beamchat.chat.batch.rows import Row
from beamchat.chat.engine.request import Request
from beamchat.chat.errors import BeamchatError

MAX_WAITING_BAD_ROWS = 256

# The engine, or a cluster of them: it reads ahead as it likes, and answers in order.
Answerer = Callable[[Iterable[Request]], Generator[Outcome, None, None]]


def answer_rows(
    rows: Iterator[Row], answerer: Answerer
) -> Generator[tuple[Row, Outcome], None, None]:
    for row in rows:
        if isinstance(row.request, BeamchatError):
            yield row, row.request
        else:
            yield from _answer_stretch(itertools.chain([row], rows), answerer)


def _answer_stretch(rows: Iterator[Row], answerer: Answerer) -> Iterator[tuple[Row, Outcome]]:
    """Answer rows until too many bad ones are waiting for the good ones before them.

    The answerer never sees a bad row, so it would read through a million of them in search of
    its next request. Ending its requests makes it finish those that it has.
    """
    waiting: deque[Row] = deque()
    bad = 0

    def requests() -> Iterator[Request]:
        nonlocal bad
        for row in rows:
            waiting.append(row)
            if isinstance(row.request, Request):
                yield row.request
            elif (bad := bad + 1) >= MAX_WAITING_BAD_ROWS:
                return

    def bad_rows_in_front() -> Iterator[tuple[Row, Outcome]]:
        nonlocal bad
        while waiting and isinstance(error := waiting[0].request, BeamchatError):
            bad -= 1
            yield waiting.popleft(), error

    with closing(answerer(requests())) as outcomes:
        for outcome in outcomes:
            yield from bad_rows_in_front()
            yield waiting.popleft(), outcome
    yield from bad_rows_in_front()
