"""Who may call: whoever has the key or, if there is none, a program on this machine.

A web page can send requests to loopback too. The browser then adds the page's Origin, or, where
the page has pointed a name of its own at this machine, that name as the Host.
"""

import hashlib
import hmac
import re

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from beamchat.chat.openai.errors import ApiError
from beamchat.chat.server.settings import ServeSettings, is_loopback
from beamchat.chat.server.wire import error_response


class Guard:
    def __init__(self, app: ASGIApp, settings: ServeSettings) -> None:
        self._app, self._origins = app, re.compile(settings.origins)
        self._hosts = {*map(_without_port, settings.allow_host)}
        self._key = settings.key and _digest(settings.key)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refused = scope["type"] == "http" and self._refusal(Headers(scope=scope), scope["path"])
        await (error_response(refused) if refused else self._app)(scope, receive, send)

    def _refusal(self, headers: Headers, path: str) -> ApiError | None:
        origin, host = headers.get("origin"), _without_port(headers.get("host", ""))
        if origin is not None and not self._origins.fullmatch(origin):
            message = f"To let this page or app in, start with --allow-origin {origin!r:.100}."
            return ApiError(403, message, code="origin_not_allowed")
        if not (self._key or is_loopback(host) or host in self._hosts):
            message = f"Call this server as localhost, or start it with --allow-host {host!r:.100}."
            return ApiError(403, message, code="host_not_allowed")
        if self._key and path != "/health":
            scheme, _, sent = headers.get("authorization", "").partition(" ")
            is_right = hmac.compare_digest(_digest(sent.strip()), self._key)
            if not is_right or scheme.lower() != "bearer":
                message = "The API key is missing or wrong. Send it as Authorization: Bearer KEY."
                return ApiError(401, message, code="invalid_api_key")
        return None


def _without_port(host: str) -> str:
    return re.sub(r":\d+$", "", host).lower()


def _digest(key: str) -> bytes:
    """Of one length, so that the time a comparison takes tells nothing of the key's."""
    return hashlib.sha256(key.encode()).digest()
