"""One request, from its first byte to its reply's last.

What may be slow, such as a huge prompt or all its log-probabilities, goes to a thread.
"""

import asyncio
import time
from collections.abc import Callable, Coroutine, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from beamchat.chat.display.messages import notice
from beamchat.chat.openai.embeddings import embedding_list, read_embedding_request
from beamchat.chat.openai.errors import ApiError
from beamchat.chat.openai.replies import JsonObject
from beamchat.chat.passages.encoders import has_library
from beamchat.chat.results import Result
from beamchat.chat.server import wire
from beamchat.chat.server.calls import BodyReading, Call
from beamchat.chat.server.models import Models
from beamchat.chat.server.settings import ServeSettings
from beamchat.chat.server.worker import Worker, as_api_error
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


@dataclass(frozen=True, eq=False)
class Endpoint:
    """An ASGI application, where a function would return before its stream had been sent."""

    service: Service
    # Sends the reply to a body, and returns its counts for the log.
    answer: Callable[[Service, JsonObject, wire.Connection], Coroutine[Any, Any, str]]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        service, began = self.service, time.perf_counter()
        client = wire.Connection(scope, receive, send)
        try:
            with service.place_in_queue():
                sent = await client.read(service.settings.limit_body_mb)
                body = await asyncio.to_thread(wire.json_object, sent)
                outcome = f"200, {await client.while_open(self.answer(service, body, client))}"
        except ClientDisconnect:
            outcome = "cancelled, as the client left"
        except Exception as caught:
            error = caught if isinstance(caught, ApiError) else as_api_error(caught)
            await client.refuse(error)
            outcome = str(error.status)  # its message may quote the prompt
        notice(f"{scope['path']}: {outcome}, {time.perf_counter() - began:.2f} s")


async def answer_embeddings(service: Service, body: JsonObject, client: wire.Connection) -> str:
    request, model = read_embedding_request(body), service.embedder
    if not has_library():
        raise ApiError(501, 'Embeddings need a package: pip install "beamchat[embeddings]".')
    entries, tokens, cut = list[JsonObject](), 0, 0
    for start in range(0, len(request.texts), _EMBEDDED_AT_ONCE):
        texts = request.texts[start : start + _EMBEDDED_AT_ONCE]
        async with service.embedding:
            entries += request.entries(await asyncio.to_thread(embed_all, model, texts), start)
            read, too_long = await asyncio.to_thread(tokens_read, model, texts)
        tokens, cut = tokens + read, cut + too_long
    notices = [f"{model} reads only the start of {cut} of these texts."] if cut else []
    if body.get("model", model) not in (model, model.rpartition("/")[2]):
        notices.append(f"The server's --embedder is {model}, whatever a request names.")
    await client.reply(lambda: embedding_list(model, entries, tokens, notices))
    return f"read {tokens} tokens"


async def answer_search(
    reading: BodyReading, service: Service, body: JsonObject, client: wire.Connection
) -> str:
    models = service.models
    named = models.find(body.get("model", models.main.id))
    served = named or models.main
    call = Call(served, service.search, service.settings)
    if not named:
        call.notices.append(
            f"{served.id} answers: the model that was named is neither -m nor an --also."
        )
    with ExitStack() as held:
        await models.hold(served, held)
        jobs, reply = await asyncio.to_thread(call.read, reading, body)
        with service.worker.answering(call.engine.scheduler, jobs, held.pop_all().close) as mailbox:
            if call.stream:
                await client.begin_stream(map(reply.opening, range(len(jobs))), reply.failure)
            ended: dict[int, Result] = {}  # by place
            while len(ended) < len(jobs):
                place, event = await mailbox.get()
                if isinstance(event, ApiError):
                    raise event
                if isinstance(event, Result):
                    event = ended[place] = replace(event, notices=[*call.notices, *event.notices])
                if call.stream:
                    await client.stream(reply.chunks(place, event), large=place in ended)
    results = [ended[place] for place in range(len(jobs))]
    if call.stream:
        await client.end_stream([reply.usage_chunk(results)] if call.include_usage else [])
    else:
        await client.reply(lambda: reply.whole(results))
    return (
        f"reused {sum(result.usage.reused_tokens for result in results)} of "
        f"{sum(result.usage.prompt_tokens for result in results)} prompt tokens, "
        f"wrote {sum(result.usage.completion_tokens for result in results)}"
    )
