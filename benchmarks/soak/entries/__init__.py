"""The entry points of fanfuse. Each module has an `Entry` with `ask(case)` and `aask(case)`."""

from collections.abc import Iterable
from importlib import import_module
from typing import Any

from benchmarks.soak.cases import Outcome
from fanfuse import Retrieval

WINDOW = 10
# Small enough to be full after the warm-up, so that filling it does not look like a leak.
_PLAN_CACHE_SIZE = 32


def make_entry(
    name: str, stores: Any, planner: Any, writer: Any, deadline: float | None, **settings: Any
) -> Any:
    """Imported by name, so that a process that needs one framework does not load the other."""
    settings |= {"timeout": deadline, "window": WINDOW, "plan_cache_size": _PLAN_CACHE_SIZE}
    return import_module(f"{__name__}.{name}").Entry(stores, planner, writer, settings)


def make_outcome(retrieval: Retrieval, passages: Iterable[Any]) -> Outcome:
    return Outcome(retrieval, frozenset(passage.metadata["tenant"] for passage in passages))
