import asyncio
import contextvars
import copy
import functools
import json
import pickle
import threading
from datetime import date

import pytest

from fanfuse import ConfigError, Fanout, InputError, Passage, Query, Route
from fanfuse.limits import MAX_HISTORY_MESSAGES, MAX_QUESTION_CHARS
from tests.support.fakes import ScriptedLLM, Store, list_rewrites, list_texts, wait_until


async def coroutine_llm(messages):
    return "alpha\nbeta"


async def streaming_llm(messages):
    for piece in ("al", "pha\nbe", "ta"):
        yield piece


async def llm_that_returns_a_stream(messages):
    return streaming_llm(messages)


async def llm_that_returns_an_iterator(messages):
    return iter(["alpha\n", "beta"])


@pytest.mark.parametrize(
    "llm",
    [
        lambda messages: "alpha\nbeta",
        lambda messages: ["alpha\n", "", "beta"],
        lambda messages: coroutine_llm(messages),
        lambda messages: streaming_llm(messages),
        functools.partial(coroutine_llm),
        coroutine_llm,
        streaming_llm,
        llm_that_returns_a_stream,
        llm_that_returns_an_iterator,
    ],
)
def test_every_kind_of_llm_with_every_kind_of_retriever(llm, retrieve):
    async def vector(query, k):
        return [Passage(query, id=7, score=1)]

    def lazy(query, k):
        yield Passage(query)

    result = retrieve(Fanout([vector, lazy, lambda query, k: vector(query, k)], llm, mode="classic"), "q")
    assert result.queries == [Query("q", "original"), Query("alpha", "rewrite"), Query("beta", "rewrite")]
    assert (list_texts(result), result.failures) == (["q", "alpha", "beta"], [])
    assert [vote.retriever for vote in result.hits[0].votes] == ["vector", "lazy", "retriever"]
    assert result.hits[0].passage.id == "7"


@pytest.mark.parametrize("slow", ["a", "b"])
def test_weights_and_ties_are_independent_of_completion_order(slow, retrieve):
    stores = {name: Store(name, delay=0.02 * (name == slow)) for name in "ab"}
    fanout = Fanout(stores, mode="classic", num_queries=0)
    assert list_texts(retrieve(fanout, "q")) == ["a", "b"]
    assert list_texts(retrieve(fanout.with_settings(weights={"a": 0.1, "b": 0.9}), "q")) == ["b", "a"]


def test_window_is_asked_for_and_enforced(retrieve):
    store = Store("a", "b", "c")
    assert list_texts(retrieve(Fanout(store, mode="classic", num_queries=0, window=2), "q")) == ["a", "b"]
    retrieve(Fanout(store, mode="classic", num_queries=0, top_k=50), "q")
    assert [k for _, k, _ in store.calls] == [2, 50]


def test_question_is_searched_while_the_llm_writes(retrieve):
    store = Store("a")
    llm = lambda messages: "alpha" if wait_until(lambda: store.calls) else ""  # noqa: E731
    assert list_rewrites(retrieve(Fanout(store, llm, mode="classic"), "q")) == ["alpha"]


def test_searches_run_at_once_up_to_the_cap(retrieve):
    together, running, peaks = threading.Barrier(3, timeout=10), [], []

    def search(query, k):
        running.append(query)
        peaks.append(len(running))
        together.wait()
        running.remove(query)
        return []

    fanout = Fanout(search, lambda m: "a\nb\nc\nd\ne", mode="classic", num_queries=5, max_concurrency=3)
    result = retrieve(fanout, "q")
    assert (result.failures, result.hits, result.searches, max(peaks)) == ([], [], 6, 3)


def test_queries_that_are_ready_together_go_in_one_batch(retrieve):
    class Batching(Store):
        def search_many(self, queries, k, **options):
            self.calls.append((queries, k, options))
            return [[Passage(query)] for query in queries]

    store = Batching("q")
    result = retrieve(Fanout(store, lambda messages: "a\nb\n", mode="classic"), "q", options={"x": 1})
    assert (["a", "b"], 20, {"x": 1}) in store.calls
    assert list_texts(result) == ["q", "a", "b"]


def test_every_search_gets_its_own_copy_of_the_options(retrieve):
    tenants = []

    def search(query, k, filter):
        tenants.append(filter.pop("tenant"))
        return [Passage("Some passage about Brass Sockets")]

    options = {"filter": {"tenant": "a"}}
    result = retrieve(Fanout(search, ScriptedLLM("alpha", "beta"), mode="full"), "q", options=options)
    assert tenants == ["a"] * result.searches
    assert (result.failures, options) == ([], {"filter": {"tenant": "a"}})


@pytest.mark.parametrize("options", [{"filter": 1}, {"k": 1}])
def test_option_that_a_retriever_cannot_take_stops_the_call(options, retrieve):
    store, llm = Store("a"), ScriptedLLM("alpha")
    with pytest.raises(ConfigError, match="cannot apply the options"):
        retrieve(Fanout({"store": store, "deaf": lambda query, k: []}, llm), "q", options=options)
    assert store.calls == llm.prompts == []


