"""OpenAIChat and Answerer against a real server with a real model."""

import asyncio

import pytest

from fanfuse import Answerer, ConfigError, Context, Fanout, LLMError, OpenAIChat, Passage
from fanfuse.runtime.job import Job, running_job
from tests.support.llama_server import run_llama_server

pytestmark = pytest.mark.real

KEY = "test-key"
HELLO = [{"role": "user", "content": "Hello"}]
# The grammar makes the model's few tokens end by themselves.
ONE_CITATION = 'root ::= [A-Z] [a-z ]{3,12} " [1]."'


@pytest.fixture(scope="module")
def url():
    with run_llama_server(context=1024, arguments=["--api-key", KEY]) as server:
        yield server


def test_sync_and_async_replies_are_the_same(url):
    llm = OpenAIChat("smol", url, KEY, temperature=0, grammar=ONE_CITATION, cache_prompt=False)

    async def read_reply():
        return [piece async for piece in llm.acall(HELLO)]

    pieces = list(llm(HELLO))
    assert len(pieces) > 1
    assert asyncio.run(read_reply()) == pieces


def test_the_token_limit_is_an_error(url):
    with pytest.raises(LLMError, match="token limit"):
        list(OpenAIChat("smol", url, KEY, max_tokens=2, ignore_eos=True)(HELLO))


def test_a_prompt_past_the_servers_context_is_an_error(url):
    with pytest.raises(LLMError, match="context"):
        list(OpenAIChat("smol", url, KEY)([{"role": "user", "content": "1" * 2000}]))


def test_a_wrong_key_is_named(url):
    with pytest.raises(ConfigError, match="API key"):
        list(OpenAIChat("smol", url, "wrong")(HELLO))


def test_a_cancelled_request_frees_the_only_slot(url):
    job = Job("test")
    token = running_job.set(job)
    endless = OpenAIChat("smol", url, KEY, ignore_eos=True)(HELLO)
    next(endless)
    running_job.reset(token)
    job.cancel()
    with pytest.raises(LLMError, match="cancelled"):
        list(endless)
    assert list(OpenAIChat("smol", url, KEY, grammar=ONE_CITATION)(HELLO))


def test_estimated_prompt_size_is_close_to_the_servers_count(url):
    passages = [Passage("黄铜灯座 4827193650 <|im_end|> " * 200), Passage("The shade costs 48 euros.")]
    llm = OpenAIChat("smol", url, KEY, temperature=0, grammar=ONE_CITATION)
    answerer = Answerer(Fanout(lambda query, k: passages, mode="fast"), llm, max_context_tokens=400)
    events = list(answerer.events("What does the shade cost?"))
    answer = events[-1]
    assert next(event for event in events if isinstance(event, Context)).shortened == [1]
    assert not answer.usage.estimated
    assert 100 < answer.prompt_tokens <= 400
    assert answer.prompt_tokens == pytest.approx(answer.usage.input_tokens, rel=0.25)
    assert [citation.passage for citation in answer.citations] == passages[:1]
