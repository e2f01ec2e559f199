"""The routes."""

import asyncio
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from functools import partial

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from beamchat.chat.openai.errors import ApiError
from beamchat.chat.server.calls import Call
from beamchat.chat.server.exchange import Endpoint, Service, answer_embeddings, answer_search
from beamchat.chat.server.guard import Guard
from beamchat.chat.server.wire import error_response, json_response

_SEARCHES = {
    "/v1/chat/completions": partial(answer_search, Call.chat),
    "/v1/responses": partial(answer_search, Call.response),
    "/v1/completions": partial(answer_search, Call.completion),
}
_ROUTES = f"POST {', '.join(_SEARCHES)} and /v1/embeddings; and GET /v1/models and /health"


def make_app(service: Service) -> Starlette:
    """Loads the main model, and tries the command's search options on it."""
    models, settings = service.models, service.settings
    models.main.load()
    Call(models.main, service.search, settings).check_defaults()

    async def all_models(_: Request) -> Response:
        return json_response({"object": "list", "data": [served.card() for served in models.all]})

    async def one_model(request: Request) -> Response:
        if served := models.find(name := request.path_params["name"]):
            return json_response(served.card())
        message = f"The server has no model {name!r:.80}. /v1/models lists those that it has."
        return error_response(ApiError(404, message, param="model", code="model_not_found"))

    async def health(_: Request) -> Response:
        return json_response({"status": "ok", "requests": service.requests})

    @asynccontextmanager
    async def lifespan(_: Starlette) -> AsyncIterator[None]:
        # Up to a thread for each request, so that none waits while others' schemas compile.
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(settings.limit_queue))
        with service.worker.working():
            yield

    posts = {path: Endpoint(service, answer) for path, answer in _SEARCHES.items()}
    posts["/v1/embeddings"] = Endpoint(service, answer_embeddings)
    cors = Middleware(
        CORSMiddleware,
        allow_origin_regex=settings.origins,
        allow_methods=["*"],
        allow_headers=["*"],
    )
    app = Starlette(
        routes=[
            *(Route(path, endpoint, methods=["POST"]) for path, endpoint in posts.items()),
            Route("/v1/models", all_models),
            Route("/v1/models/{name:path}", one_model),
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
