import pytest

from fanfuse import ConfigError, Fanout, Passage
from tests.support.fakes import Store, list_texts


def build_fanout(reranker, **settings):
    return Fanout(Store("a", "b", "c"), mode="classic", num_queries=0, top_k=2, reranker=reranker, **settings)


async def rerank_by_score(question, passages):
    return [ord(passage.text) for passage in passages]


def test_scores_reorder_and_the_rrf_sum_stays(retrieve):
    hits = retrieve(build_fanout(rerank_by_score), "q").hits
    assert [(hit.passage.text, hit.score, hit.rerank_score) for hit in hits] == [
        ("c", 1 / 63, 99),
        ("b", 1 / 62, 98),
    ]


def test_reranker_may_return_a_subset_of_passages(retrieve):
    assert list_texts(retrieve(build_fanout(lambda question, passages: passages[::-1]), "q")) == ["c", "b"]
    assert list_texts(retrieve(build_fanout(lambda question, passages: [Passage("b")]), "q")) == ["b"]


@pytest.mark.parametrize(
    "broken",
    [lambda q, p: 1 / 0, lambda q, p: [1], lambda q, p: [float("nan")] * 3, lambda q, p: [Passage("new")]],
)
def test_reranker_error_keeps_the_fused_order(broken, retrieve):
    result = retrieve(build_fanout(broken), "q")
    assert (list_texts(result), [failure.stage for failure in result.failures]) == (["a", "b"], ["rerank"])


def test_reranker_timeout_keeps_the_fused_order(retrieve, hang):
    result = retrieve(build_fanout(hang, timeout=1), "q")
    assert (list_texts(result), [failure.timed_out for failure in result.failures]) == (["a", "b"], [True])


def test_reranker_runs_after_a_retriever_timeout(retrieve, hang):
    fanout = Fanout(
        [Store("a", "b"), hang], mode="classic", num_queries=0, reranker=rerank_by_score, timeout=2
    )
    assert list_texts(retrieve(fanout, "q")) == ["b", "a"]


def test_wrong_setting_in_the_reranker_is_an_error(retrieve):
    def reranker(question, passages):
        raise ConfigError("no such model")

    with pytest.raises(ConfigError, match="no such model"):
        retrieve(build_fanout(reranker), "q")


FILM, MAKER = "Rome Express\nA film by Walter Forde.", "Walter Forde\nBorn in Bradford."
DIRECTORS = ["Where directors were born", "Directors born abroad", "A director's birthplace"]


def build_two_hop_fanout(reranker):
    return Fanout(Store(FILM, *DIRECTORS, MAKER), mode="fast", top_k=3, reranker=reranker)


def rerank_by_keyword(question, passages):
    return ["director" in passage.text.lower() for passage in passages]


def test_both_hops_survive_reranking(retrieve):
    result = retrieve(build_two_hop_fanout(rerank_by_keyword), "Where was the director of Rome Express born?")
    assert list_texts(result) == [DIRECTORS[0], FILM, MAKER]


def test_hops_do_not_displace_the_rerankers_top_passage(retrieve):
    fanout = build_two_hop_fanout(rerank_by_keyword).with_settings(top_k=2)
    assert list_texts(retrieve(fanout, "Where was the director of Rome Express born?")) == DIRECTORS[:2]


def test_hop_dropped_by_the_reranker_is_not_restored(retrieve):
    fanout = build_two_hop_fanout(
        lambda question, passages: [passage for passage in passages if passage.text != MAKER]
    )
    assert MAKER not in list_texts(retrieve(fanout, "Where was the director of Rome Express born?"))


def test_there_are_no_hops_unless_the_question_names_a_passage(retrieve):
    assert (
        list_texts(retrieve(build_two_hop_fanout(rerank_by_keyword), "Where was that film's director born?"))
        == DIRECTORS
    )
