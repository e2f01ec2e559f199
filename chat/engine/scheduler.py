"""The one loop that joins searches to the model."""

import math
import time
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from beamchat.chat.engine.job import Job, Run
from beamchat.chat.engine.prefix import Caches
from beamchat.chat.engine.prompt_file import PromptFiles
from beamchat.chat.engine.request import Impressed, Request
from beamchat.chat.engine.tasks import Tasks
from beamchat.chat.errors import UsageError
from beamchat.chat.results import Progress, Result, Timing, Usage
from beamchat.chat.search.calibration import ChoiceScorer
from beamchat.chat.search.candidates.loop import CandidateSearch
from beamchat.models.cache.cache import shared_length
from beamchat.models.protocol import Model

_WORTH_WAITING_FOR = 16  # tokens that another request is about to read
_MOST_BASELINES = 16
ROWS_AT_ONCE = 60  # more share a pass over the weights no better
_CACHE_BYTES_AT_ONCE = 2 << 30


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
        self._jobs: deque[Job] = deque()  # in the order of their turns to read
        self._cancelled: deque[Job] = deque()
        self._baselines: dict[object, Job] = {}

    def prepare(self, request: Request, *, report_steps: bool = False) -> Job:
        """Tokenise and compile, which holds no step up. A request that can't be run is refused."""
        if request.prompt_cache and not self.prompt_files:
            raise UsageError("A prompt cache file needs one of beamchat's own architectures.")
        task, baseline = self.tasks.task(request), None
        kept = self.tasks.opening(request) if self.kv_budget else 0
        if task.options.calibrate:
            blanked = self.tasks.blanked(request)
            baseline = Job(blanked, self.tasks.task(blanked), kept, is_baseline=True)
        job = Job(request, task, kept, report_steps, baseline)
        for each in filter(None, (job, baseline)):
            self.caches.check(each.spec)
        return job

    def enqueue(self, job: Job) -> None:
        job.baseline = job.baseline and self._baseline(job.baseline)
        self._jobs.append(job)

    def cancel(self, job: Job) -> None:
        """The next step drops it. What it has read stays, for reuse."""
        self._cancelled.append(job)
        if run := job.run:
            run.end_checks()  # at once, since that step may be long in coming

    def step(self) -> None:
        """Read about a chunk of the waiting prompts, then take one step of every search."""
        try:
            while self._cancelled:
                if (job := self._cancelled.popleft()) in self._jobs:
                    self._end(job)
            self._read_prompts(filter(self._may_read, list(self._jobs)), self.caches.chunk)
            self.decode(set(self._jobs))
        except BaseException:  # Ctrl-C is meant for one caller, but may have spoiled any run
            for job in list(self._jobs):
                self._stop(job, whole=False)
            raise

    # The parts of a step, for a caller that decides whose turn it is.

    def read(self, jobs: Collection[Job], most: int) -> int:
        """Read about `most` tokens of these prompts, or of those they wait for. Says how many."""
        unread = (job for job in self._under_way(jobs) if job.unread and job in self._jobs)
        return self._read_prompts((self._awaited(job) or job for job in unread), most)

    def decode(self, jobs: Collection[Job]) -> None:
        ready = [job for job in self._under_way(jobs) if not job.unread]
        for together in ([j for j in ready if not j.alone], *([j] for j in ready if j.alone)):
            self._decode(together)

    def drop(self, jobs: Collection[Job], error: BaseException | None = None) -> None:
        """End these at once, and any baseline that only they waited for."""
        for job in self._among(jobs):
            self._end(job, error)
        for job in {*self._jobs}.difference(job.baseline for job in self._jobs):
            if job.is_baseline:
                self._end(job, UsageError("The request was cancelled."))

    def has_room(self, jobs: Collection[Job], *, newcomer: bool = False) -> bool:
        """Whether one more request gains from running beside these, and fits.

        A `newcomer` is from a caller that has none running, and may use the room kept for such.
        """
        if self.kv_budget:  # each search at once would take a whole budget
            return not jobs
        rows = size = 0
        for job in self._among(jobs):
            run = job.run
            rows += job.spec.live_rows if run else job.task.options.beams
            size += job.unread * self.caches.token_bytes + (run.cache.nbytes if run else 0)
        if newcomer:
            return rows < 4 * ROWS_AT_ONCE and size < 2 * _CACHE_BYTES_AT_ONCE
        return rows < ROWS_AT_ONCE and size < _CACHE_BYTES_AT_ONCE

    def _among(self, jobs: Collection[Job]) -> list[Job]:
        return [job for job in list(self._jobs) if job in jobs]

    def _under_way(self, jobs: Collection[Job]) -> list[Job]:
        return [*dict.fromkeys(job.under_way for job in self._among(jobs))]

    def _baseline(self, job: Job) -> Job:
        """A batch's rows share one."""
        options = job.task.options
        key = tuple(job.task.prompt_ids), options.choice, options.max_new_tokens
        if (known := self._baselines.get(key)) and not isinstance(known.outcome, BaseException):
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
        return bool(job.unread) and job.under_way is job and not self._awaited(job)

    def _awaited(self, job: Job) -> Job | None:
        """Another that is about to read what this one, which has not begun, begins with."""
        unscored = job.task.prompt_ids[: job.score_from]
        ahead = (
            other
            for other in list(self._jobs)
            if (run := other.run) and other.unread
            if shared_length(unscored, other.spec.prompt) >= run.read + _WORTH_WAITING_FOR
        )
        return None if job.run else next(ahead, None)

    def _start(self, job: Job) -> Run:
        began, search = time.perf_counter(), job.unused_search or job.new_search()
        job.unused_search = None
        notices: list[str] = []
        path, files = job.request.prompt_cache, self.prompt_files
        saved = files.load(path, notices) if path and files else None
        donors = [other.run.cache for other in list(self._jobs) if other.run]
        cache = self.caches.acquire(job.spec, [*donors, saved] if saved else donors)
        return Run(search, cache, saved, notices, began, len(cache.tokens), len(cache.tokens))

    def _read_chunk(self, job: Job, most: int | None) -> int:
        run = job.run = job.run or self._start(job)
        if chunk := job.spec.prompt[run.read : job.score_from][:most]:
            logits, count = self.model.prefill(chunk, run.cache), len(chunk)
        else:
            logits = self.model.score(job.spec.prompt[run.read :], run.cache)
            count = len(logits)
        run.read += count
        if run.read >= job.score_from:
            run.score_prompt(logits, job.task)
        if job.unread:
            self._jobs.append(job)
            self._jobs.remove(job)  # its first place, so that it goes to the back
            if job.reports_steps and not job.reported:
                total = len(job.spec.prompt)
                job.events.append(Progress("", "", prompt_read=run.read, prompt_tokens=total))
        else:
            if (path := job.request.prompt_cache) and self.prompt_files:
                self.prompt_files.update(path, run.saved, run.cache, run.notices)
            run.saved, run.impression = None, logits.impression
            run.advance(logits[-1:])
            self._report(job, run)
        return count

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
                self._end(jobs[0], error)
            return
        for job, run, its_logits in zip(jobs, runs, logits, strict=True):
            with self._failing_alone(job):
                run.advance(its_logits)
                self._report(job, run)

    def _report(self, job: Job, run: Run) -> None:
        if job.reports_steps:
            progress = run.search.progress(job.request.watch)
            reached = math.inf if run.step.done else run.steps  # a check's pace sets how many
            if reached > job.reported:
                job.reported = reached
                job.events.append(progress)
        if not run.step.done:
            return
        if job.is_baseline and isinstance(run.search, ChoiceScorer):
            job.outcome = run.search.logprobs
        else:
            job.events.append(self._result(job, run))
        self._end(job)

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
                prompt_tokens=len(job.spec.prompt),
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

    @contextmanager
    def _failing_alone(self, job: Job) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # a user's score_fn or module can raise anything
            self._end(job, error)

    def _end(self, job: Job, error: BaseException | None = None) -> None:
        if error is not None:
            job.outcome = error
            job.events.append(error)
        self._jobs.remove(job)
        self._stop(job, whole=error is None)

    def _stop(self, job: Job, *, whole: bool) -> None:
        run, job.run = job.run, None
        if run:
            run.end_checks()
            self.caches.release(run.cache, job.spec, whole=whole)
