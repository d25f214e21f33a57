"""Recognises LLM errors that no retry will fix: a rejected API key, model name or base URL."""

import re
from typing import Literal

from fanfuse.errors import ConfigError
from fanfuse.runtime.redaction import describe_error

_UNKNOWN_MODEL = re.compile(
    r"(invalid|unknown|no such|unsupported|not a valid)[ _]model"
    r"|model(\S{0,200} ){0,4}_?(not[ _]found|not exist)",
    re.I,
)
_INVALID_KEY = re.compile(r"(invalid|incorrect)[ _]api[ _]key|api[ _]key.{0,20}(not valid|invalid)", re.I)
_MODERATED = re.compile(r"moderation|flagged", re.I)
_SETTING_DESCRIPTIONS = {
    "key": "the API key or its permissions",
    "model": "the model name",
    "model or address": "the model name or base URL",
}
_STATUS_ATTRIBUTES = ("status_code", "status", "code")  # httpx and requests; aiohttp; Google's SDKs
_MAX_CAUSE_DEPTH = 5


def get_rejected_setting(status: object, message: str) -> Literal["key", "model", "model or address"] | None:
    """Return the setting that an HTTP error rejects, if it is one that every request shares."""
    if status == 401 or (status == 403 and not _MODERATED.search(message)):
        return "key"
    if status in (400, 422):
        return "key" if _INVALID_KEY.search(message) else "model" if _UNKNOWN_MODEL.search(message) else None
    return "model or address" if status in (404, 405) else None


def get_http_status(error: BaseException | None) -> int | None:
    """Return the HTTP error status that an SDK's exception or its `response` holds, if any."""
    response = getattr(error, "response", None)
    candidates = [getattr(owner, name, None) for owner in (error, response) for name in _STATUS_ATTRIBUTES]
    if isinstance(response, dict):  # botocore
        candidates.append(response.get("ResponseMetadata", {}).get("HTTPStatusCode"))
    return next((value for value in candidates if isinstance(value, int) and 400 <= value < 600), None)


def raise_if_llm_misconfigured(error: BaseException) -> None:
    """Raise `ConfigError` for a wrong key or model name, which would degrade every later result."""
    if isinstance(error, ConfigError | ImportError):
        raise error
    cause: BaseException | None = error
    for _ in range(_MAX_CAUSE_DEPTH):  # frameworks wrap their client's error
        status = get_http_status(cause)
        if rejected := get_rejected_setting(status, str(cause)[:4000]):
            # The message may quote the key in a form that redaction misses, so it is not chained either.
            detail = f"{type(error).__name__}, HTTP {status}" if rejected == "key" else describe_error(error)
            raise ConfigError(
                f"The LLM endpoint refused {_SETTING_DESCRIPTIONS[rejected]}: {detail}"
            ) from None
        cause = cause and cause.__cause__
