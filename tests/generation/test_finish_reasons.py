import enum
import json

import pytest
from langchain_openai import ChatOpenAI
from llama_index.llms.openai import OpenAIResponses
from llama_index.llms.openai_like import OpenAILike

from fanfuse import Answerer, Fanout, LLMError, OpenAIChat
from fanfuse.generation.finish_reasons import get_truncation_error
from tests.support.endpoint import Endpoint, Reply
from tests.support.fakes import Store

TEXT = "It costs 4"
CHAT_CLIENTS = {
    "ours": lambda url: OpenAIChat("mock", url),
    "LangChain": lambda url: ChatOpenAI(model="mock", base_url=url, api_key="none"),
    "LlamaIndex": lambda url: OpenAILike(model="mock", api_base=url, api_key="none", is_chat_model=True),
}
RESPONSES_CLIENTS = {
    "LangChain": lambda url: ChatOpenAI(model="gpt-5", base_url=url, api_key="none", use_responses_api=True),
    "LlamaIndex": lambda url: OpenAIResponses(model="gpt-5", api_base=url, api_key="none"),
}


def get_answer_text(client, reply):
    with Endpoint(reply) as endpoint:
        return Answerer(Fanout(Store("a"), mode="fast"), client(endpoint.url)).answer("question").text


def build_responses_stream(last_status):
    def build_event(name, status):
        response = {"id": "r", "object": "response", "model": "gpt-5", "output": [], "status": status}
        return {"type": f"response.{name}", "response": response}

    text = {"type": "response.output_text.delta", "delta": TEXT, "output_index": 0, "content_index": 0}
    events = [
        build_event("created", "in_progress"),
        text,
        *([build_event(last_status, last_status)] if last_status else []),
    ]
    return Reply(raw="".join(f"data: {json.dumps(event)}\n\n" for event in events).encode())


@pytest.mark.parametrize("client", CHAT_CLIENTS)
@pytest.mark.parametrize("reason", ["length", "model_length", "abort", "refusal"])
def test_truncated_reply_raises_llm_error_through_any_client(client, reason):
    with pytest.raises(LLMError, match=f"cut short .*{reason}"):
        get_answer_text(CHAT_CLIENTS[client], Reply(TEXT, finish_reason=reason))


@pytest.mark.parametrize("client", RESPONSES_CLIENTS)
def test_only_a_completed_response_is_an_answer(client):
    assert get_answer_text(RESPONSES_CLIENTS[client], build_responses_stream("completed")) == TEXT
    for status in ("incomplete", "failed", None):
        with pytest.raises(LLMError):
            get_answer_text(RESPONSES_CLIENTS[client], build_responses_stream(status))


def test_success_is_recognised_in_any_spelling():
    reasons = enum.IntEnum("FinishReason", ["STOP", "RECITATION"])
    for reason in (None, "stop", "end_turn", "COMPLETE", "FinishReason.STOP", reasons.STOP):
        assert get_truncation_error(reason) is None
    assert "RECITATION" in str(get_truncation_error(reasons.RECITATION))
