from functools import partial

import pytest

from fanfuse import Fanout, InputError, Passage
from fanfuse.evaluation import Dataset, Question, evaluate
from tests.evaluation.samples import make_passage
from tests.support.fakes import ScriptedLLM, Store

# Only pushdown reaches "deep", and post-filtering reaches "near".
PASSAGES = [
    *(make_passage(f"other{n}", tenant="y", title="Initech lease") for n in range(60)),
    make_passage("near", tenant="x", title="Acme lease"),
    *(make_passage(f"more{n}", tenant="y", title="Initech lease") for n in range(300)),
    make_passage("deep", tenant="x", title="Globex lease"),
]


def search_with_pushdown(query, k, where=None):
    return [passage for passage in PASSAGES if where is None or where.matches(passage.metadata)][:k]


def search_without_pushdown(query, k):
    return PASSAGES[:k]


@pytest.mark.parametrize(
    ("retriever", "arguments", "expected"),
    [
        (search_with_pushdown, {"where": {"tenant": "x"}}, 1),
        (search_without_pushdown, {"where": {"tenant": "x"}}, 0.5),
        (partial(search_with_pushdown, where={"title": "Acme lease"}), {"where": {"tenant": "x"}}, 0.5),
        (lambda query, k, where: PASSAGES[60:][:k], {"options": {"where": {"tenant": "x"}}}, 0.5),
    ],
)
def test_every_system_filters_as_a_live_retrieval_does(retriever, arguments, expected):
    (result,) = evaluate([Question("1", "Why?", ["near", "deep"])], retriever, **arguments).questions
    assert [scores["recall"] for scores in result.scores.values()] == [expected] * 2
    live = Fanout(retriever, mode="fast").retrieve("Why?", **arguments)
    assert [row.excerpt for row in result.rank_matrix.rows] == [hit.passage.text for hit in live.hits]


def test_qrels_outside_the_filter_are_reported_and_not_scored():
    dataset = Dataset([Question("1", "Why?", ["deep", "other0"])], PASSAGES)
    result = evaluate(dataset, search_with_pushdown, where={"tenant": "x"})
    assert "'other0' (question 1) (documents outside `where`" in result.warnings[0]
    assert result.questions[0].scores["fast"]["recall"] == 1
    with pytest.raises(InputError, match="None of the 362 passages matches"):
        evaluate(dataset, search_with_pushdown, where={"tenant": "z"})


def test_retriever_that_refuses_feedback_gets_no_passage_text():
    store = Store(Passage("Mica Lamp\nA confidential clause.", "a", {"title": "Mica Lamp"}))
    for accepts_feedback in (False, True):
        store.accepts_feedback = accepts_feedback
        evaluate([Question("1", "Who makes the Mica Lamp?", "a")], store, feedback=True)
        assert any("confidential" in query for query in store.queries) == accepts_feedback


@pytest.mark.parametrize("retriever", [search_with_pushdown, search_without_pushdown])
@pytest.mark.parametrize("question", ["What is the rent in the Acme lease?", "What is the rent?"])
def test_scoped_plan_is_ranked_as_in_a_live_retrieval(retriever, question):
    """The second question does not name the scope, so the LLM has invented it."""
    llm, settings = ScriptedLLM("rent | in: Acme lease"), {"mode": "full", "top_k": 10}
    live = Fanout(retriever, llm, window=70, **settings).retrieve(question)
    assert any(query.where for query in live.queries)
    dataset = [Question("1", question, "near")]
    (result,) = evaluate(dataset, retriever, llm, modes=["full"], window=70, **settings).questions
    assert set(result.rank_matrix.queries) == {ranked.query for ranked in live.lists}
    actual = [(row.excerpt, row.score) for row in result.rank_matrix.rows if row.is_hit]
    assert actual == [(hit.passage.text, hit.score) for hit in live.hits]
