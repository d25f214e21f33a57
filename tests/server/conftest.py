from contextlib import ExitStack

import pytest

from fanfuse import Answerer, Fanout, OpenAIChat
from fanfuse.server import create_app
from fanfuse.stores import KeywordSearch
from tests.server.corpus import ANSWER, KEYS, LLM_KEY, PASSAGES
from tests.support.asgi_server import serve_app
from tests.support.endpoint import Endpoint


@pytest.fixture
def planner():
    with Endpoint("return period unused parts\n") as endpoint:
        yield endpoint


@pytest.fixture
def writer():
    with Endpoint(ANSWER) as endpoint:
        yield endpoint


@pytest.fixture
def create_answerer(planner, writer):
    def create(retriever=None, **settings):
        plan_llm, answer_llm = (OpenAIChat("mock", x.url, LLM_KEY, max_retries=0) for x in (planner, writer))
        settings = {"mode": "full", "timeout": 600, "plan_cache_size": 0} | settings
        return Answerer(Fanout(retriever or KeywordSearch(PASSAGES), plan_llm, **settings), answer_llm)

    return create


@pytest.fixture
def start_server(create_answerer):
    with ExitStack() as stack:

        def start(answerer=None, **options):
            return stack.enter_context(serve_app(create_app(answerer or create_answerer(), KEYS, **options)))

        yield start


@pytest.fixture
def url(start_server):
    return start_server()
