import asyncio
from unittest.mock import MagicMock

import pytest
from langchain_core.callbacks import AsyncCallbackHandler, BaseCallbackHandler, get_usage_metadata_callback
from langchain_core.language_models import FakeListChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.output_parsers import StrOutputParser
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import create_retriever_tool
from langchain_core.tracers import LangChainTracer
from langchain_core.tracers.context import tracing_v2_enabled
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode

from fanfuse import Answerer, Fanout
from fanfuse.langchain import FanoutRetriever
from tests.langchain_adapter.fakes import (
    PLAN,
    AsyncPlanner,
    HangingRetriever,
    Planner,
    StaticRetriever,
    Trace,
)
from tests.support.endpoint import Endpoint
from tests.support.fakes import wait_until

MODELS = {
    "blocking": Planner,
    "async": AsyncPlanner,
    "chain": lambda: AsyncPlanner() | StrOutputParser(),
    "fallbacks": lambda: AsyncPlanner().with_fallbacks([Planner()]),
    "bound": lambda: AsyncPlanner().with_config(tags=["mine"]),
}


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("mode", ["classic", "full"])
def test_runs_nest_and_end_without_errors(mode, model, invoke):
    trace = Trace()
    retriever = FanoutRetriever(retrievers=StaticRetriever(), llm=MODELS[model](), mode=mode)
    invoke(retriever, "question", {"callbacks": [trace]}, is_done=trace.is_closed)

    assert wait_until(trace.is_closed)
    assert [run.name for run in trace.traced_runs] == ["FanoutRetriever"]
    assert {"question", PLAN[0]} <= {run.inputs["query"] for run in trace.list_runs("retriever")[1:]}
    assert trace.list_runs("llm")
    assert all("nostream" in run.tags for run in trace.list_runs("llm"))
    assert [run.error for run in trace.list_runs() if run.error] == []


@pytest.mark.parametrize("kind", [Planner, AsyncPlanner])
def test_a_model_with_fallbacks_that_is_closed_at_its_first_chunk_ends_its_run(kind, invoke):
    trace = Trace()
    llm = kind(lines=["\n".join(PLAN), "more"]).with_fallbacks([Planner()])
    invoke(
        FanoutRetriever(retrievers=StaticRetriever(), llm=llm, mode="classic"),
        "question",
        {"callbacks": [trace]},
        is_done=trace.is_closed,
    )
    assert wait_until(trace.is_closed)
    assert [run.error for run in trace.list_runs() if run.error] == []


def test_model_exception_is_traced_as_an_error(invoke):
    trace = Trace()
    llm = FakeListChatModel(responses=["a plan"], error_on_chunk_number=1)
    invoke(
        FanoutRetriever(retrievers=StaticRetriever(), llm=llm, mode="classic"),
        "question",
        {"callbacks": [trace]},
    )
    assert "FakeListChatModelError" in trace.list_runs("llm")[0].error


def test_langsmith_gets_each_plan_once_and_without_an_error(invoke):
    client = MagicMock()
    retriever = FanoutRetriever(retrievers=StaticRetriever(), llm=AsyncPlanner(), mode="classic")
    invoke(retriever, "question", {"callbacks": [LangChainTracer(client=client)]})

    def errors():
        updates = [call.kwargs for call in client.update_run.call_args_list]
        return [update["error"] for update in updates if update["name"] == "fanfuse.plan"]

    assert wait_until(errors) == [None]


async def test_an_async_handler_sees_the_plan_end():
    ended = []

    class Handler(AsyncCallbackHandler):
        async def on_llm_end(self, response, **kwargs):
            ended.append(response.generations[0][0].text)

    retriever = FanoutRetriever(retrievers=StaticRetriever(), llm=AsyncPlanner(), mode="classic")
    await retriever.ainvoke("question", {"callbacks": [Handler()]})
    assert await asyncio.to_thread(wait_until, lambda: ended)
    assert ended[0].split("\n")[:4] == PLAN[:4]


