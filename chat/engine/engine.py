"""Blocking calls on the scheduler. Whichever caller is waiting takes the next step for all."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass, replace
from typing import TypeGuard, cast

from beamchat.chat.engine.job import Job
from beamchat.chat.engine.prefix import Caches
from beamchat.chat.engine.prompt_file import PromptFiles
from beamchat.chat.engine.request import Request
from beamchat.chat.engine.scheduler import Scheduler
from beamchat.chat.engine.tasks import Tasks
from beamchat.chat.errors import BeamchatError
from beamchat.chat.options.declarations import ModelOptions
from beamchat.chat.prompt.prompter import Prompter
from beamchat.chat.results import Progress, Result
from beamchat.models.errors import OutOfMemoryError
from beamchat.models.protocol import Model

_MOST_HELD_BACK = 256  # results that wait for an earlier, slower one


@dataclass(kw_only=True)
class Engine:
    name: str
    backend: str
    options: ModelOptions
    prompter: Prompter
    model: Model
    caches: Caches
    prompt_files: PromptFiles | None = None
    load_s: float = 0.0

    def __post_init__(self) -> None:
        self.context = None if self.options.kv_budget else self.model.context
        self.tasks = Tasks(self.prompter, self.options.system, self.context, self.model.vocabulary)
        self.scheduler = Scheduler(
            name=self.name,
            backend=self.backend,
            load_s=self.load_s,
            kv_budget=self.options.kv_budget,
            tasks=self.tasks,
            model=self.model,
            caches=self.caches,
            prompt_files=self.prompt_files,
        )
        self._stepped = threading.Condition()
        self._stepper: int | None = None  # the thread that is taking a step

    def prompt_ids(self, request: Request) -> list[int]:
        return self.tasks.prompt_ids(request)

    def answer(self, request: Request) -> Result:
        [outcome] = self.results([request])
        if isinstance(outcome, BeamchatError):
            raise outcome
        return outcome

    def events(self, request: Request) -> Generator[Progress | Result, None, None]:
        """A Progress for each chunk and step, then the Result. Closing it cancels the search."""
        engine = self._for_this_thread()
        job = engine.scheduler.prepare(request, report_steps=True)
        try:
            engine.scheduler.enqueue(job)
            event = None
            while not isinstance(event, Result):
                engine._step_until(lambda: bool(job.events))
                if isinstance(event := job.events.popleft(), BaseException):
                    raise event
                yield event
        finally:
            engine.scheduler.cancel(job)

    def results(
        self, requests: Iterable[Request], batch_size: int | None = None
    ) -> Generator[Result | BeamchatError, None, None]:
        """Each request's result or error, in order. Requests are drawn as places come free.

        Running out of memory is no one request's fault, so that is raised.
        """
        engine, waiting, more = self._for_this_thread(), iter(requests), True
        due: deque[Job | BeamchatError] = deque()  # a request that was refused has no job

        def may_add() -> bool:
            running = set(filter(_is_running, due))
            if not more or len(due) - len(running) >= _MOST_HELD_BACK:
                return False
            return len(running) < batch_size if batch_size else engine.scheduler.has_room(running)

        try:
            while more or due:
                if due and not _is_running(due[0]):
                    yield _outcome(due.popleft())
                elif not may_add():
                    engine._step_until(lambda: not _is_running(due[0]) or may_add())
                elif request := next(waiting, None):
                    try:
                        due.append(job := engine.scheduler.prepare(request))
                        engine.scheduler.enqueue(job)
                    except BeamchatError as error:
                        due.append(error)
                else:
                    more = False
        finally:
            for job in filter(_is_running, due):
                engine.scheduler.cancel(job)

    def _for_this_thread(self) -> "Engine":
        """A `score_fn` that asks the bot something is inside a step, so needs its own scheduler."""
        return replace(self) if self._stepper == threading.get_ident() else self

    def _step_until(self, ready: Callable[[], bool]) -> None:
        me = threading.get_ident()
        while True:
            try:
                with self._stepped:
                    self._stepped.wait_for(lambda: ready() or self._stepper is None)
                    if ready():
                        return
                    self._stepper = me
                self.scheduler.step()
            finally:
                if self._stepper == me:
                    with self._stepped:
                        self._stepper = None
                        self._stepped.notify_all()


def _is_running(due: Job | BeamchatError) -> TypeGuard[Job]:
    return isinstance(due, Job) and not due.events


def _outcome(due: Job | BeamchatError) -> Result | BeamchatError:
    outcome = due.events[0] if isinstance(due, Job) else due
    if isinstance(outcome, Result | BeamchatError) and not isinstance(outcome, OutOfMemoryError):
        return outcome
    raise cast(Exception, outcome)
