"""A disk cache of expensive values, so that an interrupted run resumes."""

import hashlib
import json
import sqlite3
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

_FORMAT_VERSION = 1


class Memo:
    """JSON values under JSON keys. A key must hold every input that determines its value."""

    def __init__(self, directory: Path) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        path = directory / f"quality-v{_FORMAT_VERSION}.sqlite"
        self._lock = threading.Lock()
        self._database = sqlite3.connect(path, timeout=60, isolation_level=None, check_same_thread=False)
        self._database.executescript(
            "PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL;"
            "CREATE TABLE IF NOT EXISTS memo (key TEXT PRIMARY KEY, value TEXT NOT NULL)"
        )

    def get(self, key: Any) -> Any:
        with self._lock:
            row = self._database.execute(
                "SELECT value FROM memo WHERE key = ?", [compute_digest(key)]
            ).fetchone()
        return None if row is None else json.loads(row[0])

    def put(self, key: Any, value: Any) -> None:
        with self._lock:
            self._database.execute(
                "REPLACE INTO memo VALUES (?, ?)", [compute_digest(key), json.dumps(value)]
            )

    def get_many(self, prefix: Any, texts: Sequence[str], compute: Callable[[list[str]], Any]) -> list[Any]:
        """Return a value for each text. `compute` gets the cache misses, in one call."""
        values = {text: self.get([prefix, text]) for text in texts}
        if missing := [text for text, value in values.items() if value is None]:
            for text, value in zip(missing, compute(missing), strict=True):
                self.put([prefix, text], value)
                values[text] = value
        return [values[text] for text in texts]

    def close(self) -> None:
        self._database.close()


def compute_digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()
