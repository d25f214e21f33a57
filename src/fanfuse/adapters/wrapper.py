"""The base of the callables that wrap a framework's retriever, LLM or reranker."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from fanfuse.adapters.results import DETAILS_KEY
from fanfuse.types import Passage

FINISH_REASON_KEYS = ("finish_reason", "stop_reason", "stopReason", "done_reason")  # by provider


class ComponentWrapper:
    """Offers `acall` only when it would not block, as the core gives every other call its own thread."""

    _acall: Callable[..., Any]

    def __init__(self, wrapped: Any, *, is_async: bool, is_async_only: bool = False) -> None:
        self.wrapped = wrapped
        self._is_async_only = is_async_only
        if is_async or is_async_only:
            self.acall = self._acall


def index_reranked_passages(returned: Iterable[Passage]) -> list[tuple[int, Passage]]:
    """Pair each passage that a framework's reranker returned with its index in the reranker's input.

    Rerankers rebuild documents and may change their text, so each input carries its rank in its metadata.
    """
    pairs = []
    for passage in returned:
        metadata = dict(passage.metadata)
        if (details := metadata.pop(DETAILS_KEY, None)) is None:
            raise ValueError("the reranker returned a passage that it was not given, or dropped its metadata")
        pairs.append((details["rank"] - 1, replace(passage, metadata=metadata)))
    return pairs
