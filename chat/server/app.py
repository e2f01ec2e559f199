"""The routes."""

import asyncio
import time
from collections.abc import AsyncIterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from beamchat.chat.engine.engine import Engine
from beamchat.chat.openai.errors import ApiError
from beamchat.chat.server.calls import CallReader
from beamchat.chat.server.exchange import Endpoint, Service
from beamchat.chat.server.guard import Guard
from beamchat.chat.server.settings import ServeSettings
from beamchat.chat.server.wire import error_response, json_response
from beamchat.chat.server.worker import Worker

_ROUTES = "POST /v1/chat/completions, POST /v1/completions, GET /v1/models and GET /health"


def make_app(engine: Engine, search: Mapping[str, Any], settings: ServeSettings) -> Starlette:
    reader = CallReader(engine, search, settings)
    reader.check_defaults()
    service = Service(reader, Worker(engine.scheduler), settings)
    model = {
        "id": engine.name,
        "object": "model",
        "created": int(time.time()),
        "owned_by": "beamchat",
    }

    async def models(_: Request) -> Response:
        return json_response({"object": "list", "data": [model]})

    async def health(_: Request) -> Response:
        return json_response({"status": "ok", "requests": service.requests})

    @asynccontextmanager
    async def lifespan(_: Starlette) -> AsyncIterator[None]:
        # Up to a thread for each request, so that none waits while others' schemas compile.
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(settings.limit_queue))
        with service.worker.working():
            yield

    cors = Middleware(
        CORSMiddleware,
        allow_origins=settings.allow_origin,
        allow_methods=["*"],
        allow_headers=["*"],
    )
    app = Starlette(
        routes=[
            Route("/v1/chat/completions", Endpoint(service, CallReader.chat), methods=["POST"]),
            Route("/v1/completions", Endpoint(service, CallReader.completion), methods=["POST"]),
            Route("/v1/models", models),
            Route("/health", health),
        ],
        middleware=[*([cors] if settings.allow_origin else []), Middleware(Guard, settings)],
        exception_handlers={HTTPException: _no_such_route},
        lifespan=lifespan,
    )
    app.router.redirect_slashes = False  # a redirect would repeat the request's Host
    return app


async def _no_such_route(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    message = f"There is no {request.method} {request.scope['path']:.80}. There are {_ROUTES}."
    response = error_response(ApiError(error.status_code, message, code="unknown_url"))
    response.headers.update(error.headers or {})
    return response
