"""Answers requests on a Ray cluster, in order, as one engine would.

Chunks of requests run as Ray tasks, and a worker process keeps its model from one to the next.
Tasks, unlike actors, belong to no machine: when one is lost, Ray runs its chunk on another.
"""

import dataclasses
import functools
import itertools
import logging
import os
import pickle
import secrets
import socket
import tempfile
from collections import deque
from collections.abc import Generator, Iterable
from contextlib import ExitStack
from types import ModuleType
from typing import Any
from urllib.parse import urlsplit

from beamchat.chat.batch.manifest import fingerprint
from beamchat.chat.batch.settings import BatchSettings
from beamchat.chat.batch.verb import Outcome
from beamchat.chat.engine.engine import Engine
from beamchat.chat.engine.loading import load_engine
from beamchat.chat.engine.request import Request
from beamchat.chat.errors import BeamchatError, ModelError, Notify, UsageError
from beamchat.chat.options.declarations import ModelOptions
from beamchat.models.checkpoint.find import find_checkpoint
from beamchat.models.errors import first_line
from beamchat.models.files import user_path

THREADS = 4  # for each worker, unless --threads says otherwise
CHUNK_ROWS = 32  # or four batches, so that a worker can refill its own
CHUNKS_AHEAD = 4  # for each worker: how far the others may get past a slow chunk
RETRIES = 3  # of a chunk whose worker died
CONNECT_SECONDS = 10

_ALWAYS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # else `uv run` uploads the working folder to workers
}
_LOCALLY = {
    # Despite its name this works on Linux too. Without it Ray finds its address by opening a
    # socket towards a public DNS server, even when given 127.0.0.1, and listens on all interfaces.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    # Keeps this machine's other users out. Given none, Ray would save a token in the home folder.
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": secrets.token_hex(32),
    "RAY_grpc_enable_http_proxy": "0",
    "no_proxy": "",  # nothing may go round the dead proxy
    "NO_PROXY": "",
}


def connect(address: str, local_cpus: int, stack: ExitStack) -> ModuleType:
    """The `ray` module, connected until `stack` closes."""
    stack.callback(os.environ.update, dict(os.environ))
    stack.callback(os.environ.clear)
    os.environ |= _ALWAYS
    arguments = {}
    if address == "local":
        arguments = _private_cluster(local_cpus, stack)
    elif address != "auto":
        _check_reachable(address)
    try:
        import ray  # after the variables are set: it reads some of them on import
    except ImportError:
        raise UsageError('--ray needs Ray: pip install "beamchat[ray]".') from None
    stack.callback(ray.shutdown)
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **arguments)
    except Exception as error:  # Ray raises many kinds, from Python, Cython and gRPC
        raise BeamchatError(
            f"Can't use Ray at {address}: {first_line(error)}\n"
            "Check the address, and that this machine has the cluster's Python, Ray and token "
            "(~/.ray/auth_token, or RAY_AUTH_MODE=disabled if the cluster was started so)."
        ) from error
    return ray


def _private_cluster(cpus: int, stack: ExitStack) -> dict[str, Any]:
    """Set the variables, and return the arguments, that keep a new Ray to this machine."""
    # Even with the dashboard and usage reports off, Ray asks three clouds' metadata services
    # where it is, over HTTP. Its proxy is a port that we hold and never listen on.
    dead = stack.enter_context(socket.socket())
    dead.bind(("127.0.0.1", 0))
    proxy = f"http://127.0.0.1:{dead.getsockname()[1]}"
    os.environ |= _LOCALLY | {"http_proxy": proxy, "HTTP_PROXY": proxy}
    # Ray puts sockets 70 bytes deep in its folder, and a socket's path may have about 100.
    parent = "/tmp" if os.name == "posix" and len(os.fsencode(tempfile.gettempdir())) > 20 else None
    folder = tempfile.TemporaryDirectory(dir=parent, ignore_cleanup_errors=True)
    return {
        "num_cpus": cpus,
        "resources": {"TPU": 0},  # on finding one, Ray asks the cloud's metadata service about it
        "object_store_memory": 128 << 20,  # only prompts and answers pass through it
        "include_dashboard": False,
        "_node_ip_address": "127.0.0.1",
        "_temp_dir": stack.enter_context(folder),
    }


def _check_reachable(address: str) -> None:
    """Ray itself goes on trying a wrong address for minutes."""
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        if not (parts.hostname and parts.port):
            raise ValueError
        socket.create_connection((parts.hostname, parts.port), CONNECT_SECONDS).close()
    except ValueError:
        raise UsageError(f"--ray needs local, auto or HOST:PORT, not {address!r:.80}.") from None
    except OSError as error:
        reason = error.strerror or error
        raise BeamchatError(f"Can't reach Ray at {address}: {reason}. Is it running?") from error


class Cluster:
    def __init__(
        self, model: ModelOptions, settings: BatchSettings, notify: Notify, stack: ExitStack
    ) -> None:
        if settings.ray == "local":
            find_checkpoint(model.model).tensors()  # its workers can't download
        cores, workers = os.cpu_count() or 1, settings.ray_workers
        local_cpus = workers * (model.threads or max(1, cores // workers)) if workers else cores
        ray = connect(str(settings.ray), max(local_cpus, model.threads or 1), stack)
        self._ray, self._settings, self._notify = ray, settings, notify
        self._chunk_rows = 4 * settings.batch_size if settings.batch_size else CHUNK_ROWS
        cpus = [int(node.get("CPU", 0)) for node in self._nodes()]
        share = sum(cpus) // (workers or 1)
        threads = model.threads or min(THREADS, max(cpus), share) or 1
        has_gpus = any(node.get("GPU") for node in self._nodes())
        cpu_only = model.device == "cpu" or model.backend == "native" or model.quantize
        on_gpu = model.device == "cuda" or (has_gpus and not cpu_only)
        self._needs = {"CPU": threads} | ({"GPU": 1} if on_gpu else {})
        if not self._capacity():
            wanted = f"{threads} CPUs" + (" and a GPU" if on_gpu else "")
            if not workers:
                raise UsageError(
                    f"No machine in the cluster has {wanted}. Lower --threads or change --device; "
                    "to wait for an autoscaler, give --ray-workers."
                )
            notify(f"Waiting for the cluster to add a machine with {wanted}.")
        task = ray.remote(num_cpus=threads, num_gpus=int(on_gpu), max_retries=RETRIES, max_calls=0)
        self._task = task(_answer_chunk)
        name, template = find_checkpoint(model.model).locator, model.chat_template
        if template and user_path(template).is_file():  # workers have their own working folder
            template = str(user_path(template).absolute())
        portable = dataclasses.replace(model, model=name, chat_template=template, threads=threads)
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
            if isinstance(cause, BeamchatError | MemoryError):
                raise cause from None
            raise BeamchatError(
                f"Ray could not finish some rows: {first_line(cause)}\nCheck that the workers "
                "have this beamchat and enough memory (or lower --batch-size), then run it again."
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


def _answer_chunk(
    model: bytes, requests: list[Request], batch_size: int | None
) -> tuple[list[Outcome], list[str]]:
    engine, notices = _worker_engine(model)
    return list(engine.results(requests, batch_size)), notices


@functools.lru_cache(maxsize=1)
def _worker_engine(model: bytes) -> tuple[Engine, list[str]]:
    options, expected = pickle.loads(model)
    if fingerprint(options) != expected:
        raise ModelError(f"A worker has another version of {options.model}. Give all the same one.")
    notices: list[str] = []
    return load_engine(options, notices.append), notices
