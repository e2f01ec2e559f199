"""The thread that runs the models, so that a pass never holds the event loop up.

Calls share its time equally, whatever each asks for: the one that has had least goes next. It reads
some of its prompts or, if they are read, takes a step, in a pass that it shares with the calls that
are not far ahead of it.
"""

import asyncio
import threading
import traceback
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from queue import SimpleQueue
from time import perf_counter

from beamchat.chat.display.messages import error as log_error
from beamchat.chat.engine.job import Job
from beamchat.chat.engine.scheduler import ROWS_AT_ONCE, Scheduler
from beamchat.chat.errors import BeamchatError, OutOfMemoryError
from beamchat.chat.openai.errors import ApiError, failure
from beamchat.chat.results import Progress, Result
from beamchat.models.transformer import PREFILL_CHUNK

# A call's events, each with the place of its job among the call's.
Mailbox = asyncio.Queue[tuple[int, Progress | Result | ApiError]]

_TURN_SECONDS = 0.1  # about how long a call reads at a time, and how far it may get ahead
_LEAST_READ = 48  # tokens; fewer would not repay a pass over the weights
_CHEAP_ROWS = 8  # a pass of this many costs little more than a pass of one


@dataclass(eq=False)
class Share:
    """A call's jobs, and the time that they have had."""

    scheduler: Scheduler
    waiting: deque[tuple[int, Job]]
    ended: Callable[[], None]
    running: dict[Job, int] = field(default_factory=dict)  # each with its place
    seconds: float = 0.0  # counted from where the others were when it began
    chunk: int = _LEAST_READ


class Worker:
    """Its state is its own thread's. The event loop only sends it orders."""

    def __init__(self) -> None:
        self._orders: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._shares: dict[Mailbox, Share] = {}  # oldest first
        self._stopped = False

    @contextmanager
    def working(self) -> Iterator[None]:
        self._on_loop = asyncio.get_running_loop().call_soon_threadsafe
        thread = threading.Thread(target=self._work, daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._orders.put(self._stop)
            thread.join()

    @contextmanager
    def answering(
        self, scheduler: Scheduler, jobs: Sequence[Job], ended: Callable[[], None]
    ) -> Iterator[Mailbox]:
        """Leaving it cancels the jobs that have not ended. Once all have, `ended` is called."""
        mailbox = Mailbox()
        share = Share(scheduler, deque(enumerate(jobs)), ended)
        self._orders.put(partial(self._add, mailbox, share))
        del scheduler, share  # a client that is slow to read its reply must not keep a model alive
        try:
            yield mailbox
        finally:
            self._orders.put(partial(self._remove, mailbox))

    def _work(self) -> None:
        while not self._stopped:
            if self._orders.empty() and self._shares:
                self._take_turn()
            else:
                self._orders.get()()

    def _add(self, mailbox: Mailbox, share: Share) -> None:
        self._shares[mailbox] = share
        self._admit()

    def _remove(self, mailbox: Mailbox) -> None:
        if share := self._shares.pop(mailbox, None):
            share.scheduler.drop(share.running)
            self._on_loop(share.ended)
            self._admit()

    def _stop(self) -> None:
        self._stopped = True

    def _admit(self) -> None:
        """The call with the fewest jobs running goes first, so many prompts hold no other up."""
        jobs = {job for share in self._shares.values() for job in share.running}
        waiting = [share for share in self._shares.values() if share.waiting]
        while waiting:
            share = min(waiting, key=lambda share: (len(share.running), share.seconds))
            if not (share.waiting and share.scheduler.has_room(jobs, newcomer=not share.running)):
                waiting.remove(share)
                continue
            if not share.running and (others := self._in_turn()):
                share.seconds = max(share.seconds, others[0].seconds)
            place, job = share.waiting.popleft()
            share.running[job] = place
            jobs.add(job)
            share.scheduler.enqueue(job)

    def _in_turn(self) -> list[Share]:
        """In a tie the newest is first, since it has had no time at all."""
        running = (share for share in reversed(self._shares.values()) if share.running)
        return sorted(running, key=lambda share: share.seconds)

    def _take_turn(self) -> None:
        queue = self._in_turn()
        scheduler = queue[0].scheduler
        queue = [share for share in queue if share.scheduler is scheduler]
        try:
            if not _read(queue[0]):
                _decode(queue)
        except BaseException as error:  # such as a panic in Rust, which would come again
            scheduler.drop({job for share in queue for job in share.running}, error)
        for mailbox, share in list(self._shares.items()):
            for job in list(share.running):
                self._deliver(job, share, mailbox)

    def _deliver(self, job: Job, share: Share, mailbox: Mailbox) -> None:
        while job.events and job in share.running:
            event = job.events.popleft()
            if not isinstance(event, Progress) or event.settled or event.reasoning:
                told = as_api_error(event) if isinstance(event, BaseException) else event
                self._on_loop(mailbox.put_nowait, (share.running[job], told))
            if not isinstance(event, Progress):
                del share.running[job]
                self._admit()
                if not (share.running or share.waiting):
                    self._remove(mailbox)


def _read(share: Share) -> bool:
    """Whether there was anything to. Tokens cost more the further on they are, so chunks shrink."""
    began = perf_counter()
    if count := share.scheduler.read(share.running, share.chunk):
        seconds = perf_counter() - began
        share.seconds += seconds
        fitting = min(count * _TURN_SECONDS / max(seconds, 1e-6), PREFILL_CHUNK)
        share.chunk = _LEAST_READ * max(1, round(fitting / _LEAST_READ))
    return bool(count)


def _decode(queue: list[Share]) -> None:
    """One pass for the first calls of the queue, which pay for it by their rows."""
    scheduler, horizon = queue[0].scheduler, queue[0].seconds + _TURN_SECONDS
    weights, rows = dict[Share, int](), 0
    for share in queue:
        runs = filter(None, (job.under_way.run for job in share.running))
        own = sum(len(tokens) for run in runs for tokens in run.step.tokens)
        if own and rows < ROWS_AT_ONCE and share.seconds <= horizon:
            weights[share], rows = max(own, _CHEAP_ROWS), rows + own
    began = perf_counter()
    scheduler.decode({job for share in weights for job in share.running})
    seconds = perf_counter() - began
    for share, weight in weights.items():
        share.seconds += seconds * weight / sum(weights.values())


def as_api_error(error: BaseException) -> ApiError:
    """What the client is told. A bug is logged too, but not its message: it may quote a prompt."""
    trace, error.__traceback__ = error.__traceback__, None  # its frames hold caches
    if isinstance(error, BeamchatError | MemoryError):
        return failure(error if isinstance(error, BeamchatError) else OutOfMemoryError("main"))
    log_error(f"{type(error).__name__} in\n{''.join(traceback.format_tb(trace))}".rstrip())
    return ApiError(500, "The server failed on this request. Its log says where.")
