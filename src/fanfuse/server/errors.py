"""Errors in OpenAI's format. A client learns the cause only if its own request was at fault."""

import json
import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from fanfuse.errors import InputError, LLMError, SearchError
from fanfuse.runtime.redaction import describe_error

logger = logging.getLogger("fanfuse.server")

# The LLM client has already retried. This header stops OpenAI's SDKs from multiplying those attempts.
_NO_RETRY = {"x-should-retry": "false"}


@dataclass(eq=False)
class ApiError(Exception):
    status: int
    code: str
    message: str
    param: str | None = None
    headers: Mapping[str, str] = field(default_factory=dict)

    def to_dict(self) -> dict[str, Any]:
        kind = "server_error" if self.status >= 500 else "invalid_request_error"
        kind = "rate_limit_error" if self.status == 429 else kind
        return {"error": {"message": self.message, "type": kind, "param": self.param, "code": self.code}}


def to_api_error(error: Exception) -> ApiError:
    """Translate `error`. Other than bad input, its message names hosts and models, so it is only logged."""
    match error:
        case ApiError():
            return error
        case HTTPException():
            code = error.detail.lower().replace(" ", "_")
            return ApiError(error.status_code, code, f"{error.detail}.", headers=error.headers or {})
        case InputError():
            return ApiError(400, "invalid_input", str(error), "messages")
        case SearchError():
            status, code, message = 502, "search_failed", "The search failed."
        case LLMError():
            status, code, message = 502, "llm_failed", "The LLM did not finish the answer."
        case _:
            status, code, message = 500, "internal_error", "The server could not answer."
    logger.error("A chat failed: %s", describe_error(error))
    return ApiError(status, code, f"{message} The server's log has the cause.", headers=_NO_RETRY)


async def handle_error(request: Request, error: Exception) -> Response:
    api_error = to_api_error(error)
    return Response(json.dumps(api_error.to_dict()), api_error.status, api_error.headers, "application/json")
