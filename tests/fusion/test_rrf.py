import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fanfuse import ConfigError, rrf


def build_ranking(**ranks):
    """A list with the given ids at the given ranks, and fillers of its own between them."""
    by_rank = {rank: name for name, rank in ranks.items()}
    return [by_rank.get(rank, object()) for rank in range(1, max(by_rank) + 1)]


def round_scores(fused, digits=4):
    return [(name, round(score, digits)) for name, score in fused if isinstance(name, str | int)]


def test_three_lists():
    lists = [build_ranking(a=1, b=2, c=10), build_ranking(a=3, b=8, c=1), build_ranking(a=4, b=2, c=6)]
    assert round_scores(rrf(lists)) == [("a", 0.0479), ("b", 0.047), ("c", 0.0458)]


def test_several_low_ranks_outscore_one_first_rank():
    lists = [build_ranking(a=1, c=4), build_ranking(b=2, c=4), build_ranking(b=2, c=4)]
    assert round_scores(rrf(lists)) == [("c", 0.0469), ("b", 0.0323), ("a", 0.0164)]


def test_small_constant():
    fused = rrf([["sheet", "short"], ["long", "short"]], k=10)
    assert round_scores(fused, 3) == [("short", 0.167), ("sheet", 0.091), ("long", 0.091)]


def test_example_that_elasticsearch_documents():
    fused = rrf([[4, 3, 2, 1], [3, 2, 1, 5]], k=1)
    assert round_scores(fused) == [(3, 0.8333), (2, 0.5833), (4, 0.5), (1, 0.45), (5, 0.2)]


def test_list_votes_once_for_an_id():
    assert rrf([["a", "b", "b", "c"]], k=0) == [("a", 1), ("b", 1 / 2), ("c", 1 / 3)]


@pytest.mark.parametrize(
    "arguments",
    [{"k": -1}, {"k": float("nan")}, {"weights": [-1]}, {"weights": [float("inf")]}, {"weights": [1, 1]}],
)
def test_bad_arguments_are_refused(arguments):
    with pytest.raises(ConfigError):
        rrf([["a"]], **arguments)


@pytest.mark.parametrize(
    ("ranking", "cause"),
    [
        ("ab", "list of lists"),
        ({"a", "b"}, "set"),
        ({"a": 0.1, "b": 0.9}, "dict"),
        ([("a", np.float32(0.9))], "pairs"),
    ],
)
def test_unordered_or_scored_input_raises_config_error(ranking, cause):
    with pytest.raises(ConfigError, match=cause):
        rrf([ranking])


def test_id_may_be_a_tuple():
    assert rrf([[("manual", 2), ("manual", 1)]], k=0) == [(("manual", 2), 1), (("manual", 1), 0.5)]


weighted_lists = st.lists(
    st.tuples(st.lists(st.integers(0, 12), unique=True), st.floats(0.01, 10)), min_size=1, max_size=6
)


def fuse(pairs, k):
    return rrf([ids for ids, _ in pairs], k, [weight for _, weight in pairs])


@given(weighted_lists, st.integers(0, 100))
def test_scores_follow_the_formula_and_fall(pairs, k):
    fused = fuse(pairs, k)
    assert sorted(name for name, _ in fused) == sorted({name for ids, _ in pairs for name in ids})
    assert [score for _, score in fused] == sorted((score for _, score in fused), reverse=True)
    for name, score in fused:
        assert score == pytest.approx(sum(w / (k + ids.index(name) + 1) for ids, w in pairs if name in ids))


@given(weighted_lists, st.randoms())
def test_order_of_lists_changes_no_score_by_a_bit(pairs, random):
    assert dict(fuse(pairs, 60)) == dict(fuse(random.sample(pairs, len(pairs)), 60))
