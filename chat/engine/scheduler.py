"""The one loop that joins searches to the model."""

import itertools
import time
from collections import deque
from collections.abc import Collection, Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple

from beamchat.chat.engine.job import Job, Run
from beamchat.chat.engine.prefix import Caches
from beamchat.chat.engine.prompt_file import PromptFiles
from beamchat.chat.engine.request import Impressed, Request
from beamchat.chat.engine.tasks import Tasks
from beamchat.chat.errors import UsageError
from beamchat.chat.results import Progress, Result, Timing, Usage
from beamchat.chat.search import CandidateSearch, ChoiceScorer
from beamchat.models.cache.cache import shared_length
from beamchat.models.protocol import Model

_WORTH_WAITING_FOR = 16  # tokens that another request is about to read
_MOST_BASELINES = 16
ROWS_AT_ONCE = 60  # more share a pass over the weights no better
_CACHE_BYTES_AT_ONCE = 2 << 30


class Event(NamedTuple):
    """A request's last event is its Result, or the exception that ended it."""

    id: Hashable
    value: Progress | Result | Exception


@dataclass(kw_only=True)
class Scheduler:
    """`step` and its parts may be called by one thread at a time; the rest by any, at any time."""

    name: str
    backend: str
    load_s: float
    kv_budget: int | None
    tasks: Tasks
    model: Model
    caches: Caches
    prompt_files: PromptFiles | None

    def __post_init__(self) -> None:
        self._ids = itertools.count()
        self._jobs: deque[Job] = deque()  # in the order of their turns to read
        self._cancelled: deque[Hashable] = deque()
        self._baselines: dict[object, Job] = {}
        self._events: list[Event] = []

    def add(self, request: Request, id: Hashable = None, *, report_steps: bool = False) -> Hashable:
        """Queue a request, and return its id. One that can't be run is refused at once."""
        id = next(self._ids) if id is None else id
        self.enqueue(self.prepare(request, id, report_steps=report_steps))
        return id

    def prepare(self, request: Request, id: Hashable, *, report_steps: bool = False) -> Job:
        """The slow half of `add`, which holds no step up: tokenising, and compiling a grammar."""
        job = self._job(id, request)
        job.reports_steps = report_steps
        if job.task.options.calibrate:
            job.baseline = self._job(None, self.tasks.blanked(request))
        for each in filter(None, (job, job.baseline)):
            each.plan()
            self.caches.check(each.spec)
        return job

    def enqueue(self, job: Job) -> None:
        job.baseline = job.baseline and self._baseline(job.baseline)
        self._jobs.append(job)

    def cancel(self, id: Hashable) -> None:
        """The next step drops the request. What it has read stays, for reuse."""
        self._cancelled.append(id)

    def step(self) -> list[Event]:
        """Read about a chunk of the waiting prompts, then take one step of every search."""
        try:
            while self._cancelled:
                for job in self._among([self._cancelled.popleft()]):
                    self._end(job, whole=True)
            self._read_prompts(filter(self._may_read, list(self._jobs)), self.caches.chunk)
            self._decode_all(list(self._jobs))
        except BaseException:  # Ctrl-C is meant for one caller, but may have spoiled any run
            for job in list(self._jobs):
                self._stop(job, whole=False)
            raise
        return self.take_events()

    # The parts of a step, for a caller that decides whose turn it is.

    def read(self, ids: Collection[Hashable], most: int) -> int:
        """Read about `most` tokens of these prompts, or of those they wait for. Says how many."""
        jobs = dict.fromkeys(map(_under_way, self._among(ids)))
        awaited = (self._awaited(job) or job for job in jobs if job.unread and job in self._jobs)
        return self._read_prompts(awaited, self.caches.chunk and most)

    def rows(self) -> dict[Hashable, int]:
        """How many tokens each request would add to a pass."""
        runs = ((job.id, _under_way(job).run) for job in list(self._jobs))
        return {id: sum(map(len, run.step.tokens)) for id, run in runs if run}

    def decode(self, ids: Collection[Hashable]) -> None:
        self._decode_all([*dict.fromkeys(map(_under_way, self._among(ids)))])

    def drop(self, ids: Collection[Hashable], *, whole: bool = True) -> None:
        """Cancel these at once, and any baseline that only they waited for."""
        for job in self._among(ids):
            self._end(job, whole=whole)
        for job in {*self._among([None])}.difference(job.baseline for job in self._jobs):
            self._fail(job, UsageError("The request was cancelled."))

    def take_events(self) -> list[Event]:
        events, self._events = self._events, []
        return events

    @property
    def idle(self) -> bool:
        return not self._jobs

    def has_room(self, ids: Collection[Hashable], *, newcomer: bool = False) -> bool:
        """Whether one more request gains from running beside these, and fits.

        A `newcomer` is from a caller that has none running, and may use the room kept for such.
        """
        if self.kv_budget:  # each search at once would take a whole budget
            return not ids
        rows = size = 0
        for job in self._among(ids):
            run = job.run
            rows += run.spec.live_rows if run else job.task.options.beams
            size += job.unread * self.caches.token_bytes + (run.cache.nbytes if run else 0)
        if newcomer:
            return rows < 4 * ROWS_AT_ONCE and size < 2 * _CACHE_BYTES_AT_ONCE
        return rows < ROWS_AT_ONCE and size < _CACHE_BYTES_AT_ONCE

    def _among(self, ids: Collection[Hashable]) -> list[Job]:
        return [job for job in list(self._jobs) if job.id in ids]

    def _job(self, id: Hashable, request: Request) -> Job:
        if request.prompt_cache and not self.prompt_files:
            raise UsageError("A prompt cache file needs one of beamchat's own architectures.")
        task = self.tasks.task(request)
        return Job(id, request, task, self.tasks.opening(request) if self.kv_budget else 0)

    def _baseline(self, job: Job) -> Job:
        """A batch's rows share one."""
        options = job.task.options
        key = tuple(job.task.prompt_ids), options.choice, options.max_new_tokens
        if (known := self._baselines.get(key)) and not isinstance(known.outcome, Exception):
            return known
        if len(self._baselines) >= _MOST_BASELINES:
            self._baselines.clear()
        self._baselines[key] = job
        self._jobs.append(job)
        return job

    def _read_prompts(self, jobs: Iterable[Job], chunk: int | None) -> int:
        """They take turns, so that a long one holds no other up."""
        count = 0
        for job in jobs:
            with self._failing_alone(job):
                count += self._read_chunk(job, chunk)
            if chunk and count >= chunk:
                break
        return count

    def _may_read(self, job: Job) -> bool:
        return bool(job.unread) and _under_way(job) is job and not self._awaited(job)

    def _awaited(self, job: Job) -> Job | None:
        """Another that is about to read what this one, which has not begun, begins with."""
        unscored = job.task.prompt_ids[: job.score_from]
        ahead = (
            other
            for other in list(self._jobs)
            if (run := other.run) and other.unread
            if shared_length(unscored, run.spec.prompt) >= run.read + _WORTH_WAITING_FOR
        )
        return None if job.run else next(ahead, None)

    def _start(self, job: Job) -> Run:
        began, search, spec = time.perf_counter(), job.new_search(), job.spec
        notices: list[str] = []
        path, files = job.request.prompt_cache, self.prompt_files
        saved = files.load(path, notices) if path and files else None
        donors = [other.run.cache for other in list(self._jobs) if other.run]
        cache = self.caches.acquire(spec, [*donors, saved] if saved else donors)
        return Run(search, spec, cache, saved, notices, began, len(cache.tokens), len(cache.tokens))

    def _read_chunk(self, job: Job, most: int | None) -> int:
        run = job.run = job.run or self._start(job)
        if chunk := run.spec.prompt[run.read : job.score_from][:most]:
            logits, count = self.model.prefill(chunk, run.cache), len(chunk)
        else:
            logits = self.model.score(run.spec.prompt[run.read :], run.cache)
            count = len(logits)
        run.read += count
        if run.read >= job.score_from:
            run.score_prompt(logits, job.task)
        if job.unread:
            self._jobs.append(job)
            self._jobs.remove(job)  # its first place, so that it goes to the back
            if job.reports_steps and not job.reported:
                total = len(run.spec.prompt)
                self._emit(job, Progress("", "", prompt_read=run.read, prompt_tokens=total))
        else:
            if (path := job.request.prompt_cache) and self.prompt_files:
                self.prompt_files.update(path, run.saved, run.cache, run.notices)
            run.saved, run.impression = None, logits.impression
            run.advance(logits[-1:])
            self._report(job, run)
        return count

    def _decode_all(self, jobs: list[Job]) -> None:
        ready = [job for job in jobs if job.run and not job.unread]
        for together in ([j for j in ready if not j.alone], *([j] for j in ready if j.alone)):
            self._decode(together)

    def _decode(self, jobs: list[Job]) -> None:
        """One pass over the weights for the beams of all `jobs`."""
        if not (runs := [job.run for job in jobs if job.run]):
            return
        try:
            logits = self.model.decode_step([r.step.tokens for r in runs], [r.cache for r in runs])
        except Exception as error:
            for job in jobs:
                job.alone = True
                self._stop(job, whole=False)
            if len(jobs) == 1:
                self._fail(jobs[0], error)
            return
        for job, run, its_logits in zip(jobs, runs, logits, strict=True):
            with self._failing_alone(job):
                run.advance(its_logits)
                self._report(job, run)

    def _report(self, job: Job, run: Run) -> None:
        if job.reports_steps:
            progress = run.search.progress(job.request.watch)
            if run.steps > job.reported:
                job.reported = run.steps
                self._emit(job, progress)
        if not run.step.done:
            return
        if job.id is None and isinstance(run.search, ChoiceScorer):
            job.outcome = run.search.logprobs
        else:
            self._emit(job, self._result(job, run))
        self._end(job, whole=True)

    def _result(self, job: Job, run: Run) -> Result:
        answers = run.search.answers()
        if evidence := job.request.evidence:
            answers = [replace(each, sources=evidence.sources(each.text)) for each in answers]
        if run.cache.forgotten:
            run.notices.append(
                f"The text is longer than --kv-budget {self.kv_budget} holds: the model "
                "sees its start and its latest part, and has forgotten what lies between."
            )
        result = Result(
            model=self.name,
            backend=self.backend,
            answers=answers,
            usage=Usage(
                prompt_tokens=len(run.spec.prompt),
                reused_tokens=run.reused,
                completion_tokens=len(answers[0].token_ids),
            ),
            timing=Timing(
                load_s=self.load_s,
                prefill_s=run.decoding_since - run.began,
                decode_s=time.perf_counter() - run.decoding_since,
                steps=run.steps,
            ),
            notices=[*run.notices, *run.search.notices],
            prompt_logprobs=None if job.request.score_from is None else run.scored,
            votes=run.search.votes if isinstance(run.search, CandidateSearch) else None,
        )
        if job.request.impression:
            return Impressed(**vars(result), impression=run.impression)
        return result

    def _emit(self, job: Job, value: Progress | Result | Exception) -> None:
        if job.id is not None:
            self._events.append(Event(job.id, value))

    @contextmanager
    def _failing_alone(self, job: Job) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # a user's score_fn or module can raise anything
            self._fail(job, error)

    def _fail(self, job: Job, error: Exception) -> None:
        job.outcome = error
        self._emit(job, error)
        self._end(job, whole=False)

    def _end(self, job: Job, *, whole: bool) -> None:
        self._jobs.remove(job)
        self._stop(job, whole=whole)

    def _stop(self, job: Job, *, whole: bool) -> None:
        run, job.run = job.run, None
        if run:
            self.caches.release(run.cache, run.spec, whole=whole)


def _under_way(job: Job) -> Job:
    """Its baseline, until that has been scored."""
    return job.baseline if job.baseline and job.baseline.outcome is None else job