class WholeReplyPlanner(FakeListChatModel):
    disable_streaming: bool = True

    async def _agenerate(self, messages, stop=None, run_manager=None, **kwargs):
        await asyncio.Event().wait()


@pytest.mark.parametrize("llm", [AsyncPlanner(delay=60), WholeReplyPlanner(responses=[])])
async def test_cancelling_leaves_no_run_open(llm):
    trace = Trace()
    retriever = FanoutRetriever(retrievers=HangingRetriever(), llm=llm, llm_requests=4)
    task = asyncio.create_task(retriever.ainvoke("question", {"callbacks": [trace]}))
    assert await asyncio.to_thread(wait_until, lambda: len(trace.run_map) == 6)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task

    assert await asyncio.to_thread(wait_until, trace.is_closed)
    assert [run.run_type for run in trace.list_runs() if run.error] == ["retriever", "retriever"]


@pytest.mark.parametrize("model", MODELS)
async def test_only_the_answer_is_streamed_as_events(model):
    retriever = FanoutRetriever(retrievers=StaticRetriever(), llm=MODELS[model](), mode="full")
    chain = retriever | RunnableLambda(str) | FakeListChatModel(responses=["the answer"])
    events = [event async for event in chain.astream_events("question")]
    streamed = [event["data"]["chunk"].text for event in events if event["event"] == "on_chat_model_stream"]
    assert "".join(streamed) == "the answer"
    assert not [
        event for event in events if event["event"].endswith("_stream") and "nostream" in event["tags"]
    ]


class Tokens(BaseCallbackHandler):
    text = ""

    def on_llm_new_token(self, token, **kwargs):
        self.text += token


def test_a_models_own_handler_gets_the_answer_but_not_the_plan():
    tokens = Tokens()
    llm = Planner(lines=["It is brass [1]."], callbacks=[tokens])
    Answerer(Fanout(StaticRetriever(), llm, mode="classic"), llm).answer("question")
    assert len(llm.prompts) == 2
    assert tokens.text == "It is brass [1].\n"


async def test_it_is_a_tool_in_a_graph_whose_messages_hold_no_plan():
    retriever = FanoutRetriever(retrievers=StaticRetriever(), llm=AsyncPlanner(), mode="full", k=1)
    call = {"name": "search", "args": {"query": "question"}, "id": "1"}
    graph = StateGraph(MessagesState)
    graph.add_node("tools", ToolNode([create_retriever_tool(retriever, "search", "Searches the shop.")]))
    graph.add_edge(START, "tools")
    stream = graph.compile().astream({"messages": [AIMessage("", tool_calls=[call])]}, stream_mode="messages")
    assert [(type(message), message.text) async for message, _ in stream] == [(ToolMessage, "text 0")]


def test_a_usage_callback_counts_the_plan_once():
    with Endpoint("brass socket") as endpoint, get_usage_metadata_callback() as usage:
        llm = ChatOpenAI(model="mock", base_url=endpoint.url, api_key="none", stream_usage=True)
        FanoutRetriever(retrievers=StaticRetriever(), llm=llm, mode="classic").invoke("question")
    assert usage.usage_metadata["mock"]["input_tokens"] == endpoint.requests[0].prompt_tokens


def test_ambient_langsmith_tracer_gets_each_plan_once_and_without_an_error():
    client = MagicMock()
    retriever = FanoutRetriever(retrievers=StaticRetriever(), llm=Planner(), mode="classic")
    with tracing_v2_enabled(client=client):
        retriever.invoke("question")

    def list_plan_errors():
        updates = [call.kwargs for call in client.update_run.call_args_list]
        return [update["error"] for update in updates if update["name"] == "fanfuse.plan"]

    assert wait_until(list_plan_errors) == [None]
    assert [call.kwargs["name"] for call in client.create_run.call_args_list].count("fanfuse.plan") == 1
