from dataclasses import replace

import pytest

from fanfuse import ConfigError, Fanout, Hit, Passage, Query
from fanfuse.filters import intersect_filters
from tests.support.fakes import ScriptedLLM, Store, list_texts


class TopTitleSource:
    def propose_queries(self, state):
        yield Query("early")
        top_id = next(iter(state.fuse(state.get_lists(state.original_query)).scores))
        yield Query(f"{state.passages[top_id].text} {state.plan.queries[0].text}", weight=9)


@pytest.mark.parametrize(("search_delay", "llm_delay"), [(0.05, 0), (0, 0.05)])
def test_query_source_sees_finished_values_whatever_the_timing(search_delay, llm_delay, retrieve):
    store = Store("first", by_query={"first alpha": ["second"]}, delay=search_delay)
    fanout = Fanout(
        store, ScriptedLLM("alpha", delay=llm_delay), mode="classic", query_sources=[TopTitleSource()]
    )
    result = retrieve(fanout, "q")
    assert [query.text for query in result.queries] == ["q", "alpha", "early", "first alpha"]
    assert (list_texts(result), len(store.calls)) == (["second", "first"], 4)


def test_query_source_cannot_widen_the_filter(retrieve):
    class OtherTenant:
        def propose_queries(self, state):
            return [Query("all"), Query("other", where=intersect_filters({"tenant": "globex"}))]

    store = Store(*(Passage(name, metadata={"tenant": name}) for name in ("globex", "acme")))
    fanout = Fanout(store, mode="fast", query_sources=[OtherTenant()])
    assert list_texts(retrieve(fanout, "q", where={"tenant": "acme"})) == ["acme"]


def test_query_source_that_waits_for_a_hung_search_does_not_outlast_the_timeout(retrieve, hang):
    fanout = Fanout([Store("a"), hang], ScriptedLLM("alpha"), query_sources=[TopTitleSource()], timeout=1)
    assert list_texts(retrieve(fanout, "q")) == ["a"]


def test_ranking_stage_sees_every_candidate_before_the_cut(retrieve):
    class Reverse:
        def rank_hits(self, state, hits):
            return [replace(hit, score=len(hit.votes)) for hit in reversed(hits)]

    fanout = Fanout(Store(*"abcde"), mode="classic", num_queries=0, top_k=2, ranking_stages=[Reverse()])
    assert [(hit.passage.text, hit.score) for hit in retrieve(fanout, "q").hits] == [("e", 1), ("d", 1)]


@pytest.mark.parametrize(
    ("output", "cause"), [(None, "list of Hit"), ([Hit(Passage("x"), 1, [])], "not given")]
)
def test_invalid_stage_output_raises_config_error(output, cause, retrieve):
    class Broken:
        def rank_hits(self, state, hits):
            return output

    with pytest.raises(ConfigError, match=cause):
        retrieve(Fanout(Store("a"), mode="fast", ranking_stages=[Broken()]), "q")


def test_stage_without_its_method_fails_at_construction():
    with pytest.raises(ConfigError, match="rank_hits"):
        Fanout(Store("a"), mode="fast", ranking_stages=[sorted])
