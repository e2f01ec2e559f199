"""One request for a completion, from its first byte to its reply's last."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from starlette.requests import ClientDisconnect, Request
from starlette.types import Receive, Scope, Send

from beamchat.chat.display.messages import notice
from beamchat.chat.openai.errors import ApiError
from beamchat.chat.results import Progress, Result
from beamchat.chat.server import wire
from beamchat.chat.server.calls import BodyReading, Call, CallReader
from beamchat.chat.server.settings import ServeSettings
from beamchat.chat.server.worker import Mailbox, Worker, as_api_error


@dataclass
class Service:
    """What all requests share."""

    reader: CallReader
    worker: Worker
    settings: ServeSettings
    requests: int = 0  # running or waiting

    @contextmanager
    def place_in_queue(self) -> Iterator[None]:
        if self.requests >= self.settings.limit_queue:
            message = f"The server has {self.requests} requests, its --limit-queue. Try again soon."
            raise ApiError(429, message, code="rate_limit_exceeded")
        self.requests += 1
        try:
            yield
        finally:
            self.requests -= 1


class Exchange:
    """What may be slow, such as a huge prompt or all its log-probabilities, goes to a thread."""

    def __init__(
        self, service: Service, reading: BodyReading, scope: Scope, receive: Receive, send: Send
    ) -> None:
        self._service, self._reading = service, reading
        self._connection = scope, receive, send
        self._stream = wire.EventStream(send)
        self._results: dict[int, Result] = {}  # by place

    async def run(self) -> None:
        (scope, receive, _), began = self._connection, time.perf_counter()
        try:
            with self._service.place_in_queue():
                limit = self._service.settings.limit_body_mb
                body = await wire.read_bounded(Request(scope, receive), limit)
                await wire.while_connected(receive, self._answer(body))
            outcome = f"200, {self._counts()}"
        except ClientDisconnect:
            outcome = "cancelled, as the client left"
        except Exception as caught:
            error = caught if isinstance(caught, ApiError) else as_api_error(caught)
            if self._stream.begun:
                await self._stream.write(wire.events([error.body()]) + wire.DONE, last=True)
            else:
                await wire.error_response(error)(*self._connection)
            outcome = str(error.status)  # its message may quote the prompt
        notice(f"{scope['path']}: {outcome}, {time.perf_counter() - began:.2f} s")

    async def _answer(self, body: bytes) -> None:
        call = await asyncio.to_thread(self._service.reader.read, self._reading, body)
        with self._service.worker.answering(call.jobs) as mailbox:
            await (self._streamed if call.stream else self._whole)(call, mailbox)

    async def _whole(self, call: Call, mailbox: Mailbox) -> None:
        while len(self._results) < len(call.jobs):
            await self._next(mailbox)
        response = await asyncio.to_thread(
            lambda: wire.json_response(call.reply.whole(self._in_order()))
        )
        await response(*self._connection)

    async def _streamed(self, call: Call, mailbox: Mailbox) -> None:
        reply, write = call.reply, self._stream.write
        await write(wire.events(map(reply.opening, range(len(call.jobs)))))
        while len(self._results) < len(call.jobs):
            place, event = await self._next(mailbox)
            chunks, is_large = reply.chunks(place, event), isinstance(event, Result)
            await write(
                await asyncio.to_thread(wire.events, chunks) if is_large else wire.events(chunks)
            )
        usage = [reply.usage_chunk(self._in_order())] if call.include_usage else []
        await write(wire.events(usage) + wire.DONE, last=True)

    async def _next(self, mailbox: Mailbox) -> tuple[int, Progress | Result]:
        place, event = await mailbox.get()
        if isinstance(event, ApiError):
            raise event
        if isinstance(event, Result):
            self._results[place] = event
        return place, event

    def _in_order(self) -> list[Result]:
        return [self._results[place] for place in range(len(self._results))]

    def _counts(self) -> str:
        usages = [result.usage for result in self._results.values()]
        return (
            f"reused {sum(usage.reused_tokens for usage in usages)} of "
            f"{sum(usage.prompt_tokens for usage in usages)} prompt tokens, "
            f"wrote {sum(usage.completion_tokens for usage in usages)}"
        )


@dataclass(frozen=True, eq=False)
class Endpoint:
    """An ASGI application, where a function would return before its stream had been sent."""

    service: Service
    reading: BodyReading

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await Exchange(self.service, self.reading, scope, receive, send).run()
