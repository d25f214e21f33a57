"""Lets LangChain and LlamaIndex objects stand wherever our own do."""

from importlib import import_module
from typing import Any, Literal

from fanfuse.errors import ConfigError

_ADAPTERS = {"langchain_core": "fanfuse.langchain", "llama_index": "fanfuse.llama_index"}


def as_callable(component: Any, role: Literal["retriever", "llm", "reranker"]) -> Any:
    """A framework's object goes through its adapter's `as_retriever`, `as_llm` or `as_reranker`."""
    if adapter := _find_adapter(component):
        return getattr(adapter, f"as_{role}")(component)
    if not callable(component):
        raise ConfigError(
            f"The {role} must be a callable or a LangChain or LlamaIndex object, "
            f"not {type(component).__name__}."
        )
    return component


def as_passage(found: Any) -> Any:
    """A Document or a scored node as a Passage, and anything else as it is."""
    adapter = _find_adapter(found)
    return adapter.to_passage(found) if adapter else found


def as_message(message: Any) -> Any:
    """Convert a framework's chat message to a dict. Any other value is returned unchanged."""
    adapter = _find_adapter(message)
    return adapter.to_history([message])[0] if adapter else message


def _find_adapter(component: object) -> Any:
    for base in type(component).__mro__:
        if adapter := _ADAPTERS.get(base.__module__.partition(".")[0]):
            return import_module(adapter)
    return None
