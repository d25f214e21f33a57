import pytest

from fanfuse import Fanout, Passage
from tests.support.fakes import ScriptedLLM, Store, list_texts


@pytest.mark.parametrize("rewrite_count", [1, 4])
def test_answer_that_only_translations_find_is_in_the_top_k(rewrite_count):
    question, answer = "Wie lange gilt die Garantie?", "The warranty lasts five years."
    rewrites = ["warranty duration", "warranty period", "length of cover", "guarantee term"][:rewrite_count]
    german = [f"Seite {number} zur Garantie" for number in range(10)]
    store = Store(*german, by_query=dict.fromkeys(rewrites, (answer,)))

    result = list_texts(Fanout(store, ScriptedLLM(*rewrites)).retrieve(question))

    assert answer in result
    assert result[0] == german[0]


@pytest.mark.parametrize("question", ["customer_orders", "Which columns does customer_orders have?"])
@pytest.mark.parametrize(
    "table",
    [
        Passage("One row for each of the customer orders.", metadata={"title": "customer_orders"}),
        Passage("customer_orders\nOne row for each of the customer orders."),
    ],
)
def test_exact_title_ranks_first_with_one_vote(question, table):
    others = [f"Query {number} joins customer_orders." for number in range(10)]
    retrievers = {"keyword": Store(table, *others), "vector": Store(*others)}

    assert (
        list_texts(Fanout(retrievers, ScriptedLLM("orders table", "schema")).retrieve(question))[0]
        == table.text
    )


@pytest.mark.parametrize(
    ("settings", "position", "expected_rank"),
    [
        ({}, {"position": 9}, 7),
        ({}, {"position": 1}, 4),
        ({}, {"start_index": 10}, 4),
        ({"document_prior": False}, {"position": 1}, 15),
    ],
)
def test_chunk_rises_with_the_best_chunk_of_its_document(settings, position, expected_rank):
    best = Passage("Best chunk", metadata={"manual": "a", **dict.fromkeys(position, 0)})
    others = [Passage(f"Other {number}", metadata={"manual": number}) for number in range(14)]
    store = Store(best, *others, Passage("Same document", metadata={"manual": "a", **position}))

    result = Fanout(store, mode="fast", top_k=16, document_field="manual", **settings).retrieve("question")

    assert list_texts(result).index("Same document") == expected_rank


def test_top_passage_that_the_question_does_not_name_is_not_fed_back():
    store = Store("The salary table", "Holidays")
    Fanout(store, mode="fast").retrieve("pay")
    assert store.queries == ["pay"]
