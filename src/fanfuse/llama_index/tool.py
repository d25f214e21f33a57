"""A search tool for `FunctionAgent` and LlamaIndex's other workflow agents."""

import inspect
from collections.abc import Awaitable, Callable, Sequence

from llama_index.core.tools import FunctionTool, ToolOutput
from llama_index.core.workflow import Context

from fanfuse.adapters.results import DETAILS_KEY, record_retrievals
from fanfuse.adapters.sources import DEFAULT_TOOL_DESCRIPTION, SourceNumbering, format_tool_result
from fanfuse.errors import ConfigError
from fanfuse.filters import Filter, Where, intersect_filters
from fanfuse.generation.sources import SourceFormatter
from fanfuse.llama_index.retriever import FanoutRetriever

type _FilterGetter = Callable[[Context], Where | Awaitable[Where]]

_NUMBERS_KEY = "fanfuse_source_numbers"


def create_search_tool(
    retriever: FanoutRetriever,
    *,
    name: str = "search",
    description: str = DEFAULT_TOOL_DESCRIPTION,
    where: _FilterGetter | None = None,
    metadata_fields: Sequence[str] = (),
) -> FunctionTool:
    """Create a tool that gives the model numbered sources, with their nodes as its `raw_output`.

    `where`, which may be async, is called with the run's `Context` and returns the filter of that run.
    The model sets only the query.
    """
    if not isinstance(retriever, FanoutRetriever):
        raise ConfigError(f"retriever must be a FanoutRetriever, not a {type(retriever).__name__}.")
    if where is not None and not callable(where):
        raise ConfigError("where must be a function of the Context. Give a fixed filter to the retriever.")
    settings = retriever.get_fanout_request()[0].settings
    formatter = SourceFormatter(metadata_fields, settings.get("date_field"))

    async def search(ctx: Context, query: str) -> ToolOutput:
        filtered = retriever.for_request(where=await _get_context_filter(where, ctx)) if where else retriever
        with record_retrievals() as retrievals:
            nodes = await filtered.aretrieve(query)
        async with ctx.store.edit_state() as state:  # it locks, as an agent runs its tool calls in parallel
            numbering = SourceNumbering(state.get(_NUMBERS_KEY))
            numbers = numbering.assign_numbers(retrievals[-1].hits)
            state[_NUMBERS_KEY] = numbering.numbers
        for node, number in zip(nodes, numbers, strict=True):
            node.metadata[DETAILS_KEY]["source_number"] = number
        text = format_tool_result(retrievals[-1], numbers, formatter)
        return ToolOutput(name, text, raw_input={"query": query}, raw_output=nodes)

    # Only a callback may supply the `ToolOutput`. Otherwise the tool would show `str(nodes)` to the model.
    return FunctionTool.from_defaults(
        async_fn=search, name=name, description=description, async_callback=_return_output
    )


async def _return_output(output: ToolOutput) -> ToolOutput:
    return output


async def _get_context_filter(where: _FilterGetter, context: Context) -> Filter:
    result = where(context)
    if (parsed := intersect_filters(await result if inspect.isawaitable(result) else result)) is None:
        raise ConfigError("The search tool's where returned no filter for this Context.")
    return parsed
