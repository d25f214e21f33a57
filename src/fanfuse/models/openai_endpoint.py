"""The URL that requests are sent to, and the credentials that are scoped to it."""

import json
import os
import re
from collections.abc import Mapping
from urllib.parse import quote

import httpx2
from openai import Omit

from fanfuse.errors import ConfigError
from fanfuse.runtime.redaction import redact_secrets
from fanfuse.text.sanitization import make_excerpt

_OPENAI_URL = "https://api.openai.com/v1"
_MIN_SECRET_LENGTH = 4  # masking a shorter value would garble messages and protect nothing


class Endpoint:
    """`base_url` omits the query string, which may hold a key."""

    def __init__(self, base_url: str | None, api_key: str | None, headers: Mapping[str, str]) -> None:
        default_url = os.environ.get("OPENAI_BASE_URL") or _OPENAI_URL
        url = _parse_url(default_url if base_url is None else base_url)
        is_openai = url.origin == httpx2.URL(_OPENAI_URL).origin
        # Credentials in the environment are meant for OpenAI and OPENAI_BASE_URL only.
        uses_environment = is_openai or url.origin == _parse_url(default_url).origin
        self._explicit_credentials = (api_key, dict(headers))
        self.key_source = "api_key"
        if api_key is None and uses_environment:
            api_key, self.key_source = os.environ.get("OPENAI_API_KEY"), "OPENAI_API_KEY"
        self.key = _validate_header_value(self.key_source, api_key or "")
        if is_openai and not self.key:
            raise ConfigError(
                "api.openai.com needs a key: set OPENAI_API_KEY or pass api_key. "
                "For another server, pass base_url."
            )
        path = url.path.rstrip("/").removesuffix("/chat/completions")
        self.base_url = str(url.copy_with(path=path, query=None, fragment=None))
        self.url = str(url.copy_with(path=f"{path}/chat/completions", fragment=None))
        headers = {
            name.lower(): _validate_header_value(f"The header {name!r}", value)
            for name, value in headers.items()
        }
        self.headers: dict[str, str | Omit] = {
            **dict.fromkeys(() if uses_environment else _list_environment_headers(), Omit()),
            "authorization": f"Bearer {self.key}" if self.key else Omit(),
            "accept-encoding": "identity",  # `Reply` reads the bytes before they are decoded
            **headers,
        }
        secrets = [self.key, *(value.rpartition(" ")[2] for value in headers.values()), *url.params.values()]
        encodings = {form for text in secrets for form in (text, quote(text, ""), json.dumps(text)[1:-1])}
        self._secrets = sorted((s for s in encodings if len(s) >= _MIN_SECRET_LENGTH), key=len, reverse=True)

    def __reduce__(self) -> tuple[object, ...]:
        """A key from the environment stays out of the pickle. The loading process reads its own."""
        return Endpoint, (self.url, *self._explicit_credentials)

    def redact_message(self, message: str) -> str:
        """Return an excerpt of a server's message, with any echoed credentials masked."""
        for secret in self._secrets:
            message = message.replace(secret, "***")
        return make_excerpt(redact_secrets(message[:2000]), 300)


def _parse_url(base_url: str) -> httpx2.URL:
    try:
        url = httpx2.URL(base_url.strip())
    except httpx2.InvalidURL, AttributeError:
        url = httpx2.URL()
    # Errors never quote the URL: it may hold a password, or be a key in the wrong argument.
    if url.scheme not in ("http", "https") or not url.host:
        raise ConfigError("base_url and OPENAI_BASE_URL must look like http://localhost:8080/v1.")
    if url.userinfo:
        raise ConfigError("A password in the base URL would reach the HTTP logs. Use api_key or headers.")
    return url


def _validate_header_value(name: str, value: object) -> str:
    if not isinstance(value, str) or not re.fullmatch(r"[ -~]*", value.strip()):
        raise ConfigError(f"{name} must be a str of printable ASCII characters.")
    return value.strip()


def _list_environment_headers() -> list[str]:
    """Return the names of the headers that the SDK fills from environment variables."""
    lines = os.environ.get("OPENAI_CUSTOM_HEADERS", "").splitlines()
    return ["openai-organization", "openai-project", *(x.partition(":")[0].strip().lower() for x in lines)]
