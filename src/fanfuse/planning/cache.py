"""An LRU cache of plans, in which concurrent identical questions share one LLM request."""

import hashlib
import json
import os
import threading
import time
from collections import OrderedDict
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date
from enum import Enum
from typing import Any
from uuid import UUID

from fanfuse.filters import Filter
from fanfuse.planning.plan import Plan


@dataclass(eq=False)
class Lease:
    """Marks the call that is requesting a plan. `future` resolves to None if that call gets none."""

    deadline: float | None
    future: Future[Plan | None] = field(default_factory=Future)
    process_id: int = field(default_factory=os.getpid)
    thread_id: int = field(default_factory=threading.get_ident)

    def can_be_awaited(self, *, blocking: bool) -> bool:
        """Not across a fork, past the deadline, or by blocking the thread that holds the lease."""
        return (
            self.process_id == os.getpid()
            and (self.deadline is None or time.monotonic() < self.deadline)
            and not (blocking and self.thread_id == threading.get_ident())
        )


class PlanCache:
    """Each step is one atomic dict operation, because a lock held during a fork is never released."""

    def __init__(self) -> None:
        self._plans: OrderedDict[bytes, Plan] = OrderedDict()
        self._leases: dict[bytes, Lease] = {}

    def __reduce__(self) -> tuple[type[PlanCache], tuple[()]]:
        return PlanCache, ()

    def get(self, key: bytes) -> Plan | None:
        with suppress(KeyError):
            self._plans.move_to_end(key)
        return self._plans.get(key)

    def acquire_lease(self, key: bytes, lease: Lease) -> Lease:
        """Return the active lease for `key`: an earlier one, or else `lease`."""
        return self._leases.setdefault(key, lease)

    def release_lease(self, key: bytes, lease: Lease, plan: Plan | None, capacity: int) -> None:
        if plan is not None and not plan.failures:
            self._plans[key] = plan
            with suppress(KeyError):
                while len(self._plans) > capacity:
                    self._plans.popitem(last=False)
        if self._leases.get(key) is lease:
            del self._leases[key]
        lease.future.set_result(plan)


def build_cache_key(*values: object) -> bytes | None:
    """Hash `values` by content. Return None if one has no comparable content, as a function does not."""
    try:
        return hashlib.sha256(json.dumps(values, sort_keys=True, default=_serialize).encode()).digest()
    except TypeError, ValueError, RecursionError:
        return None


def _serialize(value: Any) -> Any:
    if isinstance(value, Filter):
        return value.to_dict()
    if isinstance(value, date | UUID | Enum):
        return repr(value)
    if isinstance(value, set | frozenset):
        return sorted(value)
    if hasattr(value, "model_dump"):  # pydantic, which LlamaIndex and Qdrant filters use
        return value.model_dump(serialize_as_any=True)
    raise TypeError(f"{type(value).__name__} cannot be part of a cache key")
