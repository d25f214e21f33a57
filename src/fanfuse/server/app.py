"""The ASGI application and its routes."""

import time
from collections.abc import Sequence

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Mount, Route

from fanfuse.arguments import check_count
from fanfuse.errors import ConfigError, InputError
from fanfuse.generation.answerer import Answerer
from fanfuse.generation.sources import SourceFormatter
from fanfuse.server.admission import AdmissionMiddleware, read_json_object
from fanfuse.server.chat_page import create_page_routes, render_markdown
from fanfuse.server.chat_request import MODEL, MODEL_WITH_SOURCES, parse_chat_request
from fanfuse.server.chat_response import ChatResponse
from fanfuse.server.completion import CompletionBuilder
from fanfuse.server.errors import ApiError, handle_error
from fanfuse.server.keys import Keys, KeyStore


def create_app(
    answerer: Answerer,
    keys: Keys | None = None,
    *,
    metadata_fields: Sequence[str] = (),
    max_concurrent_requests: int = 256,
    max_body_bytes: int = 4_000_000,
) -> Starlette:
    """Return an ASGI application that answers Chat Completions requests. It stores no conversation.

    `keys` is one key, or maps each key to its `where` filter or None. It defaults to FANFUSE_SERVER_KEY.
    `metadata_fields` are sent with each source, besides its title, name, page and date.
    """
    if not isinstance(answerer, Answerer):
        raise ConfigError(f"answerer must be an Answerer, not {type(answerer).__name__}.")
    if isinstance(metadata_fields, str):
        raise ConfigError("metadata_fields must be a list of names, not one str.")
    check_count("max_concurrent_requests", max_concurrent_requests, 1, 1_000_000)
    check_count("max_body_bytes", max_body_bytes, 1, 1_000_000_000)
    formatter = SourceFormatter(tuple(metadata_fields), answerer.fanout.settings.get("date_field"))
    models = {
        name: {"id": name, "object": "model", "created": int(time.time()), "owned_by": "fanfuse"}
        for name in (MODEL, MODEL_WITH_SOURCES)
    }

    async def complete_chat(request: Request) -> Response:
        chat = parse_chat_request(await read_json_object(request, max_body_bytes))
        events = answerer.aevents(chat.question, history=chat.history, where=request.scope["fanfuse.where"])
        return ChatResponse(events, CompletionBuilder(chat, formatter), stream=chat.stream)

    async def get_model(request: Request) -> Response:
        if (model := models.get(request.path_params["name"])) is None:
            raise ApiError(404, "model_not_found", f"The models are {' and '.join(models)}.", "model")
        return JSONResponse(model)

    api_routes = [
        Route("/chat/completions", complete_chat, methods=["POST"]),
        Route("/models", JSONResponse({"object": "list", "data": list(models.values())}), methods=["GET"]),
        Route("/models/{name:path}", get_model),
        Route("/markdown", render_markdown, methods=["POST"]),
    ]
    admission = Middleware(AdmissionMiddleware, KeyStore(keys), max_concurrent_requests)
    return Starlette(
        routes=[
            Mount("/v1", routes=api_routes, middleware=[admission]),
            Route("/health", JSONResponse({"status": "ok"}), methods=["GET"]),
            *create_page_routes(),
        ],
        # For front ends that call from a browser. With no cookies, an origin gains nothing without a key.
        middleware=[
            Middleware(CORSMiddleware, allow_origins=["*"], allow_methods=["*"], allow_headers=["*"])
        ],
        exception_handlers=dict.fromkeys((ApiError, HTTPException, InputError), handle_error),
    )