def test_context_variables_reach_the_searches(retrieve):
    tenant = contextvars.ContextVar("tenant")
    tenant.set("a")

    async def async_search(query, k):
        return [Passage(tenant.get())]

    fanout = Fanout([async_search, lambda query, k: [Passage(tenant.get())]], mode="classic", num_queries=0)
    assert [(hit.passage.text, len(hit.votes)) for hit in retrieve(fanout, "q").hits] == [("a", 2)]


@pytest.mark.parametrize(
    ("question", "history", "cause"),
    [
        (" \n", None, "empty"),
        (None, None, "must be a str"),
        ("x" * (MAX_QUESTION_CHARS + 1), None, "limit"),
        ("q", "hello", "list of"),
        ("q", ["hello"], r"history\[0\]"),
        ("q", [{"role": "usr", "content": "hello"}], "role"),
        ("q", [{"role": "user", "text": "hello"}], "content"),
        ("q", [{"role": "user", "content": "hello"}] * (MAX_HISTORY_MESSAGES + 1), "limit"),
    ],
    ids=range(8),
)
def test_bad_input_names_its_cause(question, history, cause, retrieve):
    with pytest.raises(InputError, match=cause):
        retrieve(Fanout(Store("a"), mode="fast"), question, history=history)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"rrf_k": -1}, "rrf_k"),
        ({"weights": {"store": -1}}, "weight"),
        ({"weights": {"stor": 1}}, "Did you mean 'store'"),
        ({"weights": [1, 2]}, "one for each"),
        ({"weights": [0]}, "above 0"),
        ({"topk": 3}, "Did you mean 'top_k'"),
        ({"top_k": 0}, "top_k"),
        ({"mode": "quick"}, "mode"),
        ({"timeout": 0}, "timeout"),
        ({"feedback": "no"}, "True or False"),
        ({"id_fields": "sku"}, "list"),
        ({"score_weight": 2}, "0 to 1"),
        ({"reranker": "a-model"}, "reranker"),
        ({"llm": None}, "needs an llm"),
    ],
)
def test_bad_settings_fail_at_construction(settings, cause):
    with pytest.raises(ConfigError, match=cause):
        Fanout({"store": Store()}, **{"llm": ScriptedLLM(), **settings})


def test_k_must_be_the_second_parameter():
    with pytest.raises(ConfigError, match="k must come second"):
        Fanout(lambda query, tenant="all", k=5: [], mode="fast")
    assert Fanout(lambda query, top_k, *, k=60: ["a"], mode="fast").retrieve("q").hits


def test_router_chooses_mode_and_retrievers(retrieve):
    llm, stores = ScriptedLLM("alpha"), {"parts": Store("part"), "help": Store("page")}
    routes = {"code": Route("fast", ["parts"]), "plain": "classic", "typo": Route(retrievers=["part"])}
    fanout = Fanout(stores, llm, router=routes.get, top_k=3)
    result = retrieve(fanout, "code")
    assert (result.mode, list_texts(result), llm.prompts, stores["help"].calls) == ("fast", ["part"], [], [])
    assert [retrieve(fanout, question).mode for question in ("plain", "other")] == ["classic", "auto"]
    with pytest.raises(ConfigError, match="Did you mean 'parts'"):
        retrieve(fanout, "typo")
    with pytest.raises(KeyError):
        retrieve(fanout.with_settings(router=routes.__getitem__), "other")


def test_events_are_the_queries_and_then_the_result():
    fanout = Fanout(Store("a"), ScriptedLLM("alpha"), mode="classic")

    async def collect():
        return [event async for event in fanout.aevents("q")]

    for *queries, result in (list(fanout.events("q")), asyncio.run(collect())):
        assert queries == result.queries == [Query("q", "original"), Query("alpha", "rewrite")]


def test_result_converts_to_json_and_can_be_copied(retrieve):
    metadata = {"day": date(2020, 1, 2), "odd": {1: float("nan")}}
    fanout = Fanout(
        {"store": Store(Passage("a", metadata=metadata, score=2.0))}, mode="classic", num_queries=0
    )
    result = retrieve(copy.deepcopy(fanout), "q")
    (hit,) = json.loads(result.to_json(), parse_constant=pytest.fail)["hits"]
    assert hit["passage"]["metadata"] == {"day": "2020-01-02", "odd": {"1": None}}
    assert {"query": "q", "retriever": "store", "rank": 1, "weight": 1, "score": 2}.items() <= hit["votes"][
        0
    ].items()
    assert pickle.loads(pickle.dumps(result)).to_dict() == result.to_dict()


def test_explain_shows_every_vote_and_keeps_text_as_text(retrieve):
    stores = {"keyword": Store("<b>x</b>\x1b[2J"), "vector": Store("other", "<b>x</b>\x1b[2J")}
    explanation = retrieve(Fanout(stores, mode="classic", num_queries=0), "<i>q</i>").explain()
    assert "+0.0164  q1 in keyword: rank 1" in explanation
    assert "+0.0161  q1 in vector: rank 2" in explanation
    assert "\x1b" not in explanation
    assert "&lt;b&gt;x" in explanation._repr_html_()
    assert "<i>" not in explanation._repr_html_()
