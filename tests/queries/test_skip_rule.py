from concurrent.futures import ThreadPoolExecutor

import pytest

from fanfuse import Fanout, Passage
from fanfuse.text.terms import extract_terms
from tests.support.fakes import ScriptedLLM, Store

FILLERS = [Passage(f"Filler {n}", metadata={"title": "Globex NDA", "date": "2020-01-01"}) for n in range(12)]


@pytest.mark.parametrize(
    ("question", "top_text", "metadata", "is_skipped"),
    [
        ("Is the Mica socket ring washable?", "The Mica socket ring is brass.", {}, False),
        (
            "Is the Mica socket ring washable?",
            "Mica socket rings are washable.",
            {"title": "Mica ring"},
            True,
        ),
        ("internet policy contract", "Police interview contractors.", {}, False),
        ("Globex governing law", "Globex: governing law.", {"title": "Globex NDA"}, False),
        ("law of the globex nda", "Unlike the Globex NDA, this law applies.", {"title": "Memo"}, False),
        ("OpenAI in December 2023", "OpenAI plans for December 2023", {"date": "2023-02-01"}, False),
    ],
)
def test_llm_is_skipped_only_if_no_word_and_no_scope_is_missing(question, top_text, metadata, is_skipped):
    result = Fanout(Store(Passage(top_text, metadata=metadata), *FILLERS), ScriptedLLM("other")).retrieve(
        question
    )
    assert bool(result.skipped_llm) == is_skipped


def test_stems_differ_for_words_with_one_prefix_in_every_thread():
    with ThreadPoolExecutor(4) as pool:
        results = set(pool.map(extract_terms, ["internet policies contracted"] * 200))
    assert results == {extract_terms("internet policy contract")}
    assert results.pop().isdisjoint(extract_terms("Police interview contractors."))
