"""A search tool for `langchain.agents.create_agent` and LangGraph's `ToolNode`."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from langchain_core.documents import Document
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.runnables import Runnable
from langchain_core.tools import BaseTool, StructuredTool, ToolException

from fanfuse.adapters.results import DETAILS_KEY, record_retrievals
from fanfuse.adapters.sources import (
    DEFAULT_TOOL_DESCRIPTION,
    SourceNumbering,
    format_tool_result,
    get_source_key,
)
from fanfuse.errors import ConfigError, InputError
from fanfuse.filters import Filter, Where, intersect_filters
from fanfuse.generation.sources import SourceFormatter
from fanfuse.langchain.binding import FanoutBinding
from fanfuse.langchain.retriever import FanoutRetriever
from fanfuse.langchain.runnables import unwrap_bindings
from fanfuse.retrieval.result import Retrieval

_MAX_TRACKED_STEPS = 1024

# The parallel tool calls of one agent step cannot see each other's messages, so they share a numbering here.
_numberings_by_step: OrderedDict[tuple[Any, ...], SourceNumbering] = OrderedDict()
_numberings_lock = threading.Lock()


def create_search_tool(
    retriever: Runnable[Any, list[Document]],
    *,
    name: str = "search",
    description: str = DEFAULT_TOOL_DESCRIPTION,
    where: Callable[[Any], Where] | None = None,
    metadata_fields: Sequence[str] = (),
) -> BaseTool:
    """Create a tool that gives the model numbered sources, with their documents as its artifact.

    `where` is called with the agent's runtime context and returns the filter of that run. The model sets
    only the query.
    """
    try:
        from langgraph.prebuilt import ToolRuntime
    except ImportError as error:
        raise ImportError("create_search_tool needs LangGraph: pip install langchain") from error
    # Any other may drop `where`, and the model would be shown the documents that a later step removed.
    if not isinstance(inner := unwrap_bindings(retriever), FanoutRetriever):
        raise ConfigError(f"retriever must be a FanoutRetriever, not a {type(inner).__name__}.")
    if not isinstance(retriever, FanoutRetriever | FanoutBinding):
        raise ConfigError(f"retriever is in a {type(retriever).__name__}, which may drop where.")
    if where is not None and not callable(where):
        raise ConfigError(
            "where must be a function of the runtime context. Bind a fixed filter to the retriever."
        )
    date_field = getattr(retriever, "date_field", None)
    formatter = SourceFormatter(metadata_fields, date_field if isinstance(date_field, str) else None)

    def search(query: str, runtime: ToolRuntime[Any, Any]) -> tuple[str, list[Document]]:
        context_filter = _get_context_filter(where, runtime.context)
        try:
            with record_retrievals() as retrievals:
                documents = retriever.invoke(query, where=context_filter)
        except InputError as error:
            raise ToolException(str(error)) from error
        return _number_sources(retrievals[-1], documents, runtime.state, formatter)

    async def asearch(query: str, runtime: ToolRuntime[Any, Any]) -> tuple[str, list[Document]]:
        context_filter = _get_context_filter(where, runtime.context)
        try:
            with record_retrievals() as retrievals:
                documents = await retriever.ainvoke(query, where=context_filter)
        except InputError as error:
            raise ToolException(str(error)) from error
        return _number_sources(retrievals[-1], documents, runtime.state, formatter)

    return StructuredTool.from_function(
        search, asearch, name, description, response_format="content_and_artifact", handle_tool_error=True
    )


def _get_context_filter(where: Callable[[Any], Where] | None, context: Any) -> Filter | None:
    if where is None:
        return None
    try:
        context_filter = intersect_filters(where(context))
    except (AttributeError, LookupError, TypeError) as error:
        raise ConfigError(
            f"The tool's where cannot read the runtime context ({error!r}). Pass context= to the agent."
        ) from error
    if context_filter is None:
        raise ConfigError("The search tool's where returned no filter for this runtime context.")
    return context_filter


def _number_sources(
    retrieval: Retrieval, documents: list[Document], state: Any, formatter: SourceFormatter
) -> tuple[str, list[Document]]:
    messages = state if isinstance(state, list) else _get_member(state, "messages") or []
    numbers = _get_numbering(messages).assign_numbers(retrieval.hits)
    for document, hit, number in zip(documents, retrieval.hits, numbers, strict=True):
        document.metadata[DETAILS_KEY].update(source_number=number, source_key=get_source_key(hit))
    return format_tool_result(retrieval, numbers, formatter), documents


def _get_numbering(messages: Sequence[Any]) -> SourceNumbering:
    """Continue from the artifacts in the conversation, so that numbers outlast the process."""
    numbers = {}
    for message in messages:
        if isinstance(message, ToolMessage) and isinstance(message.artifact, list):
            for document in message.artifact:  # a checkpoint turns each Document into a dict
                details = _get_member(_get_member(document, "metadata"), DETAILS_KEY)
                if key := _get_member(details, "source_key"):
                    numbers[key] = details["source_number"]
    request = next((message for message in reversed(messages) if isinstance(message, AIMessage)), None)
    if request is None:
        return SourceNumbering(numbers)
    step = (request.id, *(call["id"] for call in request.tool_calls), frozenset(numbers.items()))
    with _numberings_lock:
        if len(_numberings_by_step) >= _MAX_TRACKED_STEPS:
            _numberings_by_step.popitem(last=False)
        return _numberings_by_step.setdefault(step, SourceNumbering(numbers))


def _get_member(container: Any, name: str) -> Any:
    return container.get(name) if isinstance(container, Mapping) else getattr(container, name, None)
