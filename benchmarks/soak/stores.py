"""Two simulated stores that hold every tenant's passages, and break when the current case says so."""

import asyncio
import random
import threading
from collections.abc import Mapping
from contextvars import ContextVar

from benchmarks.soak.cases import BLOCKED_STORE, STORES, TENANTS, Case
from fanfuse import Passage

current_case: ContextVar[Case] = ContextVar("current_case")

_SEARCH_SHARE = 0.06
_HANG_SHARE = 1.2
_PASSAGES = {
    tenant: [
        Passage(f"{tenant} sells {colour} {part}s.", f"{tenant}-{colour}-{part}", {"tenant": tenant})
        for colour in ("red", "green", "blue", "white", "brass")
        for part in ("shade", "socket", "cable", "bulb", "switch", "base", "arm", "harp")
    ]
    for tenant in TENANTS
}


class BlockingStore:
    def __init__(self, name: str, deadline: float) -> None:
        self.name = name
        self.blocked: list[threading.Thread] = []
        """The threads that it will never give back."""
        self._deadline = deadline

    def __call__(self, query: str, k: int, *, filter: Mapping[str, str] | None = None) -> list[Passage]:
        threading.Event().wait(self._get_delay())
        return self._search(query, k, filter)

    def _get_fault(self) -> str | None:
        case = current_case.get()
        return case.fault if self.name in case.broken_stores else None

    def _get_delay(self) -> float | None:
        if self._get_fault() == BLOCKED_STORE:
            self.blocked.append(threading.current_thread())
            return None
        return self._deadline * (_HANG_SHARE if self._get_fault() == "store hangs" else _SEARCH_SHARE)

    def _search(self, query: str, k: int, filter: Mapping[str, str] | None) -> list[Passage]:
        if self._get_fault() in ("store fails", "both stores fail"):
            raise ConnectionError(f"{self.name} is down")
        if self._get_fault() == "store hangs":
            raise ConnectionError(f"{self.name} gave up")
        # A search that lost its filter must show as a leak.
        tenants = [filter["tenant"]] if filter else TENANTS
        allowed = [passage for tenant in tenants for passage in _PASSAGES[tenant]]
        return random.Random(self.name + query).sample(allowed, min(k, len(allowed)))


class AsyncStore(BlockingStore):
    async def acall(self, query: str, k: int, *, filter: Mapping[str, str] | None = None) -> list[Passage]:
        if self._get_fault() == "store hangs":
            await asyncio.Event().wait()
        await asyncio.sleep(self._deadline * _SEARCH_SHARE)
        return self._search(query, k, filter)


def make_stores(deadline: float) -> tuple[BlockingStore, AsyncStore]:
    return BlockingStore(STORES[0], deadline), AsyncStore(STORES[1], deadline)
