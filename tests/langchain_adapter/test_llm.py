import asyncio
import gc

import pytest
from langchain_core.language_models import (
    FakeListChatModel,
    FakeListLLM,
    FakeMessagesListChatModel,
    FakeStreamingListLLM,
)
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableLambda
from langchain_openai import ChatOpenAI

from fanfuse import Answerer, ConfigError, Fanout, LLMError, Usage
from tests.langchain_adapter.fakes import PLAN, AsyncPlanner, Planner
from tests.support.endpoint import Endpoint, Reply
from tests.support.fakes import Store, list_rewrites

REPLY = "\n".join(PLAN)
REASONED = [{"type": "reasoning", "reasoning": "not a query\n"}, {"type": "text", "text": REPLY}]


async def reply_async(messages):
    return REPLY


@pytest.mark.parametrize(
    "llm",
    [
        FakeListChatModel(responses=[REPLY]),
        FakeListChatModel(responses=[f"<think>\nnot a query\n</think>\n{REPLY}"]),
        FakeMessagesListChatModel(responses=[AIMessage(REASONED)]),
        Planner(disable_streaming=True),
        FakeListLLM(responses=[REPLY]),
        FakeStreamingListLLM(responses=[REPLY]),
        RunnableLambda(lambda messages: REPLY),
        RunnableLambda(reply_async),
    ],
    ids=lambda llm: type(llm).__name__,
)
def test_every_kind_of_model_plans(llm, retrieve):
    result = retrieve(Fanout(Store("a"), llm, mode="classic"), "question")
    assert (list_rewrites(result), result.failures) == (PLAN[:4], [])


def test_only_a_natively_async_model_runs_on_the_loop():
    models = [
        Planner(),
        FakeMessagesListChatModel(responses=[]),
        AsyncPlanner(disable_streaming=True),
        AsyncPlanner(),
        ChatOpenAI(api_key="none"),
    ]
    assert [hasattr(Fanout(Store(), llm).llm, "acall") for llm in models] == [False, False, False, True, True]


def build_chat_openai(endpoint):
    return ChatOpenAI(model="mock", base_url=endpoint.url, api_key="sk-secret123", stream_usage=True)


@pytest.mark.parametrize("is_async", [False, True])
async def test_the_connection_is_closed_once_there_are_enough_queries(is_async, request):
    request.addfinalizer(gc.enable)
    gc.disable()  # a collection would close it too, and so would the end of the loop
    with Endpoint(Reply(f"{REPLY}\n", ending="hang")) as endpoint:
        fanout = Fanout(Store("a"), build_chat_openai(endpoint), mode="classic")
        result = await fanout.aretrieve("question") if is_async else fanout.retrieve("question")
        assert await asyncio.to_thread(endpoint.requests[0].disconnected.wait, 10)
    assert (list_rewrites(result), result.failures) == (PLAN[:4], [])


def test_usage_is_the_endpoints(retrieve):
    with Endpoint("brass ring") as endpoint:
        result = retrieve(Fanout(Store("a"), build_chat_openai(endpoint), mode="classic"), "question")
    assert result.usage == Usage(1, endpoint.requests[0].prompt_tokens, 2)


def test_a_wrong_key_is_an_error(retrieve):
    with (
        Endpoint(Reply("Incorrect key", status=401)) as endpoint,
        pytest.raises(ConfigError, match="API key"),
    ):
        retrieve(Fanout(Store("a"), build_chat_openai(endpoint), mode="classic"), "question")


def test_only_one_of_the_parallel_requests_retries(retrieve):
    with Endpoint(Reply("Slow down", status=429, headers={"retry-after": "0.01"})) as endpoint:
        llm = build_chat_openai(endpoint)
        result = retrieve(
            Fanout(Store("a"), llm.bind(temperature=0), mode="full", llm_requests=4), "question"
        )
    assert "429" in str(result.failures[0])
    assert len(endpoint.requests) == 4 + llm.root_client.max_retries == 6


@pytest.mark.parametrize("fault", [{"ending": "unfinished"}, {"finish_reason": "length"}])
def test_truncated_plan_is_a_failure_and_its_last_line_is_not_searched(fault, retrieve):
    with Endpoint(Reply("brass ring\nshade ho", **fault)) as endpoint:
        result = retrieve(Fanout(Store("a"), build_chat_openai(endpoint), mode="classic"), "question")
    assert (list_rewrites(result), [failure.stage for failure in result.failures]) == (
        ["brass ring"],
        ["plan"],
    )


@pytest.mark.parametrize(
    "ending",
    [
        {"stop_reason": "max_tokens"},
        {"stopReason": "max_tokens"},
        {"done_reason": "length"},
        {"finish_reason": "MAX_TOKENS"},
    ],
    ids=["Anthropic", "Bedrock", "Ollama", "Gemini"],
)
def test_truncated_reply_of_any_provider_raises_llm_error(ending):
    llm = FakeMessagesListChatModel(responses=[AIMessage("It costs 4", response_metadata=ending)])
    with pytest.raises(LLMError, match="cut short"):
        Answerer(Fanout(Store("a"), mode="fast"), llm).answer("question")


@pytest.mark.parametrize(
    "ending",
    [
        {"stop_reason": "refusal"},
        {"stop_reason": "model_context_window_exceeded"},
        {"finish_reason": "SAFETY"},
        {"stopReason": "guardrail_intervened"},
    ],
)
def test_unsuccessful_finish_reason_raises_llm_error(ending):
    llm = FakeMessagesListChatModel(responses=[AIMessage("It costs 4", response_metadata=ending)])
    with pytest.raises(LLMError):
        Answerer(Fanout(Store("a"), mode="fast"), llm).answer("question")


@pytest.mark.parametrize("output_tokens", [502, 2], ids=["in output_tokens", "in total_tokens only"])
def test_usage_counts_reported_reasoning_tokens(output_tokens):
    usage = {"input_tokens": 10, "output_tokens": output_tokens, "total_tokens": 512}
    llm = FakeMessagesListChatModel(responses=[AIMessage("brass ring", usage_metadata=usage)])
    assert Fanout(Store("a"), llm, mode="classic").retrieve("question").usage == Usage(1, 10, 502)


@pytest.mark.parametrize(
    "message",
    [
        AIMessage([{"type": "reasoning", "reasoning": "x" * 4000}, {"type": "text", "text": REPLY}]),
        AIMessage(REPLY, additional_kwargs={"reasoning_content": "x" * 4000}),
    ],
)
def test_estimated_usage_counts_reasoning_text(message):
    llm = FakeMessagesListChatModel(responses=[message])
    usage = Fanout(Store("a"), llm, mode="classic").retrieve("question").usage
    assert usage.estimated
    assert 1000 <= usage.output_tokens < 1100
