import json
from dataclasses import replace
from functools import partial

import pandas as pd
import pytest

from fanfuse import ConfigError, Fanout, Filter, Passage, SearchError
from tests.support.fakes import ScriptedLLM, Store, list_texts

PASSAGES = [
    Passage(f"lamp {tenant} secret{index}", metadata={"tenant": tenant, "year": 2024 + index % 3})
    for index, tenant in enumerate(["globex", "globex", "acme"] * 4 + ["acme", "acme"])
]
ACME = {"tenant": "acme"}


def search_unfiltered(query, k):
    return PASSAGES[:k]


def ignore_where(query, k, where=None):
    return PASSAGES[:k]


def ignore_filter(query, k, filter=None):
    return PASSAGES[:k]


def list_values(result, field):
    return {hit.passage.metadata[field] for hit in result.hits}


def test_function_that_names_where_gets_the_intersection(retrieve):
    calls = []

    def search(query, k, where=None):
        calls.append((k, where))
        return [passage for passage in PASSAGES if where.matches(passage.metadata)]

    result = retrieve(
        Fanout(search, mode="fast", where=ACME, window=7), "lamp", where={"year": {"$gt": 2024}}
    )
    expected = {"$and": [{"tenant": {"$eq": "acme"}}, {"year": {"$gt": 2024}}]}
    assert all(isinstance(where, Filter) and (k, where.to_dict()) == (7, expected) for k, where in calls)
    assert [query["where"] for query in json.loads(result.to_json())["queries"]] == [expected] * len(calls)
    assert (list_values(result, "year"), result.notes) == ({2025, 2026}, [])


@pytest.mark.parametrize(
    ("search", "arguments"),
    [
        (search_unfiltered, {"where": ACME}),
        (ignore_where, {"where": ACME}),
        (ignore_where, {"where": ACME, "options": {"where": "native syntax"}}),
        (partial(ignore_where, where=ACME), {"where": {"year": {"$gte": 2024}}}),
        (ignore_filter, {"options": {"filter": ACME}}),
        (ignore_filter, {"options": {"filter": {"tenant": ["acme"], "text": {"$regex": "."}}}}),
        (ignore_filter, {"options": {"filter": lambda metadata: metadata["tenant"] == "acme"}}),
        (ignore_filter, {"options": {"filter": lambda document: document.metadata["tenant"] == "acme"}}),
        (partial(ignore_filter, filter=ACME), {}),
    ],
    ids=range(9),
)
def test_failing_passage_reaches_no_hit_query_or_reranker(search, arguments, retrieve):
    reranked = []
    fanout = Fanout(
        search, ScriptedLLM("bulb"), reranker=lambda _, passages: reranked.extend(passages) or passages
    )
    result = retrieve(fanout, "lamp", **arguments)
    assert list_values(result, "tenant") == {"acme"}
    assert "globex" not in f"{result.to_json()} {reranked} {result.candidates} {result.lists}"


def test_with_settings_cannot_widen_the_filter(retrieve):
    fanout = Fanout(search_unfiltered, mode="fast", where=ACME)
    assert list_values(retrieve(fanout.with_settings(where=None), "lamp", where={}), "tenant") == {"acme"}
    assert retrieve(fanout.with_settings(where={"tenant": "globex"}), "lamp").hits == []


@pytest.mark.parametrize("replacement", [None, {"year": 2025}])
def test_option_cannot_replace_a_bound_filter(replacement, retrieve):
    fanout = Fanout(partial(ignore_filter, filter=ACME), mode="fast")
    with pytest.raises(ConfigError, match="would replace"):
        retrieve(fanout, "lamp", options={"filter": replacement})


def test_option_cannot_replace_any_bound_keyword(retrieve):
    fanout = Fanout(partial(lambda query, k, tenants: list(tenants), tenants=["acme"]), mode="fast")
    assert len(retrieve(fanout, "lamp", options={"tenants": ["acme"]}).hits) == 1
    with pytest.raises(ConfigError, match="would replace the tenants"):
        retrieve(fanout, "lamp", options={"tenants": ["globex"]})


def test_malformed_filter_fails_before_any_request(retrieve):
    store, llm = Store("a"), ScriptedLLM("alpha")
    with pytest.raises(ConfigError, match="operator"):
        retrieve(Fanout(store, llm), "lamp", where={"year": {"gte": 2023}})
    assert (store.calls, llm.prompts) == ([], [])


@pytest.mark.parametrize(("corpus_size", "has_note"), [(90, False), (5_000, True)])
def test_post_filtering_searches_deeper_and_reports_possible_recall_loss(corpus_size, has_note, retrieve):
    corpus = [Passage(f"lamp {index}", metadata={"rare": index % 40 == 39}) for index in range(corpus_size)]
    fanout = Fanout(lambda query, k: corpus[:k], mode="classic", num_queries=0, window=20)
    result = retrieve(fanout, "lamp", where={"rare": True})
    assert list_texts(result) == ["lamp 39", "lamp 79"]
    assert any("recall" in note for note in result.notes) is has_note


def test_misspelt_field_is_named(retrieve):
    result = retrieve(Fanout(search_unfiltered, mode="fast"), "lamp", where={"tennant": "acme"})
    assert (result.hits, "'tennant'" in result.notes[0]) == ([], True)


@pytest.mark.parametrize(
    ("native", "expected"),
    [
        ({"account_id": 7}, ["tagged", "untagged"]),
        ({"status": {"$ne": "draft"}}, ["untagged"]),
        ({"status": "draft"}, ["tagged"]),
    ],
)
def test_native_filter_is_checked_on_the_fields_that_results_have(native, expected, retrieve):
    store = Store(Passage("tagged", metadata={"status": "draft"}), Passage("untagged", metadata={"page": 1}))
    assert list_texts(retrieve(Fanout(store, mode="fast"), "q", options={"filter": native})) == expected


def test_retriever_can_refuse_feedback_queries(retrieve):
    store = Store("lamp salary 184000")
    store.accepts_feedback = False
    retrieve(Fanout(store, mode="fast", feedback=True), "lamp")
    assert store.queries == ["lamp"]


def test_redacted_text_replaces_the_original_everywhere(retrieve):
    def redact(question, passages):
        return [replace(passage, text=passage.text.replace("184000", "***")) for passage in passages]

    store = Store(
        "Ada Byrne\nThe salary is 184000.", "It was 184000.", "It was 184000!", "Holidays are paid."
    )
    result = retrieve(Fanout(store, mode="fast", reranker=redact), "What does Ada Byrne earn?")
    assert any("184000" in query for query in store.queries)
    assert "Ada Byrne\nThe salary is ***." in list_texts(result)
    assert "184000" not in f"{result.hits} {result.to_json()} {result.explain()}"


def test_passage_without_text_is_skipped_and_reported(retrieve):
    result = retrieve(Fanout(Store("a", Passage(None), "b"), mode="classic", num_queries=0), "q")
    assert (list_texts(result), result.failures[0].message) == (
        ["a", "b"],
        "1 of 3 results have no text and were skipped",
    )


def test_data_frame_raises_search_error(retrieve):
    with pytest.raises(SearchError, match="DataFrame"):
        retrieve(Fanout(lambda query, k: pd.DataFrame({"text": ["a"]}), mode="fast"), "q")


def test_annotation_that_is_imported_only_for_type_checking_is_not_evaluated(retrieve):
    def search(query, k, tenant: NotImported = None):  # noqa: F821
        return [tenant]

    assert list_texts(retrieve(Fanout(search, mode="fast"), "q", options={"tenant": "acme"})) == ["acme"]
