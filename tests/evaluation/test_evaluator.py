import json
from collections import Counter

import pytest
from langchain_core.documents import Document
from langchain_core.embeddings import DeterministicFakeEmbedding
from langchain_core.vectorstores import InMemoryVectorStore
from llama_index.core.schema import TextNode
from llama_index.retrievers.bm25 import BM25Retriever

from fanfuse import ConfigError, Fanout, InputError, Route, SearchError
from fanfuse.evaluation import Question, Replay, evaluate, presence
from fanfuse.runtime.job import get_current_job
from tests.evaluation.samples import make_passage, make_retriever
from tests.support.fakes import Store

ONE_QUESTION = [Question("1", "Why?", "a")]


def get_first_hit_rates(result):
    return {name: system.scores["first"] for name, system in result.groups[0].systems.items()}


def test_each_retriever_the_blend_and_each_mode_are_compared():
    keyword = make_retriever({"Why?": ["b", "a"]}, ["a"])
    vector = make_retriever({"Why?": ["c", "a"]}, ["a"])
    result = evaluate(ONE_QUESTION, {"keyword": keyword, "vector": vector}, rewrites={"1": ["reason"]})
    assert list(result.costs) == ["keyword alone", "vector alone", "blend", "fast", "auto", "full", "classic"]
    assert (
        get_first_hit_rates(result).items()
        >= {"keyword alone": 0, "vector alone": 0, "blend": 1, "classic": 1}.items()
    )
    assert [result.costs[name].searches for name in ("keyword alone", "blend", "classic")] == [1, 2, 4]
    assert json.loads(result.to_json())["questions"][0]["scores"]["keyword alone"]["mrr"] == 0.5


def test_langchain_llama_index_and_async_retrievers_are_evaluated_together():
    texts = {"a": "brass harp", "b": "linen shade"}
    store = InMemoryVectorStore(DeterministicFakeEmbedding(size=8))
    store.add_documents([Document(text, id=id_) for id_, text in texts.items()])
    nodes = [TextNode(text=text, id_=id_) for id_, text in texts.items()]

    async def remote(query, k):
        return [make_passage("b"), make_passage("a")]

    retrievers = {
        "langchain": store.as_retriever(),
        "llama": BM25Retriever.from_defaults(nodes=nodes, similarity_top_k=2),
        "remote": remote,
    }
    result = evaluate([Question("1", "brass harp", "a")], retrievers)
    assert (
        get_first_hit_rates(result).items()
        >= {"langchain alone": 1, "llama alone": 1, "remote alone": 0}.items()
    )


def test_query_is_searched_once_but_latency_comes_from_real_searches():
    store = Store(make_passage("a"), delay=0.01)
    result = evaluate(ONE_QUESTION, store, rewrites={"1": ["reason"]}, options={"tenant": "x"})
    assert max(Counter(query for query, k, _ in store.calls if k == 100).values()) == 1
    assert all(options == {"tenant": "x"} for _, _, options in store.calls)
    assert all(cost.search_seconds >= 0.01 for cost in result.costs.values())


def test_questions_and_rewrites_are_searched_in_one_batch():
    search, batches = make_retriever({}, ["a"]), []
    search.search_many = lambda queries, k: batches.append((queries, k)) or [search(q, k) for q in queries]
    questions = [Question(str(n), f"question {n}", "a") for n in range(5)]
    evaluate(questions, search, rewrites={q.id: ["reason"] for q in questions}, modes=["classic"])
    # The first three questions were searched to probe the depth.
    assert [queries for queries, k in batches if k == 100] == [["reason", "question 3", "question 4"]]


def test_retriever_whose_order_depends_on_k_is_scored_at_the_real_window():
    def approximate(query, k):
        return [make_passage(name) for name in ("ab" if k > 20 else "ba")]

    assert get_first_hit_rates(evaluate(ONE_QUESTION, approximate, window=20))["approximate alone"] == 0


def test_retriever_that_refuses_a_large_k_is_searched_no_deeper_than_the_window():
    def web(query, k):
        if k > 20:
            raise ValueError("count must be at most 20")
        return [make_passage("a")]

    result = evaluate([Question(str(n), f"question {n}", ["a", "b"]) for n in range(20)], web, window=20)
    assert result.tuning
    assert "asked for 20 results" in result.questions[0].misses[0].explanation


