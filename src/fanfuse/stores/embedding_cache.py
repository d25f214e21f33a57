"""Embeddings on disk, by model and text. The texts themselves are not stored."""

import hashlib
import logging
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager

import numpy as np
from numpy.typing import NDArray

from fanfuse.cache_directory import get_cache_directory

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
_KEYS_PER_QUERY = 500
_LOCK_TIMEOUT_SECONDS = 30


class EmbeddingCache:
    """One SQLite file for each model. An unusable cache logs a warning and acts as empty."""

    def __init__(self, model_key: str) -> None:
        self.path = (
            get_cache_directory()
            / f"embeddings-v{FORMAT_VERSION}"
            / f"{_hash_text(model_key).hex()[:32]}.sqlite"
        )
        self._is_usable = True

    def read_vectors(self, texts: Sequence[str]) -> dict[str, NDArray[np.float32]]:
        found = {}
        with self._disable_on_error(), self._open_transaction() as database:
            for start in range(0, len(texts), _KEYS_PER_QUERY):
                by_key = {_hash_text(text): text for text in texts[start : start + _KEYS_PER_QUERY]}
                placeholders = ",".join("?" * len(by_key))
                rows = database.execute(
                    f"SELECT key, vector FROM vectors WHERE key IN ({placeholders})", [*by_key]
                )
                found.update({by_key[key]: np.frombuffer(vector, dtype="<f4") for key, vector in rows})
        return found

    def write_vectors(self, vectors: Mapping[str, NDArray[np.float32]]) -> None:
        if self._is_usable:
            rows = [(_hash_text(text), vector.astype("<f4").tobytes()) for text, vector in vectors.items()]
            with self._disable_on_error(), self._open_transaction() as database:
                database.executemany("INSERT OR IGNORE INTO vectors VALUES (?, ?)", rows)

    @contextmanager
    def _open_transaction(self) -> Iterator[sqlite3.Connection]:
        # Embeddings reveal much of their text, so other users of the machine may not read them.
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with closing(sqlite3.connect(self.path, timeout=_LOCK_TIMEOUT_SECONDS)) as database, database:
            database.execute(
                "CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, vector BLOB NOT NULL)"
            )
            yield database

    @contextmanager
    def _disable_on_error(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            self._is_usable = False
            logger.warning(
                "Embeddings are not being cached: %s. Delete %s or set FANFUSE_CACHE_DIR.", error, self.path
            )


def _hash_text(text: str) -> bytes:
    return hashlib.sha256(text.encode(errors="surrogatepass")).digest()
