"""What a command does with each row. `batch` answers it; `label` and `extract` fill columns."""

import itertools
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any, TypeVar

from beamchat.chat.engine.request import Request
from beamchat.chat.errors import BeamchatError
from beamchat.chat.results import Result

MAX_SKIPPED_AHEAD = 256

T = TypeVar("T")
Values = Mapping[str, Any]  # by column; None for an empty one
Outcome = Result | Values | BeamchatError
# The engine, a cluster of them, or a verb on top: it reads ahead as it likes, and answers in order.
Answerer = Callable[[Iterable[Request]], Generator[Outcome, None, None]]


class Verb:
    """Plain `batch`. Another verb overrides what it does differently."""

    columns: Sequence[str] = ()  # that its Values have; none if it gives Results
    key: str | None = None  # in JSON, the object that holds them; else they stand beside `id`
    cites = False  # its answers have sources
    gold: str | None = None  # the input has right answers under this name, so is read again

    def identity(self) -> dict[str, Any]:
        """What its answers depend on, beyond the model and the search, by the flag that sets it."""
        return {}

    def resume(self, earlier: Mapping[str, Any]) -> None:
        """Adapt to an output that was begun with this `identity`, before the two are compared."""

    def check(self, columns: Sequence[str]) -> None:
        """Refuse an input with these columns, if it lacks the gold."""

    def preview(self, request: Request) -> Request:
        """What the model would be asked for this row."""
        return request

    def answerer(self, load: Callable[[], Answerer]) -> Answerer:
        model = load()
        return lambda requests: with_errors(requests, self.preview, model)

    def review(self, fields: Mapping[str, Any], values: Values | None) -> None:
        """See a row's `columns`, whichever run wrote them. A failed row has no `values`."""

    def finish(self) -> None:
        """Tell the user what the rows that were reviewed show."""


def in_order(
    items: Iterable[tuple[T, Request | None]], answerer: Answerer
) -> Generator[tuple[T, Outcome | None], None, None]:
    """Each item with its request's outcome, if it has a request. Only a few are held at a time."""
    unread = iter(items)
    waiting: deque[tuple[T, Request | None]] = deque()

    def requests(first: tuple[T, Request | None]) -> Iterator[Request]:
        skipped = 0
        for item, request in itertools.chain([first], unread):
            waiting.append((item, request))
            skipped = 0 if request else skipped + 1
            if request:
                yield request
            elif skipped in (len(waiting), MAX_SKIPPED_AHEAD):
                return  # or the answerer would read a million of them in search of a request

    for first in unread:
        with closing(answerer(requests(first))) as outcomes:
            for outcome in itertools.chain(outcomes, [None]):
                while waiting and waiting[0][1] is None:
                    yield waiting.popleft()[0], None
                if outcome is not None:
                    yield waiting.popleft()[0], outcome


def with_errors(
    items: Iterable[T], request: Callable[[T], Request], answerer: Answerer
) -> Generator[Any, None, None]:
    """Each item's outcome, be that an error in making its request or in answering it."""

    def attempt(item: T) -> tuple[BeamchatError | None, Request | None]:
        try:
            return None, request(item)
        except BeamchatError as error:
            return error, None

    with closing(in_order(map(attempt, items), answerer)) as outcomes:
        for error, outcome in outcomes:
            yield error or outcome
