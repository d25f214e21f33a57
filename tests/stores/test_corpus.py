"""Behaviour shared by KeywordSearch and VectorSearch."""

import math
from datetime import date
from decimal import Decimal

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fanfuse import ConfigError, Fanout, Passage
from fanfuse.filters import intersect_filters
from fanfuse.stores import KeywordSearch, VectorSearch

PASSAGES = [
    *(Passage("lamp", f"a{n}", {"tenant": "a"}) for n in range(30)),
    Passage("lamp", "b", {"tenant": "b", "tags": ["new", "red"]}),
    Passage("lamp", "c", {"tenant": "c", "tags": ["red"]}),
    Passage("lamp", "nobody"),
]


@pytest.fixture(params=["keyword", "vector"])
def search(request):
    if request.param == "keyword":
        return KeywordSearch(PASSAGES)
    return VectorSearch(PASSAGES, lambda texts: [[1, 2]] * len(texts))


def get_ids(passages):
    return [passage.id for passage in passages]


@pytest.mark.parametrize("k", [0, 1, 20, 1000])
def test_ties_keep_the_corpus_order(search, k):
    assert get_ids(search("lamp", k)) == get_ids(PASSAGES[:k])


@pytest.mark.parametrize(
    ("filter", "expected"),
    [
        ({"tenant": "b"}, ["b"]),
        ({"tenant": ["c", "b"]}, ["b", "c"]),
        ({"tags": "red"}, ["b", "c"]),
        ({"tags": "red", "tenant": "c"}, ["c"]),
        ({"tenant": []}, []),
        ({"tenant": None}, []),
        ({"misspelt": "b"}, []),
    ],
)
def test_filter_option_applies_before_top_k(search, filter, expected):
    assert get_ids(search("lamp", 2, filter=filter)) == expected


@pytest.mark.parametrize("options", [{"filter": "b"}, {"filter": {"tenant": {"$ne": "a"}}}, {"where": "b"}])
def test_a_filter_that_cannot_be_applied_stops_the_retrieval(search, options):
    with pytest.raises(ConfigError):
        Fanout(search, mode="fast").retrieve("lamp", options=options)


def test_changing_a_result_does_not_change_the_store(search):
    search("lamp", 1)[0].metadata["tenant"] = "b"
    assert get_ids(search("lamp", 5, filter={"tenant": "b"})) == ["b"]


@pytest.mark.parametrize("passages", ["some/directory", [{"text": "lamp"}], [Passage(None)]])
def test_non_passage_input_raises_config_error(passages):
    with pytest.raises(ConfigError, match="Passage"):
        KeywordSearch(passages)


def test_where_is_pushed_down_and_intersected_with_the_filter_option(search):
    fanout = Fanout(search, mode="classic", num_queries=0, window=1, top_k=1)
    result = fanout.retrieve("lamp", where={"tenant": {"$ne": "b"}}, options={"filter": {"tags": "red"}})
    assert [hit.passage.id for hit in result.hits] == ["c"]
    assert get_ids(search("lamp", 1, where={"tenant": {"$gt": "a"}})) == ["b"]


FIELDS = st.sampled_from(["a", "b", "c.d"])
ORDERED = st.sampled_from([-1, 0, 1, 1.0, 1.5, 2**53, 2**53 + 1, "", "1", "x", "é", date(2026, 1, 2)])
OPERANDS = ORDERED | st.booleans()
SCALARS = OPERANDS | st.sampled_from([None, math.nan, math.inf, np.int64(1), Decimal("1.5"), b"x", "2026"])
VALUES = SCALARS | st.lists(SCALARS, max_size=3)
METADATA = st.dictionaries(FIELDS, VALUES) | st.fixed_dictionaries(
    {"c": st.dictionaries(st.just("d"), VALUES)}
)
CONDITIONS = st.one_of(
    st.dictionaries(st.sampled_from(operators), operands, min_size=1, max_size=1)
    for operators, operands in (
        (["$eq", "$ne"], OPERANDS),
        (["$in", "$nin"], st.lists(OPERANDS, max_size=4)),
        (["$gt", "$gte", "$lt", "$lte"], ORDERED),
    )
)
FILTERS = st.recursive(
    st.dictionaries(FIELDS, CONDITIONS, min_size=1, max_size=1),
    lambda inner: st.dictionaries(
        st.sampled_from(["$and", "$or"]), st.lists(inner, min_size=1, max_size=3), min_size=1, max_size=1
    ),
    max_leaves=4,
)


@given(st.lists(METADATA, min_size=8, max_size=16), st.lists(FILTERS, min_size=5, max_size=5))
def test_where_selects_exactly_what_filter_matches_does(metadatas, wheres):
    passages = [Passage("lamp " + "b" * n, str(n), metadata) for n, metadata in enumerate(metadatas)]
    for search in KeywordSearch(passages), VectorSearch(passages, lambda texts: [[9, len(t)] for t in texts]):
        unfiltered = search("lamp", 100)
        for where in map(intersect_filters, wheres):
            expected = [(p.id, p.score) for p in unfiltered if where.matches(p.metadata)]
            assert [(p.id, p.score) for p in search("lamp", 100, where=where)] == expected


@pytest.mark.parametrize(
    "store", [KeywordSearch, lambda p: VectorSearch(p, lambda texts: [[1]] * len(texts))]
)
def test_neighbors_are_adjacent_chunks_of_one_document_that_match_the_filters(store):
    chunks = [("a", 0), ("a", 1), ("a", 2), ("b", 3), ("b", 5)]
    search = store(
        [Passage("lamp", f"{d}{n}", {"doc_id": d, "position": n, "is_public": n > 0}) for d, n in chunks]
    )

    def fetch_ids(**options):
        pairs = search.fetch_neighbors(search("lamp", 5), **options)
        return [tuple(neighbor and neighbor.id for neighbor in pair) for pair in pairs]

    assert fetch_ids() == [(None, "a1"), ("a0", "a2"), ("a1", None), (None, None), (None, None)]
    assert fetch_ids(where={"is_public": True})[1] == (None, "a2")
    assert fetch_ids(filter={"is_public": False})[1] == ("a0", None)
    assert search.fetch_neighbors([Passage("from another store")]) == [(None, None)]
