"""The server's API keys, each with the filter that restricts what it can retrieve."""

import hashlib
import os
import re
from collections.abc import Mapping

from fanfuse.errors import ConfigError
from fanfuse.filters import Filter, Where, intersect_filters
from fanfuse.server.errors import ApiError

KEY_VARIABLE = "FANFUSE_SERVER_KEY"

type Keys = str | Mapping[str, Where]


class KeyStore:
    """Holds digests, so that neither memory nor the duration of a lookup reveals a key."""

    def __init__(self, keys: Keys | None) -> None:
        if keys is None:
            keys = os.environ.get(KEY_VARIABLE, "").strip()
        if not keys:
            raise ConfigError(f"The server needs a key: set {KEY_VARIABLE} or pass keys.")
        if not isinstance(keys, str | Mapping):
            raise ConfigError(f"keys must be a str or map each key to a filter, not {type(keys).__name__}.")
        self._filters: dict[bytes, Filter | None] = {}
        for position, (key, where) in enumerate(({keys: None} if isinstance(keys, str) else keys).items(), 1):
            if not isinstance(key, str) or not re.fullmatch(r"[!-~]+", key):
                raise ConfigError(f"Key number {position} must be printable ASCII without spaces.")
            try:
                self._filters[_hash_key(key)] = intersect_filters(where)
            except ConfigError as error:
                raise ConfigError(f"The filter of key number {position} is invalid: {error}") from None

    def authenticate(self, authorization: str) -> Filter | None:
        """Return the filter of the key in an Authorization header."""
        scheme, _, key = authorization.partition(" ")
        digest = _hash_key(key.strip())
        if scheme.lower() != "bearer" or digest not in self._filters:
            message = "Invalid API key. Send the server's key in the header 'Authorization: Bearer KEY'."
            raise ApiError(401, "invalid_api_key", message, headers={"www-authenticate": "Bearer"})
        return self._filters[digest]


def _hash_key(key: str) -> bytes:
    return hashlib.sha256(key.encode()).digest()
