import asyncio
import itertools
import json
import threading

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from fanfuse import (
    Answer,
    Answerer,
    Citation,
    ConfigError,
    Context,
    FanfuseError,
    Fanout,
    InputError,
    LLMError,
    OpenAIChat,
    Passage,
    Query,
)
from fanfuse.runtime.job import get_current_job
from tests.support.endpoint import Endpoint, Reply
from tests.support.fakes import wait_until

PASSAGES = [Passage("The shade costs 48 euros.", id="shade"), Passage("Returns take 30 days.", id="returns")]


def search_shop(query, k, **options):
    return PASSAGES


def create_answerer(llm, retrievers=search_shop, **settings):
    return Answerer(Fanout(retrievers, mode="fast"), llm, **settings)


def create_llm(*chunks):
    return lambda messages: iter(chunks)


@pytest.fixture(params=["sync", "async"])
def events(request):
    async def collect(answerer, question, **kwargs):
        return [event async for event in answerer.aevents(question, **kwargs)]

    if request.param == "sync":
        return lambda answerer, question, **kwargs: list(answerer.events(question, **kwargs))
    return lambda answerer, question, **kwargs: asyncio.run(collect(answerer, question, **kwargs))


def test_event_order(events):
    seen = events(
        create_answerer(create_llm("Within 30 days [", "2][", "7].", " It is 48 euros [1]\n")), "Price?"
    )
    assert [kind for kind, _ in itertools.groupby(map(type, seen))] == [Query, Context, str, Answer]
    answer = seen[-1]
    assert answer.text == "".join(event for event in seen if isinstance(event, str))
    assert answer.text == "Within 30 days [2][?]. It is 48 euros [1]"
    assert answer.citations == [Citation(2, PASSAGES[1]), Citation(1, PASSAGES[0])]
    assert answer.unmatched == [7]
    assert 0 < answer.timings["retrieve"] <= answer.timings["first_token"] <= answer.timings["total"]
    assert json.loads(answer.to_json())["citations"][0]["passage"]["id"] == "returns"


async def test_all_methods_give_the_same_answer():
    async def llm(messages):
        yield "It is "
        yield "48 [1]."

    answerer = create_answerer(llm)
    stream, astream = answerer.stream("Price?"), answerer.astream("Price?")
    with pytest.raises(FanfuseError, match="to its end"):
        _ = stream.answer
    texts = ["".join(stream), "".join([piece async for piece in astream])]
    answers = [stream.answer, astream.answer, answerer.answer("Price?"), await answerer.aanswer("Price?")]
    assert {*texts, *(answer.text for answer in answers)} == {"It is 48 [1]."}


def test_history_options_and_instructions_arrive(events):
    prompts, filters = [], []
    history = [{"role": "user", "content": "The shade?"}, {"role": "assistant", "content": "It is amber."}]
    answerer = create_answerer(
        lambda messages: prompts.append(messages) or "Yes.",
        lambda query, k, tenant: filters.append(tenant) or PASSAGES,
        instructions="Be {brief}.",
    )
    events(answerer, "Price?", history=iter(history), options={"tenant": "a"})
    assert prompts[0][:-1] == [{"role": "system", "content": "Be {brief}."}, *history]
    assert set(filters) == {"a"}


def test_with_no_hits_the_llm_is_not_called(events):
    calls = []
    *_, context, text, answer = events(create_answerer(calls.append, lambda query, k: []), "Price?")
    assert text == answer.text == "No passages were found for this question."
    assert (calls, context.sources, answer.citations, answer.usage.requests) == ([], [], [], 0)


def test_no_hits_after_a_failed_search_says_so():
    retrievers = {"empty": lambda query, k: [], "broken": lambda query, k: 1 / 0}
    assert "search failed" in create_answerer(create_llm(), retrievers).answer("Price?").text


def test_usage_adds_the_plan_and_the_answer(events):
    with Endpoint(["shade price", "It is 48 [1]."]) as endpoint:
        llm = OpenAIChat("mock", endpoint.url)
        usage = events(Answerer(Fanout(search_shop, llm, mode="classic"), llm), "Price?")[-1].usage
    assert (usage.requests, usage.estimated) == (2, False)
    assert usage.input_tokens == sum(request.prompt_tokens for request in endpoint.requests)


@pytest.mark.parametrize(
    ("reply", "error", "cause"),
    [
        (Reply("It is", ending="cut"), LLMError, "broke off"),
        (Reply("It is", finish_reason="length"), LLMError, "cut short"),
        (Reply(""), LLMError, "empty"),
        (Reply(status=401), ConfigError, "API key"),
    ],
)
def test_failed_reply_raises(events, reply, error, cause):
    with Endpoint(reply) as endpoint, pytest.raises(error, match=cause):
        events(create_answerer(OpenAIChat("mock", endpoint.url)), "Price?")


