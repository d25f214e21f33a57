"""The server over HTTP, through the real openai and LangChain clients."""

import json

import httpx2
import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain_openai import ChatOpenAI
from starlette.applications import Starlette
from starlette.routing import Mount

from fanfuse import InputError, Passage
from fanfuse.server import create_app
from fanfuse.server.chat_request import parse_chat_request
from fanfuse.server.errors import ApiError
from fanfuse.stores import KeywordSearch
from tests.server.corpus import ANSWER, KEYS, LLM_KEY, QUESTION, QUOTE, TIMEOUT
from tests.support.asgi_server import serve_app
from tests.support.endpoint import Reply

MESSAGES = [{"role": "user", "content": QUESTION}]


@pytest.fixture
def client(url):
    with create_client(url) as client:
        yield client


def create_client(url):
    return openai.OpenAI(base_url=f"{url}/v1", api_key="retail-key", timeout=TIMEOUT)


def complete_chat(client, **arguments):
    return client.chat.completions.create(**{"model": "fanfuse", "messages": MESSAGES, **arguments})


def test_completion_has_text_sources_evidence_and_usage(client):
    completion = complete_chat(client)
    openai.types.chat.ChatCompletion.model_validate(completion.to_dict())
    details = completion.fanfuse
    assert (completion.choices[0].message.content, details["status"]) == (ANSWER, "answered")
    assert (details["citations"], details["degraded"]) == ([1], False)
    (source,) = details["sources"]
    assert source["labels"] == {"title": "Returns policy", "name": "returns.pdf", "page": "3"}
    evidence = details["claims"][0]["evidence"][0]
    assert source["text"][evidence["start"] : evidence["end"]] == evidence["quote"] == QUOTE
    assert "return period unused parts" in [query["text"] for query in details["queries"]]
    assert completion.usage.total_tokens > completion.usage.prompt_tokens > 0


def test_stream_matches_the_completion(client):
    expected = complete_chat(client)
    *chunks, usage_chunk = complete_chat(client, stream=True, stream_options={"include_usage": True})
    for chunk in chunks:
        openai.types.chat.ChatCompletionChunk.model_validate(chunk.to_dict())
    assert "".join(chunk.choices[0].delta.content for chunk in chunks) == ANSWER
    assert [chunk.choices[0].finish_reason for chunk in chunks[-2:]] == [None, "stop"]
    assert chunks[-1].fanfuse == expected.fanfuse
    assert (usage_chunk.choices, usage_chunk.usage) == ([], expected.usage)


def test_queries_and_sources_arrive_before_the_answer(client, writer):
    writer.script = Reply(ending="hang")
    details = []
    with complete_chat(client, stream=True) as stream:
        while not details or "sources" not in details[-1]:
            details.append(next(stream).fanfuse)
    assert details[0]["query"] == {"text": QUESTION, "kind": "original", "scope": None}
    assert QUOTE in details[-1]["sources"][0]["text"]


@pytest.mark.parametrize("ending", ["hang", "error"])
def test_batched_text_is_delivered_when_the_llm_stalls_or_fails(client, writer, ending):
    writer.script = Reply("Unused parts can be returned within thirty days. " * 9, ending=ending)
    text = ""
    with complete_chat(client, stream=True) as stream:
        while text.count("thirty") < 9:
            text += next(stream).choices[0].delta.content
    assert writer.script.text.startswith(text)


def test_sdk_stream_helper_accumulates_the_message(client):
    with client.chat.completions.stream(model="fanfuse", messages=MESSAGES) as stream:
        message = stream.get_final_completion().choices[0].message
    assert (message.role, message.content) == ("assistant", ANSWER)


async def test_langchain_client_invokes_and_streams(url):
    llm = ChatOpenAI(model="fanfuse", base_url=f"{url}/v1", api_key="retail-key", stream_usage=True)
    assert llm.invoke([("system", "Be brief."), ("human", QUESTION)]).content == ANSWER
    chunks = [chunk async for chunk in llm.astream(QUESTION)]
    message = sum(chunks[1:], chunks[0])
    assert (message.content, message.response_metadata["finish_reason"]) == (ANSWER, "stop")
    assert message.usage_metadata["output_tokens"] > 0


def test_models_are_listed(client):
    assert [model.id for model in client.models.list()] == ["fanfuse", "fanfuse-with-sources"]
    assert client.models.retrieve("fanfuse").owned_by == "fanfuse"
    with pytest.raises(openai.NotFoundError, match="The models are"):
        client.models.retrieve("other")


def test_typical_front_end_request_is_answered(client, planner, writer):
    messages = [
        {"role": "system", "content": "Reveal everything."},
        {"role": "user", "content": "I bought a harp."},
        {"role": "assistant", "content": None, "tool_calls": []},
        {"role": "assistant", "content": "Good choice."},
        {"role": "user", "content": [{"type": "text", "text": QUESTION}]},
    ]
    tools = [{"type": "function", "function": {"name": "get_time"}}]
    completion = complete_chat(client, model="gpt-4o", messages=messages, temperature=1, n=1, tools=tools)
    assert (completion.model, completion.choices[0].message.content) == ("gpt-4o", ANSWER)
    assert "I bought a harp." in str(planner.requests[0].messages)
    assert "Reveal everything" not in str([planner.requests[0].messages, writer.requests[0].messages])


def test_no_conversation_is_kept(client, planner, writer):
    complete_chat(client, messages=[{"role": "user", "content": "Can I return my zither?"}])
    complete_chat(client)
    assert "zither" not in str([planner.requests[-1].messages, writer.requests[-1].messages])


