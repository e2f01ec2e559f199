"""One request, from its first byte to its reply's last."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from starlette.requests import ClientDisconnect, Request
from starlette.types import Receive, Scope, Send

from beamchat.chat.display.messages import notice
from beamchat.chat.openai.embeddings import embedding_list, read_embedding_request
from beamchat.chat.openai.errors import ApiError
from beamchat.chat.openai.replies import JsonObject
from beamchat.chat.passages.encoders import has_library
from beamchat.chat.results import Progress, Result
from beamchat.chat.server import wire
from beamchat.chat.server.calls import BodyReading, Call, CallReader
from beamchat.chat.server.models import Models
from beamchat.chat.server.settings import ServeSettings
from beamchat.chat.server.worker import Mailbox, Worker, as_api_error
from beamchat.chat.verbs.embedder import embed_all, tokens_read

_EMBEDDED_AT_ONCE = 16  # texts; then any other request has its turn


@dataclass
class Service:
    """What all requests share."""

    models: Models
    search: Mapping[str, Any]  # the command's options, as `overridable` gives them
    embedder: str
    settings: ServeSettings
    worker: Worker = field(default_factory=Worker)
    embedding: asyncio.Lock = field(default_factory=asyncio.Lock)  # first come, first served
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


class Exchange(ABC):
    """What may be slow, such as a huge prompt or all its log-probabilities, goes to a thread."""

    def __init__(self, service: Service, scope: Scope, receive: Receive, send: Send) -> None:
        self._service = service
        self._connection = scope, receive, send

    async def run(self) -> None:
        (scope, receive, _), began = self._connection, time.perf_counter()
        try:
            with self._service.place_in_queue():
                limit = self._service.settings.limit_body_mb
                sent = await wire.read_bounded(Request(scope, receive), limit)
                body = await asyncio.to_thread(wire.json_object, sent)
                outcome = f"200, {await wire.while_connected(receive, self._answer(body))}"
        except ClientDisconnect:
            outcome = "cancelled, as the client left"
        except Exception as caught:
            error = caught if isinstance(caught, ApiError) else as_api_error(caught)
            await self._refuse(error)
            outcome = str(error.status)  # its message may quote the prompt
        notice(f"{scope['path']}: {outcome}, {time.perf_counter() - began:.2f} s")

    @abstractmethod
    async def _answer(self, body: JsonObject) -> str:
        """Send the reply. Returns its counts, for the log."""

    async def _send(self, reply: Callable[[], JsonObject]) -> None:
        response = await asyncio.to_thread(lambda: wire.json_response(reply()))
        await response(*self._connection)

    async def _refuse(self, error: ApiError) -> None:
        await wire.error_response(error)(*self._connection)


class EmbeddingExchange(Exchange):
    async def _answer(self, body: JsonObject) -> str:
        request, model = read_embedding_request(body), self._service.embedder
        if not has_library():
            raise ApiError(501, "Embeddings need a package: pip install 'beamchat[embeddings]'.")
        entries, tokens, cut = list[JsonObject](), 0, 0
        for start in range(0, len(request.texts), _EMBEDDED_AT_ONCE):
            texts = request.texts[start : start + _EMBEDDED_AT_ONCE]
            async with self._service.embedding:
                entries += request.entries(await asyncio.to_thread(embed_all, model, texts), start)
                read, too_long = await asyncio.to_thread(tokens_read, model, texts)
            tokens, cut = tokens + read, cut + too_long
        notices = [f"{model} reads only the start of {cut} of these texts."] if cut else []
        if body.get("model", model) not in (model, model.rpartition("/")[2]):
            notices.append(f"The server's --embedder is {model}, whatever a request names.")
        await self._send(lambda: embedding_list(model, entries, tokens, notices))
        return f"read {tokens} tokens"


class SearchExchange(Exchange):
    def __init__(
        self, reading: BodyReading, service: Service, scope: Scope, receive: Receive, send: Send
    ) -> None:
        super().__init__(service, scope, receive, send)
        self._reading = reading
        self._stream = wire.EventStream(send)
        self._results: dict[int, Result] = {}  # by place

    async def _answer(self, body: JsonObject) -> str:
        service, models = self._service, self._service.models
        served = models.find(body.get("model", models.main.id))
        reader = CallReader(served or models.main, service.search, service.settings)
        if not served:
            served = models.main
            reader.notices.append(
                f"{served.id} answers: the model that was named is neither -m nor an --also."
            )
        with ExitStack() as held:
            await models.hold(served, held)
            call = self._call = await asyncio.to_thread(reader.read, self._reading, body)
            with service.worker.answering(
                reader.engine.scheduler, call.jobs, held.pop_all().close
            ) as mailbox:
                await (self._streamed if call.stream else self._whole)(call, mailbox)
        return self._counts()

    async def _refuse(self, error: ApiError) -> None:
        if not self._stream.begun:
            return await super()._refuse(error)
        last = wire.events([self._call.reply.failure(error)])
        return await self._stream.write(last + wire.DONE, last=True)

    async def _whole(self, call: Call, mailbox: Mailbox) -> None:
        while len(self._results) < len(call.jobs):
            await self._next(mailbox)
        await self._send(lambda: call.reply.whole(self._in_order()))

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
            event = replace(event, notices=[*self._call.notices, *event.notices])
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

    exchange: Callable[[Scope, Receive, Send], Exchange]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self.exchange(scope, receive, send).run()
