"""Decides which LlamaIndex components may run on the event loop. Many of their async methods block."""

import asyncio
import threading
from typing import Any

from llama_index.core.base.base_retriever import BaseRetriever
from llama_index.core.vector_stores.types import BasePydanticVectorStore

from fanfuse.llama_index import compat


class BlockingCall(BaseException):
    """Raised when `_aretrieve` calls `_retrieve` on the event loop. `except Exception` cannot hide it."""


def trap_blocking_calls(retriever: Any) -> Any:
    """Return a copy whose `_retrieve` raises `BlockingCall` in the current task."""
    loop_thread, task = threading.get_ident(), asyncio.current_task()

    def retrieve_off_loop(*args: Any, **kwargs: Any) -> Any:
        if threading.get_ident() == loop_thread and asyncio.current_task() is task:
            raise BlockingCall
        return retriever._retrieve(*args, **kwargs)

    return compat.copy_with_attributes(retriever, {"_retrieve": retrieve_off_loop})


def overrides_method(component: Any, base: type, name: str) -> bool:
    """Whether the class of `component` defines the method anywhere but in `base` and its ancestors."""
    return any(name in vars(cls) for cls in type(component).__mro__ if cls not in base.__mro__)


def is_async_retriever(retriever: BaseRetriever) -> bool:
    """LlamaIndex's default async methods call the blocking ones, so only an override counts."""
    if not overrides_method(retriever, BaseRetriever, "_aretrieve"):
        return False
    if parts := compat.get_vector_parts(retriever):
        has_aquery = overrides_method(parts.store, BasePydanticVectorStore, "aquery")
        return has_aquery and not compat.lacks_async_client(parts.store)
    return all(map(is_async_retriever, list_inner_retrievers(retriever)))


def list_inner_retrievers(retriever: BaseRetriever) -> list[BaseRetriever]:
    values = (v for value in vars(retriever).values() for v in (value if type(value) is list else [value]))
    return [value for value in values if isinstance(value, BaseRetriever)]
