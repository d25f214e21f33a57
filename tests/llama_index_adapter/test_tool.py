"""The search tool inside a real `FunctionAgent`."""

import json
import re

import pytest
from llama_index.core.agent.workflow import FunctionAgent, ToolCallResult
from llama_index.core.base.llms.types import ToolCallBlock
from llama_index.core.llms import ChatMessage
from llama_index.core.llms.mock import MockFunctionCallingLLM
from llama_index.core.workflow import Context

from fanfuse import ConfigError, Passage
from fanfuse.llama_index import FanoutRetriever, create_search_tool
from tests.support.fakes import Store

RETURNS, SHIPPING, WARRANTY, RIVAL = PASSAGES = [
    Passage(text, metadata={"tenant": tenant, "title": "Help"})
    for text, tenant in [("Returns.", "a"), ("Shipping.", "a"), ("Warranty.", "a"), ("Secret.", "b")]
]


async def get_tenant_filter(context):
    return {"tenant": await context.store.get("tenant")}


def build_agent(store, *steps, where=get_tenant_filter):
    """Each step lists the arguments of its parallel tool calls. An empty step ends the run."""
    remaining = iter(steps)

    def generate(messages, **kwargs):
        calls = [
            ToolCallBlock(tool_call_id=f"{len(messages)}-{index}", tool_name="search", tool_kwargs=arguments)
            for index, arguments in enumerate(next(remaining, []))
        ]
        return (
            ChatMessage(role="assistant", blocks=calls) if calls else ChatMessage("Done.", role="assistant")
        )

    tool = create_search_tool(FanoutRetriever(store, mode="classic", num_queries=0), where=where)
    llm = MockFunctionCallingLLM(response_generator=generate, is_chat_model=True)
    return FunctionAgent(tools=[tool], llm=llm, streaming=False)


async def run_agent(agent, context):
    handler = agent.run("question", ctx=context)
    outputs = [e.tool_output async for e in handler.stream_events() if isinstance(e, ToolCallResult)]
    await handler
    return outputs


async def create_context(agent, **values):
    context = Context(agent)
    for key, value in values.items():
        await context.store.set(key, value)
    return context


def read_sources(output):
    sources = {int(n): text for n, text in re.findall(r'<source id="(\d+)"[^>]*>\n(.*)\n', output.content)}
    assert sources == {node.metadata["fanfuse"]["source_number"]: node.text for node in output.raw_output}
    return sources


async def test_numbers_are_stable_across_parallel_calls_and_a_restored_context():
    store = Store(by_query={"a": [RETURNS, SHIPPING], "b": [SHIPPING, RIVAL], "c": [WARRANTY, RETURNS]})
    agent = build_agent(store, [{"query": "a"}, {"query": "b"}], [], [{"query": "c"}])
    context = await create_context(agent, tenant="a")
    first_run = [read_sources(output) for output in await run_agent(agent, context)]
    numbers = {text: number for sources in first_run for number, text in sources.items()}
    assert sorted(numbers.values()) == [1, 2]
    assert all(numbers[text] == number for sources in first_run for number, text in sources.items())

    restored = Context.from_dict(agent, json.loads(json.dumps(context.to_dict())))
    [output] = await run_agent(agent, restored)
    assert read_sources(output) == {3: "Warranty.", numbers["Returns."]: "Returns."}


async def test_each_context_has_its_own_filter_and_numbers():
    agent = build_agent(Store(*PASSAGES), [{"query": "a"}], [], [{"query": "a"}])
    [first] = await run_agent(agent, await create_context(agent, tenant="a"))
    [second] = await run_agent(agent, await create_context(agent, tenant="b"))
    assert read_sources(first) == {1: "Returns.", 2: "Shipping.", 3: "Warranty."}
    assert read_sources(second) == {1: "Secret."}


async def test_model_cannot_set_the_filter():
    agent = build_agent(
        Store(*PASSAGES), [{"query": "a", "where": {"tenant": "b"}}, {"query": "a", "ctx": {}}]
    )
    assert list(agent.tools[0].metadata.get_parameters_dict()["properties"]) == ["query"]
    outputs = await run_agent(agent, await create_context(agent, tenant="a"))
    assert sorted(output.is_error for output in outputs) == [False, True]
    assert not any("Secret" in output.content for output in outputs)


@pytest.mark.parametrize("where", [get_tenant_filter, lambda context: None, lambda context: {}])
async def test_missing_filter_fails_closed(where):
    store = Store(*PASSAGES)
    agent = build_agent(store, [{"query": "a"}], where=where)
    [output] = await run_agent(agent, Context(agent))
    assert output.is_error
    assert not store.calls


def test_fixed_filter_is_refused():
    with pytest.raises(ConfigError, match="function of the Context"):
        create_search_tool(FanoutRetriever(Store(), mode="fast"), where={"tenant": "a"})
