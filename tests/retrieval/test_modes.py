import pytest

from fanfuse import Fanout, Passage
from fanfuse.stores import KeywordSearch
from fanfuse.types import DERIVED_RETRIEVER
from tests.support.fakes import ScriptedLLM, Store, list_rewrites, list_texts, wait_until

FILLERS = [f"filler number{n}" for n in range(12)]
HISTORY = [
    {"role": "user", "content": "Tell me about the Mica lamp"},
    {"role": "assistant", "content": "It is brass."},
]


def list_queries(result, kind):
    return [query.text for query in result.queries if query.kind == kind]


def test_classic_is_plain_rrf_and_nothing_else(retrieve):
    result = retrieve(Fanout(Store("a", "b"), ScriptedLLM("alpha"), mode="classic"), "q")
    assert [query.kind for query in result.queries] == ["original", "rewrite"]
    assert [hit.score for hit in result.hits] == [2 / 61, 2 / 62]


def test_full_merges_the_rewrites_and_every_score_is_its_votes(retrieve):
    stores = {"keyword": Store(*FILLERS), "vector": Store(*FILLERS)}
    result = retrieve(Fanout(stores, ScriptedLLM("a", "b", "c", "d"), mode="full"), "lamp")
    assert result.searches == sum(len(store.calls) for store in stores.values()) == 12
    assert list_queries(result, "merged") == ["lamp a b c d"]
    for hit in result.hits:
        assert hit.score == pytest.approx(sum(vote.weight / (result.rrf_k + vote.rank) for vote in hit.votes))


def test_passage_text_goes_only_to_the_retriever_that_returned_it(retrieve):
    private, web = Store("Pay Scale\nsecret salary table"), Store("Leeds Forecast\npublic weather report")
    retrieve(
        Fanout({"private": private, "web": web}, ScriptedLLM("alpha"), mode="full"),
        "Pay Scale or Leeds Forecast?",
    )
    assert [any("secret" in query for query in store.queries) for store in (private, web)] == [True, False]
    assert not any("weather" in query for query in private.queries)


@pytest.mark.parametrize(
    ("question", "first", "second"),
    [
        (
            "Where is the maker of Mica Lamp based?",
            "Mica Lamp\nMade by Orbit Works.",
            "Orbit Works\nIt is in Leeds.",
        ),
        (
            "Where is the maker of Mica Lamp based?",
            "Mica Lamp is made by Orbit Works.",
            "Orbit Works is in Leeds.",
        ),
        (
            "Where is the maker of Mica Lamp based?",
            Passage("Made by Orbit Works.", metadata={"title": "Mica Lamp"}),
            Passage("It is in Leeds.", metadata={"title": "Orbit Works"}),
        ),
        ("云母灯的厂家在哪里？", "云母灯\n由轨道工厂制造。", "轨道工厂\n位于苏州。"),
    ],
    ids=["title line", "opening words", "title in metadata", "Chinese"],
)
def test_feedback_finds_the_second_hop_without_an_llm(question, first, second, retrieve):
    def search(query, k):
        return (
            [first, FILLERS[-1], second] if "orbit" in query or "轨道工厂" in query else [*FILLERS[:3], first]
        )

    hits = retrieve(Fanout(search, mode="fast"), question).hits
    assert [hit.passage.text for hit in hits[:2]] == [getattr(p, "text", p) for p in (first, second)]
    assert all(DERIVED_RETRIEVER in {vote.retriever for vote in hit.votes} for hit in hits[:2])


def test_rewrites_that_agree_on_another_topic_do_not_outvote_the_question(retrieve):
    strays = ["football scores", "league table", "match results"]
    store = Store("lamp one", "lamp two", by_query={stray: ["sport"] for stray in strays})
    fanout = Fanout(store, ScriptedLLM(*strays), mode="full", feedback=False, merged_query=False)
    assert list_texts(retrieve(fanout, "lamp flicker")) == ["lamp one", "lamp two", "sport"]
    assert list_texts(retrieve(fanout.with_settings(adaptive_weights=False), "lamp flicker"))[0] == "sport"


def test_part_that_is_asked_in_other_words_keeps_its_passage(retrieve):
    store = Store("shade price list", *FILLERS, by_query={"refund period": ["The refund period is 30 days"]})
    fanout = Fanout(store, ScriptedLLM("shade price", "refund period"), mode="full", top_k=2)
    result = retrieve(fanout, "What is the shade's price, and can I send it back?")
    assert list_texts(result) == ["shade price list", "The refund period is 30 days"]


