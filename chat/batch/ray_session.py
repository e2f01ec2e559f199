"""Joins a Ray cluster, or starts one that keeps to this machine."""

import logging
import os
import secrets
import socket
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import ModuleType
from unittest import mock
from urllib.parse import urlsplit

from beamchat.chat.errors import BeamchatError, UsageError

LOCAL = "local"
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
    "RAY_enable_metrics_collection": "0",
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
}
# Even with the dashboard and usage reports off, Ray starts an API server that asks three clouds'
# metadata services where it is. No setting stops that. The other two only cost memory.
_UNSTARTED = ("start_api_server", "start_monitor", "start_log_monitor")
_OBJECT_STORE_BYTES = 128 << 20  # only prompts and answers pass through it


@contextmanager
def ray_session(address: str, local_cpus: int) -> Iterator[ModuleType]:
    """The `ray` module, connected."""
    if address not in (LOCAL, "auto"):
        _check_reachable(address)
    with ExitStack() as stack:
        variables = _ALWAYS | (_LOCALLY if address == LOCAL else {})
        stack.enter_context(mock.patch.dict(os.environ, variables))
        try:
            import ray  # after the variables are set: it reads some of them on import
        except ImportError:
            raise UsageError("--ray needs Ray: pip install 'beamchat[ray]'.") from None
        folder = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        stack.callback(ray.shutdown)
        try:
            if address == LOCAL:
                _start_local(ray, local_cpus, folder)
            else:
                ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
        except Exception as error:  # Ray raises many kinds, from Python, Cython and gRPC
            raise BeamchatError(
                f"Can't use Ray at {address}: {first_line(error)}\n"
                "Check the address, and that the cluster has this machine's Python and Ray."
            ) from error
        yield ray


def first_line(error: BaseException) -> str:
    """Ray's errors run to pages."""
    return (str(error).strip().splitlines() or [type(error).__name__])[0]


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


def _start_local(ray: ModuleType, cpus: int, folder: str) -> None:
    with ExitStack() as stack:
        # A patch fails if a later Ray renames its target, and then Ray is not started at all.
        stack.enter_context(mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False))
        for starter in _UNSTARTED:
            stack.enter_context(mock.patch(f"ray._private.node.Node.{starter}"))
        ray.init(
            LOCAL,
            num_cpus=cpus,
            resources={"TPU": 0},  # on finding one, Ray asks the cloud's metadata service about it
            object_store_memory=_OBJECT_STORE_BYTES,
            include_dashboard=False,
            logging_level=logging.ERROR,
            log_to_driver=False,
            _node_ip_address="127.0.0.1",
            _temp_dir=folder,
        )
