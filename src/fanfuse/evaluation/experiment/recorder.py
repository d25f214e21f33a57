"""Records the result of each LLM request on disk, so that a rerun or a resumed run does not repeat it."""

import hashlib
import json
import sqlite3
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from contextlib import closing
from datetime import date
from functools import cache
from typing import Any

from fanfuse.cache_directory import get_cache_directory
from fanfuse.errors import ConfigError, LLMError
from fanfuse.runtime.frameworks import as_callable
from fanfuse.types import LLM, Message, Reply

type Entry = dict[str, Any]
"""A JSON object."""

FORMAT_VERSION = 1
_LOCK_TIMEOUT_SECONDS = 30
_MAX_CONSECUTIVE_FAILURES = 10


class OutageError(LLMError):
    """Many consecutive requests failed."""


class LazyLLM:
    """A local model that is loaded only when a request is not recorded yet."""

    max_parallel_requests = 1

    def __init__(self, load: Callable[[], LLM], cache_key: str) -> None:
        self.load = cache(load)
        self.cache_key = cache_key

    def __call__(self, messages: list[Message]) -> Reply | Awaitable[Reply]:
        return self.load()(messages)


class Recorder:
    """Entries are keyed by the model's name and the request. Without a name they last for one run."""

    def __init__(self, llm: LLM | Any, name: str | None, *, fresh: bool) -> None:
        self.llm: LLM = as_callable(llm, "llm")
        self.name = name or getattr(llm, "cache_key", None)
        self.replay_counts: Counter[str] = Counter()
        """By kind, the number of entries that an earlier run recorded."""
        self._fresh = fresh
        self._failure_count = 0
        self._results: dict[bytes, Entry | LLMError] = {}
        self._store = None if self.name is None else EntryStore()

    def fetch(
        self, kind: str, key_parts: Sequence[object], send_request: Callable[[], Entry]
    ) -> Entry | LLMError:
        """Return the recorded entry, or else that of `send_request`. Only repeated failures are raised."""
        key = hashlib.sha256(json.dumps([self.name, *key_parts]).encode()).digest()
        if key not in self._results:
            entry = self._store.read(key) if self._store and not self._fresh else None
            self.replay_counts[kind] += entry is not None
            self._results[key] = entry or self._record(kind, key, send_request)
        return self._results[key]

    def _record(self, kind: str, key: bytes, send_request: Callable[[], Entry]) -> Entry | LLMError:
        if isinstance(self.llm, LazyLLM):
            self.llm.load()  # so that loading is not timed
        try:
            entry = send_request()
        except LLMError as error:
            self._failure_count += 1
            if self._failure_count < _MAX_CONSECUTIVE_FAILURES:
                return error
            progress = " The earlier ones are recorded." if self._store else ""
            raise OutageError(
                f"{self._failure_count} {kind}s in a row failed. The last: {error}.{progress}"
            ) from None
        self._failure_count = 0
        if self._store:
            self._store.write(key, entry)
        return entry


class EntryStore:
    """Each write is one transaction, so a run can be killed at any point."""

    def __init__(self) -> None:
        self._path = get_cache_directory() / f"rewrites-v{FORMAT_VERSION}" / "plans.sqlite"
        self._execute("CREATE TABLE IF NOT EXISTS plans (key BLOB PRIMARY KEY, plan TEXT NOT NULL)")

    def read(self, key: bytes) -> Entry | None:
        row = self._execute("SELECT plan FROM plans WHERE key = ?", key)
        return json.loads(row[0]) if row else None

    def write(self, key: bytes, entry: Entry) -> None:
        self._execute("REPLACE INTO plans VALUES (?, ?)", key, json.dumps(entry))

    def _execute(self, statement: str, *values: object) -> Any:
        try:
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)  # entries reveal the questions
            with closing(sqlite3.connect(self._path, timeout=_LOCK_TIMEOUT_SECONDS)) as database, database:
                return database.execute(statement, values).fetchone()
        except (OSError, sqlite3.Error) as error:
            raise ConfigError(
                f"Rewrites cannot be recorded: {error}. Delete {self._path} or set FANFUSE_CACHE_DIR."
            ) from error


def serialize_request(messages: Sequence[Message]) -> str:
    """Serialise `messages` for a key. Today's date is masked, so that the key is the same tomorrow."""
    return json.dumps(messages).replace(date.today().isoformat(), "{today}")
