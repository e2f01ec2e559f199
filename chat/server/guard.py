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
        self._app, self._origins = app, settings.allow_origin
        self._key = settings.key and _digest(settings.key)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refused = scope["type"] == "http" and self._refusal(Headers(scope=scope), scope["path"])
        await (error_response(refused) if refused else self._app)(scope, receive, send)

    def _refusal(self, headers: Headers, path: str) -> ApiError | None:
        if "origin" in headers and headers["origin"] not in self._origins:
            message = "Web pages may not call this server, unless --allow-origin names theirs."
            return ApiError(403, message, code="origin_not_allowed")
        if not self._key and not is_loopback(re.sub(r":\d+$", "", headers.get("host", ""))):
            message = "Call this server as localhost or 127.0.0.1. Any other name needs --api-key."
            return ApiError(403, message, code="host_not_allowed")
        if self._key and path != "/health":
            scheme, _, sent = headers.get("authorization", "").partition(" ")
            if (
                not hmac.compare_digest(_digest(sent.strip()), self._key)
                or scheme.lower() != "bearer"
            ):
                message = "The API key is missing or wrong. Send it as Authorization: Bearer KEY."
                return ApiError(401, message, code="invalid_api_key")
        return None


def _digest(key: str) -> bytes:
    """Of one length, so that the time a comparison takes tells nothing of the key's."""
    return hashlib.sha256(key.encode()).digest()
