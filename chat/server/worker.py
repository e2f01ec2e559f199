"""The thread that steps the scheduler, so that a pass never holds the event loop up."""

import asyncio
import threading
import traceback
from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from queue import SimpleQueue

from beamchat.chat.display.messages import error as log_error
from beamchat.chat.engine.job import Job
from beamchat.chat.engine.scheduler import Scheduler
from beamchat.chat.errors import BeamchatError, OutOfMemoryError
from beamchat.chat.openai.errors import ApiError, failure
from beamchat.chat.results import Progress, Result

# A call's events, each with the place of its job among the call's.
Mailbox = asyncio.Queue[tuple[int, Progress | Result | ApiError]]


class Worker:
    """Its state is its own thread's. The event loop only sends it orders."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._orders: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._waiting: dict[Mailbox, deque[tuple[int, Job]]] = {}  # oldest first
        self._running: dict[Hashable, tuple[Mailbox, int]] = {}
        self._stopped = False

    @contextmanager
    def working(self) -> Iterator[None]:
        thread = threading.Thread(target=self._work, args=[asyncio.get_running_loop()], daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._orders.put(self._stop)
            thread.join()

    @contextmanager
    def answering(self, jobs: Sequence[Job]) -> Iterator[Mailbox]:
        """Leaving it cancels whichever of the jobs have not ended."""
        mailbox = Mailbox()
        self._orders.put(partial(self._add, mailbox, jobs))
        try:
            yield mailbox
        finally:
            self._orders.put(partial(self._cancel, mailbox))

    def _work(self, loop: asyncio.AbstractEventLoop) -> None:
        while not self._stopped:
            if not self._orders.empty() or (self._scheduler.idle and not self._waiting):
                self._orders.get()()
            else:
                self._admit()
                self._step(loop)

    def _add(self, mailbox: Mailbox, jobs: Sequence[Job]) -> None:
        self._waiting[mailbox] = deque(enumerate(jobs))

    def _cancel(self, mailbox: Mailbox) -> None:
        self._waiting.pop(mailbox, None)
        for id in [id for id, (its, _) in self._running.items() if its is mailbox]:
            self._scheduler.cancel(id)
            del self._running[id]

    def _stop(self) -> None:
        self._stopped = True

    def _admit(self) -> None:
        """The call with the fewest jobs running goes first, so many prompts hold no other up."""
        while self._waiting and self._scheduler.has_room(self._running):
            running = Counter(mailbox for mailbox, _ in self._running.values())
            mailbox = min(self._waiting, key=running.__getitem__)
            place, job = self._waiting[mailbox].popleft()
            if not self._waiting[mailbox]:
                del self._waiting[mailbox]
            self._running[job.id] = mailbox, place
            self._scheduler.enqueue(job)

    def _step(self, loop: asyncio.AbstractEventLoop) -> None:
        events: Sequence[tuple[Hashable, Progress | Result | BaseException]]
        try:
            events = self._scheduler.step()
        except BaseException as error:  # such as a panic in Rust, which would come again
            events = [(id, error) for id in self._running]
            for id in self._running:
                self._scheduler.cancel(id)
        for id, event in events:
            if id not in self._running:
                continue
            mailbox, place = self._running[id]
            if not isinstance(event, Progress):
                del self._running[id]
            elif not (event.settled or event.reasoning):
                continue
            told = as_api_error(event) if isinstance(event, BaseException) else event
            loop.call_soon_threadsafe(mailbox.put_nowait, (place, told))


def as_api_error(error: BaseException) -> ApiError:
    """What the client is told. A bug is logged too, but not its message: it may quote a prompt."""
    trace, error.__traceback__ = error.__traceback__, None  # its frames hold caches
    if isinstance(error, BeamchatError | MemoryError):
        return failure(error if isinstance(error, BeamchatError) else OutOfMemoryError("main"))
    log_error(f"{type(error).__name__} in\n{''.join(traceback.format_tb(trace))}".rstrip())
    return ApiError(500, "The server failed on this request. Its log says where.")
