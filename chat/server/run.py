"""Starts the server, and stops it."""

import errno
import importlib.util
import signal
import socket
import sys
from collections.abc import Mapping
from typing import Any

from beamchat.chat.display.messages import report
from beamchat.chat.errors import BeamchatError, UsageError
from beamchat.chat.options.declarations import ModelOptions, SearchOptions
from beamchat.chat.options.overrides import overridable
from beamchat.chat.server.limits import fit_search
from beamchat.chat.server.models import Models
from beamchat.chat.server.settings import ServeSettings

# Each kernel gives the GIL up, hundreds of times a pass. While another thread is tokenising a
# long prompt, each waits this long to get it back; Python's own interval is 5 ms.
_SWITCH_SECONDS = 1e-4


def run_server(
    model: ModelOptions, search: Mapping[str, Any], embedder: str, settings: ServeSettings
) -> None:
    """Whatever can be refused is, before the model is loaded."""
    if not all(map(importlib.util.find_spec, ("starlette", "uvicorn"))):
        raise UsageError('The server needs Starlette and uvicorn: pip install "beamchat[serve]".')
    from beamchat.chat.server.app import make_app
    from beamchat.chat.server.exchange import Service
    from beamchat.chat.server.http import HttpServer

    fit_search(SearchOptions.of(search), search, settings)
    with listen(settings) as listener:
        models = Models(model, settings)
        server = HttpServer(make_app(Service(models, overridable(search), embedder, settings)))
        sys.setswitchinterval(_SWITCH_SECONDS)
        # uvicorn raises the signal again once the last answer is out, which is no failure.
        # Windows sends no SIGTERM: a service manager's nearest is Ctrl-Break.
        signal.signal(getattr(signal, "SIGBREAK", signal.SIGTERM), server.handle_exit)
        host, port = listener.getsockname()[:2]
        names = ", ".join(served.id for served in models.all)
        report(f"Serving {names} at http://{f'[{host}]' if ':' in host else host}:{port}/v1")
        server.run([listener])


def listen(settings: ServeSettings) -> socket.socket:
    host, port = settings.host.strip("[]"), settings.port
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except (OSError, TypeError, ValueError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            raise BeamchatError(f"Port {port} is in use. Choose another with --port.") from None
        raise BeamchatError(
            f"Can't listen on --host {host!r:.80}, --port {port}: {error}."
        ) from None
    # Connections inherit this. Without it, a reply's body waits 40 ms for its headers' ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
