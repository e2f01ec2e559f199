"""Starts the server."""

from collections.abc import Mapping
from typing import Any

from beamchat.chat.errors import UsageError
from beamchat.chat.options.declarations import ModelOptions
from beamchat.chat.server.settings import ServeSettings


def run_server(model: ModelOptions, search: Mapping[str, Any], settings: ServeSettings) -> None:
    raise UsageError("The server is not built yet.")
