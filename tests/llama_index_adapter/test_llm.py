import asyncio
import gc

import pytest
from llama_index.core.callbacks import CallbackManager, LlamaDebugHandler
from llama_index.core.llms import CompletionResponse, MockLLM
from llama_index.llms.openai import OpenAI
from llama_index.llms.openai_like import OpenAILike

from fanfuse import Answerer, ConfigError, Fanout, LLMError
from tests.llama_index_adapter.fakes import PLAN, ScriptedLLM
from tests.support.endpoint import Endpoint, Reply
from tests.support.fakes import Store, list_rewrites

REPLY = "\n".join(PLAN)


class CannotStream(ScriptedLLM):
    def stream_complete(self, prompt, formatted=False, **kwargs):
        raise NotImplementedError


class CannotStreamFormatted(ScriptedLLM):
    def stream_complete(self, prompt, formatted=False, **kwargs):
        if formatted:
            raise NotImplementedError
        yield from super().stream_complete(prompt)


class WithoutDeltas(ScriptedLLM):
    def stream_complete(self, prompt, formatted=False, **kwargs):
        return (CompletionResponse(text=REPLY[:end]) for end in range(len(REPLY) + 1))


@pytest.mark.parametrize("kind", [ScriptedLLM, CannotStream, CannotStreamFormatted, WithoutDeltas])
def test_every_kind_of_model_plans(kind, retrieve):
    fanout = Fanout(Store("a"), kind(), mode="classic")
    result = retrieve(fanout, "question")
    assert (list_rewrites(result), result.failures) == (PLAN[:4], [])
    assert not hasattr(fanout.llm, "acall")  # CustomLLM's async methods block


def test_the_mock_model_plans_and_answers():
    llm = MockLLM(max_tokens=2)
    answer = Answerer(Fanout(Store("a"), llm, mode="full"), llm).answer("question")
    assert (answer.text, list_rewrites(answer.retrieval)) == ("text text", ["text text"])


@pytest.mark.parametrize(
    "fields",
    [
        {"additional_kwargs": {"prompt_tokens": 50, "completion_tokens": 303}},
        {"additional_kwargs": {"prompt_tokens": 50, "completion_tokens": 3, "total_tokens": 353}},
        {"raw": {"usage_metadata": {"prompt_token_count": 50, "total_token_count": 353}}},
        {"raw": {"response": {"status": "completed", "usage": {"input_tokens": 50, "output_tokens": 303}}}},
    ],
    ids=["OpenAI", "xAI", "Gemini", "Responses API"],
)
def test_usage_includes_reasoning_tokens(fields, retrieve):
    class Reasoning(ScriptedLLM):
        def stream_complete(self, prompt, formatted=False, **kwargs):
            yield CompletionResponse(text="lamp ring", delta="lamp ring", **fields)

    usage = retrieve(Fanout(Store("a"), Reasoning(), mode="classic"), "question").usage
    assert (usage.input_tokens, usage.output_tokens, usage.estimated) == (50, 303, False)


class GeminiClientError(Exception):
    """Like google-genai's `ClientError` in an async call, it has `code` and no `status_code`."""

    code, status = 400, "INVALID_ARGUMENT"


async def test_wrong_gemini_key_raises_config_error_in_an_async_call():
    class Gemini(ScriptedLLM):
        async def astream_complete(self, prompt, formatted=False, **kwargs):
            raise GeminiClientError("400 INVALID_ARGUMENT. API key not valid. Please pass a valid API key.")

    with pytest.raises(ConfigError, match="API key"):
        await Fanout(Store("a"), Gemini(), mode="classic").aretrieve("question")


async def test_unimplemented_async_stream_falls_back_to_the_sync_stream():
    class SyncOnly(ScriptedLLM):
        async def astream_complete(self, prompt, formatted=False, **kwargs):
            raise NotImplementedError

    assert (
        list_rewrites(await Fanout(Store("a"), SyncOnly(), mode="classic").aretrieve("question")) == PLAN[:4]
    )


