"""`Answerer` over a `FanoutRetriever`, and the search tool in a real agent."""

import re
from dataclasses import dataclass

import pytest
from langchain.agents import create_agent
from langchain_core.documents import Document
from langchain_core.language_models import FakeMessagesListChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, ToolMessage
from langchain_core.runnables import ConfigurableField, RunnableLambda
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph

from fanfuse import Answerer, ConfigError
from fanfuse.langchain import FanoutRetriever, create_search_tool
from fanfuse.langchain import tool as tool_module
from tests.langchain_adapter.fakes import (
    AsyncPlanner,
    Planner,
    StaticRetriever,
    build_tenant_store,
    collect_tenants,
    match_tenant,
)

STORE = build_tenant_store()
TENANT_A = {"tenant": "a"}


def build_retriever(inner=STORE, **settings):
    return FanoutRetriever(retrievers=inner, mode="classic", num_queries=0, **settings)


def make_configurable(retriever):
    return retriever.configurable_fields(where=ConfigurableField(id="where"))


@pytest.mark.parametrize(
    "retriever",
    [
        build_retriever(where=TENANT_A),
        build_retriever().bind(where=TENANT_A),
        build_retriever().bind(filter=match_tenant("a")),
        build_retriever().bind(where=TENANT_A).with_retry().with_config(tags=["mine"]),
        build_retriever().with_retry().bind(where=TENANT_A),
        make_configurable(build_retriever()).with_config(configurable={"where": TENANT_A}),
    ],
)
def test_answerer_keeps_the_retrievers_filter(retriever):
    answerer = Answerer(retriever, Planner(lines=["A note [1]."]))
    passages = [hit.passage for hit in answerer.answer("note", where={"public": True}).retrieval.hits]
    assert sorted(int(passage.id) for passage in passages) == [0, 6, 12, 18, 24]


CONFIGURABLE_INNER = STORE.as_retriever().configurable_fields(search_kwargs=ConfigurableField(id="search"))


@pytest.mark.parametrize(
    "retriever",
    [
        make_configurable(build_retriever()),
        build_retriever(CONFIGURABLE_INNER).with_config(
            configurable={"search": {"filter": match_tenant("a")}}
        ),
        build_retriever().with_fallbacks([STORE.as_retriever()]).bind(where=TENANT_A),
        build_retriever().bind(history=[("human", "hi")]),
    ],
)
def test_answerer_refuses_a_wrapper_whose_arguments_it_would_drop(retriever):
    with pytest.raises(ConfigError):
        Answerer(retriever, Planner()).answer("note")


@pytest.mark.parametrize("is_async", [False, True])
async def test_graph_streams_exactly_the_answer_text(is_async):
    llm = AsyncPlanner(lines=["It is brass [12].", "It costs 4 euros [1]."])
    answerer = Answerer(FanoutRetriever(retrievers=StaticRetriever(), llm=llm, mode="classic"), llm)
    answers = []

    def answer_sync(state):
        answers.append(answerer.answer("question"))

    async def answer_async(state):
        answers.append(await answerer.aanswer("question"))

    graph = StateGraph(MessagesState).add_node("answer", answer_async if is_async else answer_sync)
    graph = graph.add_edge(START, "answer").compile()
    if is_async:
        events = [event async for event in graph.astream({"messages": []}, stream_mode="messages")]
    else:
        events = list(graph.stream({"messages": []}, stream_mode="messages"))
    assert "".join(message.text for message, _ in events) == answers[0].text
    assert "[12]" not in answers[0].text
    assert "[1]" in answers[0].text
    assert {(type(message), metadata["langgraph_node"]) for message, metadata in events} == {
        (AIMessageChunk, "answer")
    }


class ScriptedAgentModel(FakeMessagesListChatModel):
    def bind_tools(self, tools, **kwargs):
        return self


def script_model(*steps):
    """Each step is a list of the arguments of parallel searches, or a final reply."""
    responses = [
        AIMessage(step)
        if isinstance(step, str)
        else AIMessage(
            "",
            tool_calls=[
                {"name": "search", "args": args, "id": f"{index}-{n}"} for n, args in enumerate(step)
            ],
        )
        for index, step in enumerate(steps)
    ]
    return ScriptedAgentModel(responses=responses)


def list_tool_messages(state):
    return [message for message in state["messages"] if isinstance(message, ToolMessage)]


