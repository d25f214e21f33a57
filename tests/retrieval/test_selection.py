"""Cases in which the passage that most lists agree on is the wrong one, in the default mode."""

import pytest

from fanfuse import Fanout, Passage
from tests.support.fakes import ScriptedLLM, Store, list_texts

PART = "Mica L12-B7 brass socket ring"
GUIDE = "Restoring an old lamp\nMost people start with the Mica L12-B7 ring and a new cord."
WIDER, BOX = "Mica L12-B8 wide socket ring", "Mica L12-B70 box of socket rings"


def build_fanout(*rewrites, **settings):
    stores = {"keyword": Store(PART, GUIDE), "vector": Store(WIDER, GUIDE, BOX)}
    return Fanout(stores, ScriptedLLM(*rewrites), **settings)


def list_pinned(result):
    return [hit.passage.text for hit in result.hits if hit.pinned]


@pytest.mark.parametrize("question", ["Mica L12-B7", "l12b7", "L12 B7"])
@pytest.mark.parametrize("rewrite", ["Mica socket ring", "Mica L12-B8"])
def test_part_comes_before_the_guide_that_mentions_it(retrieve, question, rewrite):
    result = retrieve(build_fanout(rewrite), question)
    assert list_texts(result)[:2] == [PART, GUIDE]
    assert list_pinned(result) == [PART]
    assert "pinned" in result.explain()
    assert all(hit.score == pytest.approx(sum(vote.points for vote in hit.votes)) for hit in result.hits)


def test_plain_fusion_prefers_the_guide():
    assert list_texts(build_fanout("Mica socket ring", mode="classic").retrieve("Mica L12-B7"))[0] == GUIDE


@pytest.mark.parametrize(("standalone", "expected"), [("L12-B7 price", [PART]), ("L12-B8 price", [])])
def test_follow_up_pins_only_a_code_from_the_conversation(standalone, expected):
    history = [
        {"role": "user", "content": "Do you sell the l12b7?"},
        {"role": "assistant", "content": "Yes."},
    ]
    assert list_pinned(build_fanout(standalone).retrieve("and its price?", history=history)) == expected


@pytest.mark.parametrize("settings", [{}, {"id_fields": ["sku"]}])
def test_two_product_lines_share_the_code(retrieve, settings):
    parts = [
        Passage("L12-B7 socket ring", line, {"sku": "L12-B7", "line": line}) for line in ("Mica", "Onyx")
    ]
    result = retrieve(Fanout(Store(GUIDE, *parts), ScriptedLLM("socket ring"), **settings), "L12-B7")
    assert [hit.ambiguous for hit in result.hits] == [{"line": "Mica"}, {"line": "Onyx"}, None]
    assert "line = Onyx" in result.explain()


def test_ordinary_terms_pin_nothing(retrieve):
    store = Store("Diet and immunity", "COVID-19 in adults", "Vitamin B12\nSources.", "2020 in review")
    result = retrieve(Fanout(store, ScriptedLLM("cobalamin pandemic")), "COVID-19 and vitamin B12 in 2020")
    assert len(result.hits) == 4
    assert list_pinned(result) == []


@pytest.mark.parametrize("stores", [1, 2])
@pytest.mark.parametrize("top_k", [2, 4])
@pytest.mark.parametrize(("one", "other"), [("X200", "Y300"), ("Harbour", "Orchard")])
def test_both_products_of_a_comparison_are_kept(retrieve, one, other, top_k, stores):
    about_one = [f"People like the {what} of the {one}." for what in ("price", "size", "look", "feel", "box")]
    about_other = f"We also stock a lamp called {other}."
    queries = [f"{one} price", f"{one} size", f"{one} features", f"{other} features"]
    retrievers = [Store(*about_one, by_query={queries[-1]: [about_other]}) for _ in range(stores)]
    fanout = Fanout(retrievers, ScriptedLLM(*queries), top_k=top_k)
    found = list_texts(retrieve(fanout, f"compare the {one} and the {other}"))
    assert len(found) == top_k
    assert {about_one[0], about_other} <= set(found)


def test_near_duplicate_is_demoted(retrieve):
    original = "Parcels leave our workshop within two days and travel by courier."
    store = Store(original, f"{original} Thanks!", "Returns are free.")
    result = retrieve(Fanout(store, ScriptedLLM("delivery time"), top_k=2), "When will it ship?")
    assert list_texts(result) == [original, "Returns are free."]


def test_nothing_is_found(retrieve):
    result = retrieve(Fanout(Store(), ScriptedLLM("X200", "Y300 price")), "X200 and Y300")
    assert (result.hits, result.failures) == ([], [])


def test_pin_survives_a_reranker_that_drops_it():
    fanout = build_fanout(
        "socket ring", reranker=lambda question, passages: [p for p in passages if p.text == BOX]
    )
    assert list_texts(fanout.retrieve("Mica L12-B7")) == [PART, BOX]