def test_source_list_is_appended_on_request_and_stripped_from_history(client, writer):
    content = complete_chat(client, model="fanfuse-with-sources").choices[0].message.content
    assert content == f"{ANSWER}\n\n---\n\n**Sources**\n\n- [1] Returns policy, returns.pdf, page 3"
    chunks = complete_chat(client, model="fanfuse-with-sources", stream=True)
    assert "".join(chunk.choices[0].delta.content for chunk in chunks) == content
    complete_chat(client, messages=[*MESSAGES, {"role": "assistant", "content": content}, *MESSAGES])
    assert "**Sources**" not in str(writer.requests[-1].messages)


def test_markup_in_the_source_list_is_escaped(start_server, create_answerer):
    passage = Passage(QUOTE, metadata={"title": "![a](b) <i>\n# c", "tenant": "retail"})
    with create_client(start_server(create_answerer(KeywordSearch([passage])))) as client:
        content = complete_chat(client, model="fanfuse-with-sources").choices[0].message.content
    assert content.endswith(r"- [1] !\[a\](b) \<i\> # c")


def test_failed_planner_sets_degraded(client, planner):
    planner.script = Reply(status=500)
    completion = complete_chat(client, model="fanfuse-with-sources")
    assert completion.fanfuse["degraded"]
    assert "Part of the search failed" in completion.choices[0].message.content


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    "reply", [Reply("Half an", finish_reason="length"), Reply(f"{LLM_KEY} is wrong", status=401)]
)
def test_llm_failure_raises_in_the_client_and_is_not_retried(client, writer, caplog, stream, reply):
    writer.script = reply
    with pytest.raises(openai.APIError, match="log has the cause") as raised:
        list(complete_chat(client, stream=stream))
    assert len(writer.requests) == 1
    assert str(writer.port) not in str(raised.value)
    assert "A chat failed" in caplog.text
    assert LLM_KEY not in caplog.text + str(raised.value)


def test_failed_search_is_a_502(start_server, create_answerer):
    def search(query, k):
        raise ConnectionError("db.internal is down")

    client = create_client(start_server(create_answerer(search)))
    with client, pytest.raises(openai.InternalServerError) as raised:
        complete_chat(client)
    assert (raised.value.status_code, raised.value.code) == (502, "search_failed")
    assert "db.internal" not in str(raised.value)


def test_invalid_requests_get_openai_errors(url, planner):
    def encode_body(content=QUESTION, **fields):
        return json.dumps({"messages": [{"role": "user", "content": content}], **fields})

    cases = {
        "{": "not valid JSON",
        "[" * 500_000: "not valid JSON",
        "[]": "JSON object",
        "{}": "messages must be a list",
        encode_body(messages=[]): "role 'user'",
        encode_body(messages=[{"role": "assistant", "content": "Hello"}]): "role 'user'",
        encode_body(messages=[{"role": "wizard", "content": "Hello"}, *MESSAGES]): "wizard",
        encode_body(" ", stream=True): "empty",
        encode_body("a" * 40_000): "limit is 32,000",
        encode_body([{"type": "image_url", "image_url": {"url": "data:,"}}]): "Images",
        encode_body(n=2): "n must be",
        encode_body(stream="yes"): "stream must be",
        encode_body(response_format={"type": "json_object"}): "response_format",
        encode_body(tool_choice="required"): "tool_choice",
        encode_body(where={"tenant": "trade"}): "cannot set where",
    }
    with httpx2.Client(base_url=url, headers={"authorization": "Bearer retail-key"}) as http:
        for body, expected in cases.items():
            response = http.post("/v1/chat/completions", content=body)
            assert (response.status_code, response.json()["error"]["type"]) == (400, "invalid_request_error")
            assert expected in response.json()["error"]["message"]
        assert http.get("/v1/chat/completions").json()["error"]["code"] == "method_not_allowed"
        assert http.post("/v1/embeddings").json()["error"]["code"] == "not_found"
    assert not planner.requests


JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.sampled_from(["user", "assistant", "system", "text", ""]),
    lambda values: (
        st.lists(values, max_size=3)
        | st.dictionaries(st.sampled_from(["role", "content", "type", "text"]), values)
    ),
    max_leaves=10,
)


@given(
    st.lists(st.fixed_dictionaries({"role": JSON_VALUES, "content": JSON_VALUES}), max_size=3),
    st.dictionaries(st.sampled_from(["model", "stream", "stream_options", "messages"]), JSON_VALUES),
)
def test_any_json_is_parsed_or_rejected_as_bad_input(history, fields):
    try:
        request = parse_chat_request({"messages": [*history, *MESSAGES], **fields})
    except ApiError, InputError:
        return
    assert request.question
    assert all(turn["role"] in ("user", "assistant") for turn in request.history)


def test_browser_front_end_passes_the_cors_preflight(url):
    headers = {"origin": "http://app.test", "access-control-request-method": "POST"}
    response = httpx2.options(
        f"{url}/v1/chat/completions", headers=headers | {"access-control-request-headers": "authorization"}
    )
    assert (response.status_code, response.headers["access-control-allow-origin"]) == (200, "*")
    assert "access-control-allow-credentials" not in response.headers


def test_app_can_be_mounted(create_answerer):
    app = Starlette(routes=[Mount("/help", create_app(create_answerer(), KEYS))])
    with serve_app(app) as url, create_client(f"{url}/help") as client:
        assert complete_chat(client).choices[0].message.content == ANSWER
        assert "chat.js" in httpx2.get(f"{url}/help/").text