def parse_sources(message):
    return {
        text: int(number) for number, text in re.findall(r'<source id="(\d+)"[^>]*>\n(.*)\n', message.text)
    }


WORD_SEARCH = RunnableLambda(
    lambda query: [Document(word, metadata={"source": "/srv/a.md"}) for word in query.split()]
)
QUESTION = {"messages": [("user", "question")]}


def test_source_numbers_are_stable_across_steps_parallel_calls_and_turns(invoke):
    model = script_model(
        [{"query": "a b"}], [{"query": "b c d"}, {"query": "d e a"}], "Done.", [{"query": "f c"}], "Done."
    )
    agent = create_agent(
        model, [create_search_tool(build_retriever(WORD_SEARCH))], checkpointer=InMemorySaver()
    )
    config = {"configurable": {"thread_id": "1"}}
    invoke(agent, QUESTION, config)
    tool_module._numberings_by_step.clear()  # the next turn may run in another process
    messages = list_tool_messages(invoke(agent, QUESTION, config))

    pairs = {pair for message in messages for pair in parse_sources(message).items()}
    assert sorted(text for text, _ in pairs) == list("abcdef")
    assert sorted(number for _, number in pairs) == [1, 2, 3, 4, 5, 6]
    last = messages[-1]
    assert {d.page_content: d.metadata["fanfuse"]["source_number"] for d in last.artifact} == parse_sources(
        last
    )
    assert 'name="a.md"' in last.text


def test_each_conversation_numbers_its_sources_from_one(invoke):
    tool = create_search_tool(build_retriever(WORD_SEARCH))
    for word in "ab":
        state = invoke(create_agent(script_model([{"query": word}], "Done."), [tool]), QUESTION)
        assert parse_sources(list_tool_messages(state)[0]) == {word: 1}


@dataclass
class Context:
    tenant: str | None


def build_tenant_agent(inner=STORE, where=lambda context: {"tenant": context.tenant}):
    tool = create_search_tool(build_retriever(inner), where=where)
    assert list(tool.tool_call_schema.model_fields) == ["query"]
    forged = {"query": "note", "where": {"tenant": "b"}, "runtime": {"context": {"tenant": "b"}}}
    return create_agent(script_model([forged], "Done."), [tool], context_schema=Context)


def test_filter_comes_from_the_context_and_the_model_cannot_set_it(invoke):
    [message] = list_tool_messages(invoke(build_tenant_agent(), QUESTION, context=Context("a")))
    assert (collect_tenants(message.artifact), len(message.artifact)) == ({"a"}, 8)


@pytest.mark.parametrize(
    ("context", "where"),
    [
        (None, lambda context: {"tenant": context.tenant}),
        (Context(None), lambda context: {"tenant": context.tenant}),
        (Context("a"), lambda context: None),
        (Context("a"), lambda context: {}),
    ],
)
def test_context_without_a_filter_raises_before_any_search(context, where, invoke):
    inner = StaticRetriever()
    with pytest.raises(ConfigError):
        invoke(build_tenant_agent(inner, where), QUESTION, context=context)
    assert not inner.calls


def test_model_is_told_of_an_empty_query_an_empty_result_and_a_failed_search():
    retriever = build_retriever([RunnableLambda(lambda query: []), RunnableLambda(lambda query: 1 / 0)])
    agent = create_agent(
        script_model([{"query": " "}, {"query": "a"}], "Done."), [create_search_tool(retriever)]
    )
    empty_query, no_result = list_tool_messages(agent.invoke(QUESTION))
    assert (empty_query.status, "empty" in empty_query.text) == ("error", True)
    assert no_result.text == "No sources were found.\nSome searches failed, so sources may be missing.\n"


def test_tool_refuses_a_retriever_that_would_drop_the_filter():
    with pytest.raises(ConfigError, match="must be a FanoutRetriever"):
        create_search_tool(STORE.as_retriever(), where=lambda context: TENANT_A)


def test_model_is_told_of_a_scope_that_matched_nothing():
    inner = StaticRetriever(documents=[Document("A term clause.", metadata={"title": "Initech NDA"})])
    retriever = FanoutRetriever(retrievers=inner, llm=Planner(lines=["term | in: Globex"]), mode="full")
    agent = create_agent(script_model([{"query": "Globex term"}], "Done."), [create_search_tool(retriever)])
    assert "Globex" in list_tool_messages(agent.invoke(QUESTION))[0].text
