"""Answers requests on a Ray cluster, in order, as one engine would.

Chunks of requests run as Ray tasks, and a worker process keeps its model from one to the next.
Tasks, unlike actors, belong to no machine: when one is lost, Ray runs its chunk on another.
"""

import dataclasses
import functools
import itertools
import os
import pickle
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import TYPE_CHECKING, Any

from beamchat.chat.batch.layouts import Outcome
from beamchat.chat.batch.manifest import fingerprint
from beamchat.chat.batch.ray_session import first_line, ray_session
from beamchat.chat.batch.settings import BatchSettings
from beamchat.chat.engine.loading import load_engine
from beamchat.chat.engine.request import Request
from beamchat.chat.errors import BeamchatError, ModelError, Notify, UsageError
from beamchat.chat.options.declarations import ModelOptions
from beamchat.models.checkpoint.find import find_checkpoint
from beamchat.models.files import user_path

if TYPE_CHECKING:
    from beamchat.chat.engine.engine import Engine

THREADS = 4  # for each worker, unless --threads says otherwise
CHUNK_ROWS = 32  # or four batches, so that a worker can refill its own
CHUNKS_AHEAD = 4  # for each worker: how far the others may get past a slow chunk
RETRIES = 3  # of a chunk whose worker died


@contextmanager
def open_cluster(
    model: ModelOptions, settings: BatchSettings, notify: Notify
) -> Iterator["Cluster"]:
    assert settings.ray is not None
    cores, workers = os.cpu_count() or 1, settings.ray_workers
    local_cpus = workers * (model.threads or max(1, cores // workers)) if workers else cores
    with ray_session(settings.ray, max(local_cpus, model.threads or 1)) as ray:
        yield Cluster(ray, model, settings, notify)


class Cluster:
    def __init__(
        self, ray: ModuleType, model: ModelOptions, settings: BatchSettings, notify: Notify
    ) -> None:
        self._ray, self._settings, self._notify = ray, settings, notify
        self._chunk_rows = 4 * settings.batch_size if settings.batch_size else CHUNK_ROWS
        cpus = [int(node.get("CPU", 0)) for node in self._nodes()]
        share = sum(cpus) // (settings.ray_workers or 1)
        threads = model.threads or min(THREADS, max(cpus), share) or 1
        has_gpus = any(node.get("GPU") for node in self._nodes())
        cpu_only = model.device == "cpu" or model.backend == "native" or model.quantize
        on_gpu = model.device == "cuda" or (has_gpus and not cpu_only)
        self._needs = {"CPU": threads} | ({"GPU": 1} if on_gpu else {})
        if not self._capacity():
            wanted = f"{threads} CPUs" + (" and a GPU" if on_gpu else "")
            if not settings.ray_workers:
                raise UsageError(
                    f"No machine in the cluster has {wanted}. Lower --threads or change --device; "
                    "to wait for an autoscaler, give --ray-workers."
                )
            notify(f"Waiting for the cluster to add a machine with {wanted}.")
        task = ray.remote(num_cpus=threads, num_gpus=int(on_gpu), max_retries=RETRIES, max_calls=0)
        self._task = task(_answer_chunk)
        portable = dataclasses.replace(_with_absolute_paths(model), threads=threads)
        self._model = pickle.dumps((portable, fingerprint(model)))  # as bytes, it can key a cache
        self._collect(self._submit([]))  # a model that won't load is reported before any row

    def results(self, requests: Iterable[Request]) -> Generator[Outcome, None, None]:
        unsent = iter(requests)
        chunks = iter(lambda: list(itertools.islice(unsent, self._chunk_rows)), [])
        sent: deque[Any] = deque()  # in order, finished or not
        running: list[Any] = []
        while True:
            workers = self._settings.ray_workers or max(1, self._capacity())
            room = min(workers - len(running), CHUNKS_AHEAD * workers - len(sent))
            for chunk in itertools.islice(chunks, max(room, 0)):
                sent.append(self._submit(chunk))
                running.append(sent[-1])
            if not sent:
                return
            if sent[0] in running:
                _, running = self._ray.wait(running)
            else:
                yield from self._collect(sent.popleft())

    def _submit(self, chunk: list[Request]) -> Any:
        return self._task.remote(self._model, chunk, self._settings.batch_size)

    def _collect(self, reference: Any) -> list[Outcome]:
        try:
            outcomes, notices = self._ray.get(reference)
        except self._ray.exceptions.RayError as error:
            cause = getattr(error, "cause", None) or error
            if isinstance(cause, BeamchatError):
                raise cause from None
            raise BeamchatError(
                f"Ray could not finish some rows: {first_line(cause)}\nCheck the workers' memory "
                "and that they have this beamchat, then run the same command again."
            ) from error
        for notice in notices:
            self._notify(notice)
        return list(outcomes)

    def _nodes(self) -> list[dict[str, float]]:
        return [node["Resources"] for node in self._ray.nodes() if node["Alive"]]

    def _capacity(self) -> int:
        """How many workers the cluster fits now. Machines come and go."""
        return sum(
            int(min(node.get(name, 0) // amount for name, amount in self._needs.items()))
            for node in self._nodes()
        )


def _with_absolute_paths(model: ModelOptions) -> ModelOptions:
    """Workers have a working folder of their own."""
    name = find_checkpoint(model.model).locator
    template = model.chat_template
    if template and user_path(template).is_file():
        template = str(user_path(template).absolute())
    return dataclasses.replace(model, model=name, chat_template=template)


def _answer_chunk(
    model: bytes, requests: list[Request], batch_size: int | None
) -> tuple[list[Outcome], list[str]]:
    engine, notices = _worker_engine(model)
    return list(engine.results(requests, batch_size)), notices


@functools.lru_cache(maxsize=1)
def _worker_engine(model: bytes) -> tuple["Engine", list[str]]:
    options, expected = pickle.loads(model)
    if fingerprint(options) != expected:
        raise ModelError(f"A worker has another version of {options.model}. Give all the same one.")
    notices: list[str] = []
    return load_engine(options, notices.append), notices
