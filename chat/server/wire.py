"""Bytes in and out: a body of bounded size, JSON, server-sent events, and a client that leaves."""

import asyncio
import json
import re
from collections.abc import Callable, Coroutine, Iterable
from typing import Any

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from beamchat.chat.openai.errors import ApiError
from beamchat.chat.openai.replies import JsonObject
from beamchat.chat.openai.requests import without_nulls
from beamchat.chat.server import limits

_HEADERS = {
    401: {"WWW-Authenticate": "Bearer"},
    408: {"Connection": "close"},
    429: {"Retry-After": "1"},
}
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?')


class Connection:
    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._scope, self._receive, self._send = scope, receive, send
        self._failure: Callable[[ApiError], JsonObject] | None = None  # once a stream has begun

    async def read(self, megabytes: int) -> bytes:
        request = Request(self._scope, self._receive)
        body, declared = bytearray(), int(request.headers.get("content-length", 0))
        try:
            async with asyncio.timeout(seconds := limits.BODY_SECONDS):
                chunks = request.stream()
                while max(declared, len(body)) <= megabytes << 20:
                    if not (chunk := await anext(chunks)):
                        return bytes(body)
                    body += chunk
        except TimeoutError:
            raise ApiError(408, f"The body did not arrive within {seconds:g} s.") from None
        message = f"The body is above the server's --limit-body-mb, which is {megabytes}."
        raise ApiError(413, message, code="request_too_large")

    async def while_open(self, work: Coroutine[Any, Any, str]) -> str:
        """Once a body has been read, the only thing still to receive is that the client left."""
        working, leaving = asyncio.ensure_future(work), asyncio.ensure_future(self._receive())
        try:
            await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
            if not working.done():
                raise ClientDisconnect
            return working.result()
        finally:
            working.cancel()
            leaving.cancel()

    async def reply(self, whole: Callable[[], JsonObject]) -> None:
        response = await asyncio.to_thread(lambda: json_response(whole()))
        await response(self._scope, self._receive, self._send)

    async def refuse(self, error: ApiError) -> None:
        if self._failure:
            await self.end_stream([self._failure(error)])
        else:
            await error_response(error)(self._scope, self._receive, self._send)

    async def begin_stream(
        self, values: Iterable[JsonObject], failure: Callable[[ApiError], JsonObject]
    ) -> None:
        self._failure = failure
        headers = [(b"content-type", b"text/event-stream"), (b"cache-control", b"no-cache")]
        await self._send({"type": "http.response.start", "status": 200, "headers": headers})
        await self.stream(values)

    async def stream(self, values: Iterable[JsonObject], *, large: bool = False) -> None:
        data = await asyncio.to_thread(_events, values) if large else _events(values)
        await self._send({"type": "http.response.body", "body": data, "more_body": True})

    async def end_stream(self, values: Iterable[JsonObject]) -> None:
        data = _events(values) + b"data: [DONE]\n\n"
        await self._send({"type": "http.response.body", "body": data})


def json_object(sent: bytes) -> JsonObject:
    """No other thread runs while JSON is parsed, and lists and objects take most of that time."""
    most = limits.MAX_CONTAINERS
    if _openings(sent) > most and _openings(_STRING.sub(b"", sent)) > most:
        raise ApiError(400, f"The body has more than {most:,} lists and objects.")
    try:
        body = json.loads(sent)
    except ValueError as error:
        raise ApiError(400, f"The body is not valid JSON: {error}.") from None
    except RecursionError:
        raise ApiError(400, "The body is nested too deeply.") from None
    if not isinstance(body, dict):
        raise ApiError(400, "The body must be a JSON object.")
    return without_nulls(body)


def json_response(value: object, status: int = 200) -> Response:
    return Response(_encoded(value), status, _HEADERS.get(status), "application/json")


def error_response(error: ApiError) -> Response:
    return json_response(error.body(), error.status)


def _events(values: Iterable[JsonObject]) -> bytes:
    """One that has a type, as a response's do, is named for it."""
    return b"".join(
        (f"event: {value['type']}\n".encode() if "type" in value else b"")
        + b"data: %b\n\n" % _encoded(value)
        for value in values
    )


def _openings(text: bytes) -> int:
    return text.count(b"[") + text.count(b"{")


def _encoded(value: object) -> bytes:
    """In ASCII: a message may quote half a character, and some readers end a line at U+2028."""
    return json.dumps(value, separators=(",", ":")).encode()