def test_auto_does_not_await_the_plan_when_the_skip_rule_matches(retrieve, hang):
    store = Store("Brass sockets are earthed.", *FILLERS)
    result = retrieve(Fanout(store, hang), "Is a brass socket earthed?")
    assert result.failures == []
    assert result.skipped_llm in result.explain()
    assert retrieve(Fanout(store, ScriptedLLM("alpha")), "Is a brass socket earthed?").hits == result.hits


@pytest.mark.parametrize(
    ("question", "fillers", "history"),
    [
        ("Can the metal holder give a shock?", FILLERS, None),
        ("Is a brass socket earthed, and what is the price?", FILLERS, None),
        ("Is a brass socket earthed?", FILLERS[:3], None),
        ("Is a brass socket earthed?", FILLERS, HISTORY),
    ],
    ids=["other words", "an open part", "too few passages", "a follow-up"],
)
def test_auto_waits_otherwise(question, fillers, history, retrieve):
    fanout = Fanout(Store("Brass sockets are earthed.", *fillers), ScriptedLLM("brass earthing"))
    result = retrieve(fanout, question, history=history)
    assert (result.skipped_llm, list_rewrites(result)) == (None, ["brass earthing"])


def test_follow_up_with_one_rewrite_makes_one_search_more_than_the_peers(retrieve):
    stores = [Store("Mica Lamp\nMade by Orbit Works.", *FILLERS) for _ in range(2)]
    result = retrieve(
        Fanout(stores, ScriptedLLM("Who makes the Mica Lamp?")), "who makes it?", history=HISTORY
    )
    assert result.searches == 5


@pytest.mark.parametrize(
    "reply", ["", "Best football teams in Spain", "and its price?", "What is its price?"]
)
def test_user_turns_replace_an_unusable_standalone_question(reply, retrieve):
    result = retrieve(Fanout(Store("a"), lambda messages: reply), "and its price?", history=HISTORY)
    (merged,) = list_queries(result, "merged")
    assert ("Mica" in merged, "brass" in merged, result.standalone) == (True, False, None)
    assert result.failures or result.notes


def test_title_does_not_lift_a_passage_over_the_users_weights(retrieve):
    stores = {"official": Store("Parts go back within 30 days."), "forum": Store("Return Policy\nNo idea.")}
    fanout = Fanout(stores, mode="fast", weights={"official": 100})
    assert list_texts(retrieve(fanout, "What is the Return Policy?"))[0] == "Parts go back within 30 days."


def test_feedback_does_not_push_out_the_questions_own_best_passage(retrieve):
    store = Store(*FILLERS[:9], by_query={"shade": ["best shade", *FILLERS[:9]]})
    result = retrieve(Fanout(store, ScriptedLLM("alpha", "beta"), mode="full", merged_query=False), "shade")
    assert "best shade" in list_texts(result)


def test_skip_rule_result_is_independent_of_search_latency(retrieve, monkeypatch):
    monkeypatch.setattr("fanfuse.retrieval.pipeline._FIRST_RESULTS_FRACTION", 0)
    asked = []

    def search(query, k):
        asked.append(query)
        if query == "brass lamp":
            assert wait_until(lambda: "alpha" in asked)
        return FILLERS if "alpha" in query else ["a brass lamp", *FILLERS]

    slow = retrieve(Fanout(search, ScriptedLLM("alpha"), llm_requests=1), "brass lamp")
    assert (bool(slow.skipped_llm), slow.failures) == (True, [])
    assert slow.hits == retrieve(Fanout(search, mode="fast"), "brass lamp").hits


@pytest.mark.parametrize("reply", ["and its price?", "What is its price?"])
def test_follow_up_that_the_llm_only_repeats_keeps_its_subject(reply, retrieve):
    shop = [
        "The Slate price is 90, and the price includes tax.",
        "The Mica price is 40 euros with delivery.",
        "The Mica is made of brass.",
        "Price match policy.",
        "Returns within 30 days.",
    ]
    fanout = Fanout(KeywordSearch(list(map(Passage, shop))), ScriptedLLM(reply))
    assert list_texts(retrieve(fanout, "and its price?", history=HISTORY))[0] == shop[1]
