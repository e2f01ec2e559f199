"""The one loop that joins searches to the model. Chat and `generate` are batches of one."""

import threading
import time
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field

import numpy as np

from beamchat.chat.engine.prefix import Caches, CacheSpec
from beamchat.chat.engine.prompt_file import PromptFiles
from beamchat.chat.engine.request import Request
from beamchat.chat.engine.tasks import Tasks
from beamchat.chat.errors import BeamchatError, ModelError, UsageError
from beamchat.chat.options.declarations import ModelOptions
from beamchat.chat.prompt.prompter import Prompter
from beamchat.chat.results import Progress, Result, Timing, Usage
from beamchat.chat.search import ChoiceScorer, Task, start_search
from beamchat.chat.search.protocol import Search, Step
from beamchat.models.logits import Logits
from beamchat.models.protocol import BeamCache, Model

# Unless a batch size is given, searches are added up to these totals.
_ROWS_AT_ONCE = 60  # more share a pass over the weights no better
_CACHE_BYTES_AT_ONCE = 2 << 30
_MOST_HELD_BACK = 256  # results that wait for an earlier, slower one
_MOST_BASELINES = 16

Event = Progress | Result | BeamchatError


@dataclass(eq=False)
class _Run:
    """One search under way."""

    request: Request
    search: Search
    need: CacheSpec
    cache: BeamCache
    reused: int
    notices: list[str]
    prefill_s: float = 0.0
    decoding_since: float = 0.0
    steps: int = 0
    step: Step = field(default_factory=lambda: Step([0], []))
    error: BeamchatError | None = None

    @property
    def over(self) -> bool:
        return self.step.done or self.error is not None

    def advance(self, logits: Logits) -> None:
        self.steps += 1
        try:
            if not np.isfinite(logits.normalizers).all():
                raise ModelError("The model's output is not a number: are its weights damaged?")
            self.step = self.search.advance(logits)
        except BeamchatError as error:
            self.error = error
        else:
            self.cache.reorder(self.step.parents or [0])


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
        self._tasks = Tasks(self.prompter, self.options.system, self.context, self.model.vocabulary)
        self._baselines: dict[object, list[float]] = {}
        self._baselines_lock = threading.Lock()

    def prompt_ids(self, request: Request) -> list[int]:
        return self._tasks.prompt_ids(request)

    def answer(self, request: Request) -> Result:
        [outcome] = self.results([request])
        if isinstance(outcome, BeamchatError):
            raise outcome
        return outcome

    def events(self, request: Request) -> Generator[Progress | Result, None, None]:
        """A Progress for each step, then the Result. Closing it cancels the search."""
        with closing(self._run([request], batch_size=1, report_steps=True)) as events:
            for event in events:
                if isinstance(event, BeamchatError):
                    raise event
                yield event

    def results(
        self, requests: Iterable[Request], batch_size: int | None = None
    ) -> Generator[Result | BeamchatError, None, None]:
        """Each request's result or error, in order. Requests are drawn as places come free."""
        with closing(self._run(requests, batch_size, report_steps=False)) as events:
            yield from (event for event in events if not isinstance(event, Progress))

    def _run(
        self, requests: Iterable[Request], batch_size: int | None, report_steps: bool
    ) -> Generator[Event, None, None]:
        waiting: Iterator[tuple[int, Request]] = enumerate(requests)
        running: dict[int, _Run] = {}
        ended: dict[int, Result | BeamchatError] = {}
        turn = 0  # the request whose outcome is due next
        try:
            while True:
                advanced: dict[int, _Run] = {}
                has_room = len(ended) < _MOST_HELD_BACK and self._has_room(running, batch_size)
                if has_room and (admitted := next(waiting, None)):
                    index, request = admitted
                    try:
                        advanced[index] = running[index] = self._start(request, running.values())
                    except BeamchatError as error:
                        ended[index] = error
                elif running:
                    self._step(list(running.values()))
                    advanced = dict(running)
                else:
                    return
                for index, run in advanced.items():
                    if report_steps and not run.error:
                        yield run.search.progress(run.request.watch)
                    if run.over:
                        ended[index] = self._finish(running.pop(index))
                while turn in ended:
                    yield ended.pop(turn)
                    turn += 1
        finally:
            for run in running.values():
                self.caches.release(run.cache, run.need, whole=False)

    def _has_room(self, running: dict[int, _Run], batch_size: int | None) -> bool:
        if batch_size or self.options.kv_budget:  # each search at once would take a whole budget
            return len(running) < (batch_size or 1)
        return (
            sum(run.need.live_rows for run in running.values()) < _ROWS_AT_ONCE
            and sum(run.cache.nbytes for run in running.values()) < _CACHE_BYTES_AT_ONCE
        )

    def _start(self, request: Request, running: Iterable[_Run]) -> _Run:
        task = self._tasks.task(request)
        baseline = self._baseline(request) if task.options.calibrate else None
        return self._prefill(request, task, start_search(task, baseline), running)

    def _prefill(
        self, request: Request, task: Task, search: Search, running: Iterable[_Run] = ()
    ) -> _Run:
        """Read the prompt, whole, so that the next request can copy what it shares with it."""
        began = time.perf_counter()
        need = CacheSpec(
            prompt=task.prompt_ids,
            new_tokens=task.options.max_new_tokens,
            live_rows=search.max_live_rows,
            rows=search.max_rows,
            tail=search.max_tail,
            kept=self._tasks.opening(request) if self.options.kv_budget else 0,
        )
        notices: list[str] = []
        donors = [run.cache for run in running]
        path, files = request.prompt_cache, self.prompt_files
        if path and not files:
            raise UsageError("A prompt cache file needs one of beamchat's own architectures.")
        saved = files.load(path, notices) if path and files else None
        cache = self.caches.acquire(need, [*donors, saved] if saved else donors)
        run = _Run(request, search, need, cache, len(cache.tokens), notices)
        try:
            logits = self.model.prefill(need.prompt[run.reused :], cache)
            if path and files:
                files.update(path, saved, cache, notices)
            run.decoding_since = time.perf_counter()
            run.prefill_s = run.decoding_since - began
            run.advance(logits)
        except BaseException:
            self.caches.release(cache, need, whole=False)
            raise
        return run

    def _step(self, runs: Sequence[_Run]) -> None:
        """One pass over the weights for the beams of all `runs`."""
        tokens, caches = [run.step.tokens for run in runs], [run.cache for run in runs]
        for run, logits in zip(runs, self.model.decode_step(tokens, caches), strict=True):
            run.advance(logits)

    def _finish(self, run: _Run) -> Result | BeamchatError:
        decode_s, forgotten = time.perf_counter() - run.decoding_since, run.cache.forgotten
        self.caches.release(run.cache, run.need, whole=run.error is None)
        if run.error:
            return run.error
        try:
            answers = run.search.answers()
        except BeamchatError as error:
            return error
        if forgotten:
            run.notices.append(
                f"The text is longer than --kv-budget {self.options.kv_budget} holds: the model "
                "sees its start and its latest part, and has forgotten what lies between."
            )
        return Result(
            model=self.name,
            backend=self.backend,
            answers=answers,
            usage=Usage(
                prompt_tokens=len(run.need.prompt),
                reused_tokens=run.reused,
                completion_tokens=len(answers[0].token_ids),
            ),
            timing=Timing(
                load_s=self.load_s, prefill_s=run.prefill_s, decode_s=decode_s, steps=run.steps
            ),
            notices=[*run.notices, *run.search.notices],
        )

    def _baseline(self, request: Request) -> list[float]:
        """Each choice's log-probability with the input left out. A batch's rows share it."""
        blanked = self._tasks.blanked(request)
        task = self._tasks.task(blanked)
        key = tuple(task.prompt_ids), task.options.choice, task.options.max_new_tokens
        with self._baselines_lock:
            if key not in self._baselines:
                scorer = ChoiceScorer(task)
                run = self._prefill(blanked, task, scorer)
                while not run.over:
                    self._step([run])
                self.caches.release(run.cache, run.need, whole=run.error is None)
                if run.error:
                    raise run.error
                if len(self._baselines) >= _MOST_BASELINES:
                    self._baselines.clear()
                self._baselines[key] = scorer.logprobs
            return self._baselines[key]
