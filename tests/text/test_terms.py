import re
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fanfuse.text.terms import extract_terms, find_clause_boundaries, split_clauses
from fanfuse.text.tokenization import join_tokens, normalize_nfkc, tokenize


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("The L12-B7's max_size", ["the", "l12", "b7", "s", "max_size"]),
        ("Größe±3\u00a0cm—ＯＫ\ud800?", ["größe", "3", "cm", "ok"]),
        ("हिन्दी भाषा।", ["हिन्दी", "भाषा"]),
        ("X200灯泡闪烁, 灯", ["x200", "灯泡", "泡闪", "闪烁", "灯"]),
    ],
)
def test_tokenize(text, expected):
    assert tokenize(text) == expected


@given(st.text(st.characters(max_codepoint=0x2AF)))
def test_words_of_latin_text_are_its_runs_of_word_characters(text):
    assert tokenize(text) == re.findall(r"[\w\u0300-\u036f]+", unicodedata.normalize("NFKC", text).lower())


def test_join_tokens_merges_bigrams_but_not_words():
    assert join_tokens(tokenize("red dimmer 灯泡闪烁 原因")) == "red dimmer 灯泡闪烁 原因"


def test_text_beside_a_long_run_of_marks_is_still_normalised():
    marks = "\u0316" * 100
    assert normalize_nfkc(f"Ｘ{marks} cafe\u0301") == f"X{marks} café"


def test_terms_are_stems_of_content_words_and_whole_codes():
    assert extract_terms("What are the lamps' warranties for X200000?") == {"lamp", "warranti", "x200000"}


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        ("Shipping to Spain", ["shipping to spain"]),
        ("Returns and shipping?", ["returns", "shipping"]),
        ("Compare returns with shipping", ["compare returns", "shipping"]),
        ("退货和运费", ["退货", "运费"]),
        ("And what is it?", []),
    ],
)
def test_question_is_split_at_clause_boundaries(question, expected):
    assert [part.text for part in split_clauses(question)] == expected


def test_parts_distinctive_terms_are_those_that_no_other_has():
    parts = split_clauses("Tern price, Tern size and Tern")
    assert [part.distinctive_terms for part in parts] == [{"price"}, {"size"}, {"tern"}]


def test_clause_boundaries_have_their_adjacent_terms():
    assert find_clause_boundaries("red lamps and the blue shades, or cords") == [
        ("lamp", "blue"),
        ("shade", "cord"),
    ]
