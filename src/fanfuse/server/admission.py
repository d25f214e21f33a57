"""Admits a request: checks its key, then the concurrency limit, then reads a bounded JSON body."""

import asyncio
import json
from typing import Any

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Receive, Scope, Send

from fanfuse.server.errors import ApiError
from fanfuse.server.keys import KeyStore

_BODY_TIMEOUT_SECONDS = 30


class AdmissionMiddleware:
    """Puts the key's filter in `scope["fanfuse.where"]`. A request counts until its response has ended."""

    def __init__(self, app: ASGIApp, keys: KeyStore, max_concurrent_requests: int) -> None:
        self._app = app
        self._keys = keys
        self._limit = max_concurrent_requests
        self._active_count = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope["fanfuse.where"] = self._keys.authenticate(Headers(scope=scope).get("authorization", ""))
        if self._active_count >= self._limit:
            message = f"The server is at its limit of {self._limit:,} concurrent requests. Try again."
            raise ApiError(429, "rate_limit_exceeded", message, headers={"retry-after": "1"})
        self._active_count += 1
        try:
            await self._app(scope, receive, send)
        finally:
            self._active_count -= 1


async def read_json_object(request: Request, max_bytes: int) -> dict[str, Any]:
    body = bytearray()
    try:
        async with asyncio.timeout(_BODY_TIMEOUT_SECONDS):
            async for data in request.stream():
                body += data
                if len(body) > max_bytes:
                    raise ApiError(413, "request_too_large", f"The body is over {max_bytes:,} bytes.")
        fields = json.loads(body)
    except TimeoutError, ClientDisconnect:
        raise ApiError(408, "request_timeout", "The request's body did not arrive in time.") from None
    except (ValueError, RecursionError) as error:
        raise ApiError(400, "invalid_json", f"The body is not valid JSON: {error}.") from None
    if not isinstance(fields, dict):
        raise ApiError(400, "invalid_json", "The body must be a JSON object.")
    return fields