def test_slow_endless_reply_times_out(events):
    with Endpoint(Reply("It is", ending="drip")) as endpoint, pytest.raises(LLMError, match="time"):
        events(create_answerer(OpenAIChat("mock", endpoint.url), timeout=0.5), "Price?")


def test_another_clients_error_is_described_without_its_key(events, caplog):
    def llm(messages):
        yield "It is"
        raise RuntimeError("Price? failed for sk-0123456789")

    with pytest.raises(LLMError, match=r"RuntimeError: Price\? failed for \*\*\*") as raised:
        events(create_answerer(llm), "Price?")
    assert raised.value.__context__ is None
    assert "RuntimeError" in caplog.text
    assert "Price" not in caplog.text


def test_a_hanging_llm_or_tokenizer_times_out(events, hang):
    for answerer in (
        create_answerer(hang, timeout=0.1),
        create_answerer(create_llm("a"), count_tokens=hang, timeout=0.1),
    ):
        with pytest.raises(LLMError, match="time"):
            events(answerer, "Price?")


def test_an_endless_reply_is_stopped(events):
    with pytest.raises(LLMError, match="ran past"):
        events(create_answerer(lambda messages: itertools.repeat("again " * 100)), "Price?")


def test_a_slow_caller_still_gets_a_reply_that_ended_in_time():
    resume, jobs = threading.Event(), []

    def llm(messages):
        jobs.append(get_current_job())
        yield "It is"
        resume.wait(60)
        yield " 48."

    stream = create_answerer(llm).stream("Price?")
    first = next(stream)
    resume.set()
    assert wait_until(lambda: jobs[0].reader.has_ended)
    jobs[0].deadline = 0  # the time runs out before the caller reads on
    assert first + "".join(stream) == "It is 48."


async def test_a_blocking_tokenizer_leaves_the_loop_running():
    loop = asyncio.get_running_loop()

    def count(text):
        return asyncio.run_coroutine_threadsafe(asyncio.sleep(0, len(text)), loop).result(10)

    assert (await create_answerer(create_llm("Yes."), count_tokens=count).aanswer("Price?")).text == "Yes."


async def test_leaving_a_stream_disconnects():
    with Endpoint(Reply("It is", ending="hang")) as endpoint:
        answerer = create_answerer(OpenAIChat("mock", endpoint.url))
        with answerer.stream("Price?") as stream:
            next(stream)
        async with answerer.astream("Price?") as astream:
            await anext(astream)
        for request in endpoint.requests:
            assert await asyncio.to_thread(request.disconnected.wait, 10)
    remaining_tasks = asyncio.all_tasks() - {asyncio.current_task()}
    await asyncio.wait_for(asyncio.gather(*remaining_tasks, return_exceptions=True), 10)


def test_spans_nest_and_hold_no_text(monkeypatch):
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer", provider.get_tracer)
    create_answerer(create_llm("48 euros [1]")).answer("Price?")
    spans = {span.name: span for span in exporter.get_finished_spans()}
    root = spans["fanfuse.answer_question"]
    assert {spans[f"fanfuse.{name}"].parent.span_id for name in ("retrieve", "pack", "answer")} == {
        root.context.span_id
    }
    assert root.attributes["fanfuse.citations"] == 1
    assert not any(word in span.to_json() for span in spans.values() for word in ("Price", "euros"))


def test_a_history_that_ends_with_the_question_does_not_repeat_it(events):
    prompts = []
    history = [{"role": "user", "content": "Why?"}]
    events(create_answerer(lambda messages: prompts.append(messages) or "So [1]."), "Why?", history=history)
    assert str(prompts[-1]).count("Why?") == 1


def test_a_langchain_model_can_answer(events):
    from langchain_core.language_models import FakeListChatModel

    answer = events(create_answerer(FakeListChatModel(responses=["It is 48 [1]."])), "Price?")[-1]
    assert (answer.text, answer.citations) == ("It is 48 [1].", [Citation(1, PASSAGES[0])])


@pytest.mark.parametrize(
    "settings",
    [
        {"max_context_tokens": 0},
        {"timeout": -1},
        {"instructions": 3},
        {"count_tokens": 3},
        {"max_rounds": 0},
        {"metadata_fields": "team"},
    ],
)
def test_bad_settings_are_named(settings):
    with pytest.raises(ConfigError, match=next(iter(settings))):
        create_answerer(create_llm(), **settings)


def test_an_empty_question_is_an_error(events):
    with pytest.raises(InputError, match="empty"):
        events(create_answerer(create_llm()), " ")