def build_openai_like(endpoint, **kwargs):
    return OpenAILike(model="mock", api_base=endpoint.url, api_key="none", is_chat_model=True, **kwargs)


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("handlers", [[], [LlamaDebugHandler(print_trace_on_end=False)]])
async def test_the_connection_is_closed_once_there_are_enough_queries(is_async, handlers, request):
    request.addfinalizer(gc.enable)
    gc.disable()  # a collection would close it too, and so would the end of the loop
    with Endpoint(Reply(f"{REPLY}\n", ending="hang")) as endpoint:
        llm = build_openai_like(endpoint, callback_manager=CallbackManager(handlers))
        fanout = Fanout(Store("a"), llm, mode="classic")
        result = await fanout.aretrieve("question") if is_async else fanout.retrieve("question")
        assert await asyncio.to_thread(endpoint.requests[0].disconnected.wait, 10)
    assert (list_rewrites(result), result.failures) == (PLAN[:4], [])
    assert hasattr(fanout.llm, "acall")


def test_a_wrong_model_name_is_an_error(retrieve):
    with (
        Endpoint(Reply("No such model", status=404)) as endpoint,
        pytest.raises(ConfigError, match="model name"),
    ):
        retrieve(Fanout(Store("a"), build_openai_like(endpoint), mode="classic"), "question")


def test_a_model_name_that_llama_index_refuses_is_an_error():
    with Endpoint() as endpoint, pytest.raises(ConfigError, match="gpt-4oo"):
        Fanout(Store("a"), OpenAI(model="gpt-4oo", api_base=endpoint.url, api_key="none"))


@pytest.mark.parametrize("reuse_client", [True, False])
def test_only_one_request_retries_after_a_rate_limit(retrieve, reuse_client):
    with Endpoint(Reply("Slow down", status=429, headers={"retry-after-ms": "1"})) as endpoint:
        llm = build_openai_like(endpoint, reuse_client=reuse_client)
        result = retrieve(Fanout(Store("a"), llm, mode="full"), "question")
    assert [failure.stage for failure in result.failures] == ["plan"]
    assert len(endpoint.requests) == result.usage.requests + 3
    assert llm.max_retries == llm._get_client().max_retries == llm._get_aclient().max_retries == 3


@pytest.mark.parametrize("ending", [{"ending": "unfinished"}, {"finish_reason": "length"}])
def test_truncated_line_is_a_failure_and_is_not_searched(retrieve, ending):
    with Endpoint(Reply("lamp ring\nbrass so", **ending)) as endpoint:
        result = retrieve(Fanout(Store("a"), build_openai_like(endpoint), mode="full"), "question")
    assert list_rewrites(result) == ["lamp ring"]
    assert "cut short" in result.failures[0].message


def test_a_whole_last_line_needs_no_line_break(retrieve):
    with Endpoint("lamp ring\nbrass socket") as endpoint:
        result = retrieve(Fanout(Store("a"), build_openai_like(endpoint), mode="classic"), "question")
    assert (list_rewrites(result), result.failures) == (["lamp ring", "brass socket"], [])


@pytest.mark.parametrize(
    "raw",
    [
        {"stop_reason": "max_tokens"},
        {"delta": {"stop_reason": "max_tokens"}},
        {"stopReason": "max_tokens"},
        {"done_reason": "length"},
        {"stop_reason": "refusal"},
        {"finish_reason": "SAFETY"},
        {"messageStop": {"stopReason": "guardrail_intervened"}},
    ],
    ids=["Anthropic", "Anthropic's stream", "Bedrock", "Ollama", "refusal", "Gemini", "guardrail"],
)
def test_unsuccessful_finish_reason_raises_llm_error(raw):
    class Truncating(ScriptedLLM):
        def stream_complete(self, prompt, formatted=False, **kwargs):
            yield CompletionResponse(text="Within", delta="Within", raw=raw)

    with pytest.raises(LLMError, match="cut short"):
        Answerer(Fanout(Store("a"), mode="fast"), Truncating()).answer("question")
