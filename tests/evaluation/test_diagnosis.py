from fanfuse import Passage
from fanfuse.evaluation import Dataset, Question, evaluate
from tests.evaluation.samples import make_passage, make_retriever


def find_misses(relevant, by_query, **arguments):
    result = evaluate(
        [Question("1", "Why?", relevant), Question("2", "Known?", "k")],
        {"keyword": make_retriever(by_query | {"Known?": ["k"]})},
        rewrites={"1": ["reason"], "2": []},
        modes=["classic"],
        **arguments,
    )
    return result.questions[0].misses


def test_miss_reports_the_stage_that_lost_the_passage():
    by_query = {"Why?": ["x", "y", "z", "w", "v", "deep"], "reason": ["x", "y", "z", "close", "deep"]}
    close, deep, absent = find_misses(["absent", "deep", "close"], by_query, top_k=3, window=4)
    assert (close.document, close.cause, close.outvoted_by) == ("close", "outvoted", ["x", "y", "z"])
    assert str(close.found_by) == "keyword ranks it 4 for “reason”"
    assert (deep.cause, deep.found_by.rank, deep.found_by.query) == ("beyond_window", 5, "reason")
    assert (absent.document, absent.cause, absent.found_by) == ("absent", "no_list", None)


def test_miss_from_zero_weight_retriever_has_zero_weight_cause():
    retrievers = {
        "keyword": make_retriever({}, ["x"]),
        "vector": make_retriever({"Why?": ["y", "a", "deep"]}),
    }
    questions = [Question("1", "Why?", ["a", "deep"])]
    near, deep = evaluate(questions, retrievers, weights={"vector": 0}, window=2).questions[0].misses
    assert (near.document, near.cause) == ("a", "zero_weight")
    assert near.explanation == "vector ranks it 2 for “Why?”, but has weight 0."
    assert deep.cause == "beyond_window"
    assert "weight 0" in deep.explanation


def test_full_list_of_relevant_hits_has_no_miss():
    assert find_misses(["a", "b", "c"], {"Why?": ["a", "b", "c"]}, top_k=2) == []


def test_passage_dropped_by_reranker_has_reranker_cause():
    def reverse_passages(question, passages):
        return passages[::-1]

    (miss,) = find_misses("a", {"Why?": ["a", "x", "y"]}, top_k=2, reranker=reverse_passages)
    assert (miss.cause, miss.fused_rank) == ("reranker", 1)


def test_passage_that_reached_the_reranker_was_not_outvoted():
    by_query = {"Why?": ["x", "y", "seen", "unseen"]}
    settings = {"top_k": 2, "rerank_depth": 3, "reranker": lambda question, passages: passages}
    seen, unseen = find_misses(["seen", "unseen"], by_query, **settings)
    assert (seen.cause, seen.fused_rank) == ("reranker", 3)
    assert unseen.cause == "outvoted"
    assert f"the top 3 needs {1 / 63:.3f}" in unseen.explanation


def test_passage_dropped_by_packing_has_token_budget_cause():
    found = [*(make_passage(f"{n} " + "filler " * 10) for n in range(9)), make_passage("z " * 40, doc_id="a")]
    assert find_misses("a", {"Why?": found}) == []
    (miss,) = find_misses("a", {"Why?": found}, max_context_tokens=500)
    assert (miss.cause, miss.fused_rank) == ("token_budget", 10)


def test_passage_below_a_pinned_hit_has_displaced_cause():
    found = [make_passage("guide"), make_passage("part", sku="L12-B7")]
    questions = [Question("1", "L12-B7", "guide")]
    result = evaluate(questions, make_retriever({}, found), top_k=1, id_fields=["sku"])
    assert result.causes == {"displaced": 1}
    assert "gave way to L12-B7" in result.questions[0].misses[0].explanation


def test_miss_reports_the_retrievers_own_rank():
    # The feedback list is fused without its feedback document.
    lamp, text = (
        Passage("Mica Lamp\nMade by Orchard.", "x", {"title": "Mica Lamp"}),
        "Who makes the Mica Lamp?",
    )
    search = make_retriever({text: [lamp, "y"]}, [lamp, "y", "z", "a"])
    result = evaluate([Question("1", text, "a"), Question("2", text, "x")], {"keyword": search}, top_k=2)
    (miss,) = result.questions[0].misses
    assert (miss.cause, miss.found_by.retriever, miss.found_by.rank) == ("outvoted", "keyword", 4)


def test_outvoted_miss_is_not_measured_against_a_pinned_hit():
    found = [make_passage("x"), make_passage("y"), make_passage("guide"), make_passage("part", sku="L12-B7")]
    settings = {"top_k": 2, "id_fields": ["sku"], "feedback": False, "follow_names": False}
    (miss,) = (
        evaluate([Question("1", "L12-B7", "guide")], make_retriever({}, found), **settings)
        .questions[0]
        .misses
    )
    assert f"with {1 / 8:.3f} from 1 of 1 lists, and the top 2 needs {1 / 7:.3f}" in miss.explanation


def test_merged_duplicate_is_not_reported_as_beyond_window():
    duplicates = [Passage("Same words.", metadata={"_id": name}) for name in ("x", "a")]
    (miss,) = find_misses("a", {"Why?": duplicates})
    assert (miss.cause, miss.found_by.rank) == ("displaced", 2)


def test_derived_lists_have_a_column_but_are_not_reported_as_searches():
    found = [Passage(f"{name}\nA film.", name, {"title": name}) for name in ("Red Harvest", "Blue Velvet")]
    questions = Question("1", "Is Red Harvest older than Blue Velvet?", "Blue Velvet")
    (result,) = evaluate(
        Dataset([questions], found), {"keyword": make_retriever({}, found)}, top_k=1
    ).questions
    assert (result.misses[0].found_by.retriever, result.misses[0].found_by.rank) == ("keyword", 2)
    assert result.rank_matrix.queries[-1].text == "named in the question"
    assert result.rank_matrix.columns == [(1, "keyword"), (2, "fanfuse")]
