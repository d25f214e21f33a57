import pytest
from hypothesis import given
from hypothesis import strategies as st

from fanfuse import Passage
from fanfuse.search.name_index import NameIndex, build_value_filter
from fanfuse.settings import MODES

TITLES = [
    "Globex NDA", "Globex Supply Agreement", "NDA-ROI-Corporation", "eulerhermes-nda", "LiiON%20NDA%20v1.txt",
    "Acme Foods NDA", "Müller Handbuch", "Annual Report 2023", "Annual Report 2024", "X200 manual",
    "/home/docs/travelPolicy.pdf", "The Age", "Ice age begins", "员工手册", "Annex A", "Annex B",
]  # fmt: skip


def build_index(*metadata):
    passages = [Passage(f"Non-disclosure agreement, clause {n}", metadata=m) for n, m in enumerate(metadata)]
    return NameIndex({"store": passages}, MODES["auto"])


INDEX = build_index(*({"title": title} for title in TITLES))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("GLOBEX-nda", ["Globex NDA"]),
        ("globex_nda.pdf", ["Globex NDA"]),
        ("Globex's non-disclosure agreement", ["Globex NDA"]),
        ("Golbex NDA", ["Globex NDA"]),
        ("Globex", ["Globex NDA", "Globex Supply Agreement"]),
        ("ROI Corporation", ["NDA-ROI-Corporation"]),
        ("Euler Hermes", ["eulerhermes-nda"]),
        ("Liion", ["LiiON%20NDA%20v1.txt"]),
        ("muller", ["Müller Handbuch"]),
        ("the 2024 annual report", ["Annual Report 2024"]),
        ("travel policies", ["/home/docs/travelPolicy.pdf"]),
        ("The Age", ["The Age"]),
        ("员工手册", ["员工手册"]),
        ("Annex A", ["Annex A"]),
    ],
)
def test_name_matches_in_any_spelling(name, expected):
    match = INDEX.match_name(name)
    assert ([value for _, value in match.values], match.missing_words) == (expected, ())


@pytest.mark.parametrize(
    "name",
    [
        "Initech NDA",
        "Initech Corporation",
        "Non-disclosure agreement with Initech",
        "Annual Report 2022",
        "X300 manual",
        "?",
    ],
)
def test_shared_generic_words_do_not_match(name):
    assert INDEX.match_name(name) is None


def test_partial_match_names_the_missing_words():
    assert INDEX.match_name("Acme Robotics NDA").missing_words == ("robotics",)


def test_title_that_varies_within_a_document_is_a_section():
    index = build_index(
        {"title": "Python", "doc": "1"}, {"title": "Java", "doc": "1"}, {"title": "Go", "doc": "2"}
    )
    assert (index.match_name("Python").is_section, index.match_name("Go").is_section) == (True, False)


def test_exact_source_is_preferred_to_a_title_that_mentions_it():
    index = build_index(
        {"title": "Fortune favours AI", "source": "Wired"}, {"title": "Rates", "source": "Fortune"}
    )
    assert index.match_name("fortune").values == [("source", "Fortune")]


@given(
    st.text(max_size=20), st.lists(st.text(max_size=20) | st.integers() | st.none() | st.floats(), max_size=4)
)
def test_a_match_always_selects_a_retrieved_passage(name, titles):
    index = build_index(*({"title": title} for title in titles))
    index.find_mentions(name)
    if match := index.match_name(name):
        assert any(build_value_filter(match.values).matches({"title": title}) for title in titles)
