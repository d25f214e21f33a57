from dataclasses import replace

from hypothesis import given
from hypothesis import strategies as st

from tests.ranking.helpers import list_texts, make_list, select_hits

QUESTION = "X200 returns and shipping"
PIN, RETURNS, SHIPPING = "X200 dimmer", "Returns are free.", "Shipping takes days."
HOURS, COPY, JOBS = "We open at dawn every day.", "We open at dawn every day!", "We are hiring."
POOL = [PIN, RETURNS, SHIPPING, HOURS, COPY, JOBS, "Onyx X200 knob", "Returns are free!", "we are hiring"]


def rerank_in_order(order, count):
    rewrites = [make_list("returns", RETURNS), make_list("shipping", SHIPPING)]

    def rerank(question, passages):
        by_text = {passage.text: passage for passage in passages}
        return [replace(by_text[text], score=float(-index)) for index, text in enumerate(order)]

    return select_hits(QUESTION, HOURS, COPY, JOBS, PIN, rewrites=rewrites, count=count, reranker=rerank)


def test_reranking_preserves_pins_coverage_and_demotion():
    order = [COPY, JOBS, HOURS, SHIPPING, RETURNS, PIN]
    assert list_texts(rerank_in_order(order, 6)) == [PIN, JOBS, HOURS, SHIPPING, RETURNS, COPY]
    assert list_texts(rerank_in_order(order, 4)) == [PIN, JOBS, SHIPPING, RETURNS]
    assert [hit.rerank_score for hit in rerank_in_order(order, 2)] == [-5, -3]


def test_reranker_may_drop_only_unprotected_hits():
    assert list_texts(rerank_in_order([JOBS], 6)) == [PIN, JOBS, RETURNS, SHIPPING]
    assert list_texts(rerank_in_order([], 6)) == [PIN, RETURNS, SHIPPING]


def test_original_takes_the_rank_of_its_reranked_duplicate():
    assert list_texts(rerank_in_order([COPY, JOBS], 4)) == [PIN, HOURS, RETURNS, SHIPPING]


found = st.lists(st.sampled_from(POOL), unique=True)


@given(found, found, found, st.integers(1, 9), st.integers(0, 9))
def test_identity_reranker_does_not_change_the_hits(original, returns, shipping, count, extra):
    rewrites = [make_list("returns", *returns), make_list("shipping", *shipping)]
    settings = {"reranker": lambda question, passages: passages, "rerank_depth": count + extra}
    reranked_hits = select_hits(QUESTION, *original, rewrites=rewrites, count=count, **settings)
    hits = select_hits(QUESTION, *original, rewrites=rewrites, count=count)
    assert reranked_hits == hits
    assert len(set(list_texts(hits))) == min(count, len({*original, *returns, *shipping}))


@given(
    st.text("X20-/. ,:aé和\n\ud800İß", max_size=30), st.lists(st.text("X20-/. ,:aé和\n\ud800İß", max_size=30))
)
def test_odd_text_loses_no_passage(question, passages):
    hits = select_hits(f"{question}?", *passages, count=100)
    assert {text.strip() for text in list_texts(hits)} == {text.strip() for text in passages}
