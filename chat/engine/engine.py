"""Blocking calls on the scheduler. Whichever caller is waiting takes the next step for all."""

import dataclasses
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass, field
from typing import cast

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


@dataclass(eq=False)
class Inbox:
    """A request's events, for its caller. It serves as the request's id too."""

    events: deque[Progress | Result | Exception] = field(default_factory=deque)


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
        engine, inbox = self._for_this_thread(), Inbox()
        try:
            engine.scheduler.add(request, inbox, report_steps=True)
            event = None
            while not isinstance(event, Result):
                engine._step_until(lambda: bool(inbox.events))
                if isinstance(event := inbox.events.popleft(), Exception):
                    raise event
                yield event
        finally:
            engine.scheduler.cancel(inbox)

    def results(
        self, requests: Iterable[Request], batch_size: int | None = None
    ) -> Generator[Result | BeamchatError, None, None]:
        """Each request's result or error, in order. Requests are drawn as places come free.

        Running out of memory is no one request's fault, so that is raised.
        """
        engine, waiting, more = self._for_this_thread(), iter(requests), True
        due: deque[Inbox] = deque()

        def may_add() -> bool:
            return more and engine._has_room(due, batch_size)

        try:
            while more or due:
                if due and due[0].events:
                    yield _outcome(due.popleft())
                elif not may_add():
                    engine._step_until(lambda: bool(due[0].events) or may_add())
                elif request := next(waiting, None):
                    due.append(Inbox())
                    try:
                        engine.scheduler.add(request, due[-1])
                    except BeamchatError as error:
                        due[-1].events.append(error)
                else:
                    more = False
        finally:
            for inbox in due:
                engine.scheduler.cancel(inbox)

    def _has_room(self, due: deque[Inbox], batch_size: int | None) -> bool:
        running = {inbox for inbox in due if not inbox.events}
        if len(due) - len(running) >= _MOST_HELD_BACK:
            return False
        return len(running) < batch_size if batch_size else self.scheduler.has_room(running)

    def _for_this_thread(self) -> "Engine":
        """A `score_fn` that asks the bot something is inside a step, so needs its own scheduler."""
        return dataclasses.replace(self) if self._stepper == threading.get_ident() else self

    def _step_until(self, ready: Callable[[], bool]) -> None:
        me = threading.get_ident()
        while True:
            try:
                with self._stepped:
                    self._stepped.wait_for(lambda: ready() or self._stepper is None)
                    if ready():
                        return
                    self._stepper = me
                for inbox, event in self.scheduler.step():
                    cast(Inbox, inbox).events.append(event)
            finally:
                if self._stepper == me:
                    with self._stepped:
                        self._stepper = None
                        self._stepped.notify_all()


def _outcome(inbox: Inbox) -> Result | BeamchatError:
    [outcome] = inbox.events
    if isinstance(outcome, Result | BeamchatError) and not isinstance(outcome, OutOfMemoryError):
        return outcome
    raise cast(Exception, outcome)