@pytest.mark.parametrize("is_partial", [False, True])
def test_partial_retrieval_is_excluded_with_a_warning(is_partial):
    def flaky(query, k):
        if query == "How?" and is_partial:
            get_current_job().problems.append("a shard is down")
        elif query == "How?":
            raise ConnectionError("a shard is down")
        return [make_passage("a")]

    retrievers = [flaky, make_retriever({}, ["a"])]
    result = evaluate([*ONE_QUESTION, Question("2", "How?", "a")], retrievers)
    assert [r.question.id for r in result.questions] == ["1"]
    assert "a shard is down" in result.warnings[0]
    with pytest.raises(SearchError, match="a shard is down"):
        evaluate([Question("2", "How?", "a")], retrievers)


def test_router_is_compared_as_a_system_of_its_own():
    retrievers = {"good": make_retriever({}, ["a"]), "bad": make_retriever({}, ["b"])}
    result = evaluate(
        ONE_QUESTION, retrievers, rewrites={"1": []}, router=lambda question: Route("fast", ["bad"])
    )
    assert get_first_hit_rates(result)["routed"] == 0
    assert get_first_hit_rates(result)["good alone"] == 1
    assert result.diagnosed == "routed"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"modes": ["full"]}, "needs an llm or rewrites"),
        ({"modes": ["fats"]}, "Did you mean 'fast'"),
        ({"windw": 3}, "Did you mean 'window'"),
        ({"options": {"filter": {}}}, "cannot apply the options"),
        ({"llm": print, "rewrites": {}}, "not both"),
    ],
)
def test_invalid_argument_raises_config_error(arguments, cause):
    with pytest.raises(ConfigError, match=cause):
        evaluate(ONE_QUESTION, make_retriever({}, ["a"]), **arguments)


def test_presence_is_a_sources_share_of_the_sub_queries():
    ours, theirs = make_passage("a", source="ours"), make_passage("b", source="theirs")
    far_down = [theirs, *map(str, range(9)), ours]
    search = make_retriever(
        {"Why?": [ours, theirs], "price": [theirs], "size": far_down, "care": [theirs, ours]}
    )
    rewrites = ["price", "size", "care"]
    first, second, *_ = presence(Fanout(search, Replay("Why?", rewrites), mode="classic"), "Why?")
    assert (first.source, first.share, first.fused_rank) == ("theirs", 1, 1)
    assert (second.source, second.share, second.fused_rank, second.missing) == (
        "ours",
        0.5,
        2,
        ["price", "size"],
    )
    questions = [Question("1", "Why?", "a", "broad"), Question("2", "price", "b", "broad")]
    result = evaluate(questions, search, rewrites={"1": rewrites, "2": []}, modes=["classic"])
    assert result.presence("1")[:2] == [first, second]
    assert result.presence("broad")[1].share == 2 / 5


def test_presence_uses_the_plan_when_the_skip_rule_matches():
    search = make_retriever({"harp": ["harp", *"abcdefghi"], "price": ["z"]})
    result = evaluate([Question("1", "harp", "harp")], search, rewrites={"1": ["price"]}, modes=["auto"])
    assert result.questions[0].skipped_llm
    found = presence(Fanout(search, Replay("harp", ["price"])), ["harp"])
    assert (found[0].source, found[0].share, found[0].missing) == ("harp", 0.5, ["price"])
    assert result.presence() == found


def test_presence_is_not_counted_over_a_partial_retrieval():
    def down(query, k):
        raise ConnectionError("refused")

    with pytest.raises(SearchError, match="refused"):
        presence(Fanout([make_retriever({}, ["a"]), down], mode="fast"), "Why?")


@pytest.mark.parametrize("count", [4, 5])
def test_rewrites_past_num_queries_add_a_note(count):
    result = evaluate(
        ONE_QUESTION, make_retriever({}, ["a"]), rewrites={"1": [f"reason {n}" for n in range(count)]}
    )
    assert any("first 4 rewrites" in note for note in result.notes) == (count == 5)


def test_path_as_dataset_raises_input_error():
    with pytest.raises(InputError, match="read_questions"):
        evaluate("questions.csv", Store("a"))
