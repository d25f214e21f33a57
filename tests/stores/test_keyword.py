import pickle
import subprocess
import sys
import unicodedata
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from fanfuse import ConfigError, Passage
from fanfuse.stores import KeywordSearch, keyword

HELP_PAGES = Path(__file__).parents[2] / "examples" / "shop" / "help"


def get_texts(passages):
    return [passage.text for passage in passages]


@pytest.mark.parametrize(
    "query", ["returning a damaged parcel", "the bulb flickers on dimmers", "brass brass"]
)
def test_english_scores_equal_those_of_bm25s(query):
    import bm25s
    import Stemmer

    pages = [path.read_text() for path in sorted(HELP_PAGES.iterdir())]
    settings = {"stopwords": "en", "stemmer": Stemmer.Stemmer("english"), "show_progress": False}
    oracle = bm25s.BM25()
    oracle.index(bm25s.tokenize(pages, **settings), show_progress=False)
    scores = oracle.get_scores(bm25s.tokenize(query, return_ids=False, **settings)[0])

    found = {passage.text: passage.score for passage in KeywordSearch(pages)(query, 100)}

    assert found == pytest.approx({page: score for page, score in zip(pages, scores, strict=True) if score})


@pytest.mark.parametrize("corpus", [[], [""], ["the", "a"], ["red lamp"]])
@pytest.mark.parametrize("query", ["bicycle", "the", "?"])
def test_no_shared_term_gives_no_hits(corpus, query):
    assert KeywordSearch(corpus)(query, 5) == []


@pytest.mark.parametrize("typed", ["L12-B7", "l12b7", "L12 B7", "l12 b7", "Ｌ１２－Ｂ７", "L12B7多少钱"])
@pytest.mark.parametrize("written", ["L12-B7", "L12B7", "L12 B7", "l12.b7", "L12‑B7"])
def test_code_matches_with_any_separator(typed, written):
    search = KeywordSearch(["ring L12-B8", "ring L12-B70", "ring B7-L12", f"ring {written}"])
    assert search(typed, 1)[0].text == f"ring {written}"


@pytest.mark.parametrize("hyphen", ["-", " -", "\u2010"])
def test_hyphenated_word_matches_whole_and_in_parts(hyphen):
    search = KeywordSearch([f"Die Gewähr{hyphen}\nleistung gilt für den Online{hyphen}\nShop."])
    assert search("Gewährleistung", 1)
    assert search("Shop", 1)


def test_german_is_stemmed_as_german():
    search = KeywordSearch(["Die Häuser sind nicht mit der Bahn zu erreichen.", "Das ist ein Hund."])
    assert search.language == "german"
    assert get_texts(search("Haus", 5)) == ["Die Häuser sind nicht mit der Bahn zu erreichen."]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("退货期限是多久", "三十天内可以退货"),
        ("猫", "我的猫很可爱"),
        ("лампа", "Это настольная лампа"),
        ("किताब", "यह किताब अच्छी है"),
    ],
)
def test_other_scripts(query, expected):
    corpus = ["三十天内可以退货", "我的猫很可爱", "Это настольная лампа", "यह किताब अच्छी है", "a lamp"]
    assert get_texts(KeywordSearch(corpus)(query, 5)) == [expected]


def test_an_unknown_language_is_an_error():
    with pytest.raises(ConfigError, match="klingon"):
        KeywordSearch(["lamp"], language="klingon")


def test_threads_get_the_same_results():
    search = KeywordSearch([Passage(f"lamps number{n} shades", str(n)) for n in range(200)])
    queries = [f"lamp number{n}" for n in range(200)]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda query: search(query, 3), queries)) == [search(q, 3) for q in queries]


def test_the_bm25s_logger_keeps_its_level():
    code = (
        "import logging; from fanfuse.stores import KeywordSearch; KeywordSearch(['lamp']); "
        "print(logging.getLogger('bm25s').level)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "0\n"


def test_the_words_of_a_file_label_are_searched():
    pages = [
        Passage("The battery lasts.", name, {"file_label": f"{name}_manual"}) for name in ("X200", "Y300")
    ]
    assert KeywordSearch(pages)("Y300 battery", 1)[0].id == "Y300"


def test_title_in_metadata_is_searched():
    passages = [Passage("It lasts two years.", name, {"title": f"{name} NDA"}) for name in ("Acme", "Globex")]
    assert [passage.id for passage in KeywordSearch(passages)("Globex", 5)] == ["Globex"]


@pytest.mark.parametrize(
    ("text", "metadata"),
    [
        ("Globex NDA\nIt lasts two years.", {}),
        ("## GLOBEX NDA\nIt lasts two years.", {}),
        ("id: 7\ntitle: Globex NDA\nterm: two years", {}),
        ("It lasts two years.", {"file_label": "contracts/globex_nda"}),
    ],
)
def test_title_is_not_counted_twice(text, metadata):
    passages = [Passage(text, "a", metadata), Passage(text, "b", {**metadata, "title": "Globex NDA"}), "lamp"]
    without_title, with_title = KeywordSearch(passages)("Globex", 5)
    assert with_title.score == without_title.score


def test_title_that_only_prefixes_the_first_word_is_indexed():
    assert KeywordSearch([Passage("Artichokes are green.", "a", {"title": "Art"})])("art", 1)


@pytest.mark.parametrize("title", [None, float("nan"), ""])
def test_missing_title_adds_no_term(title):
    assert KeywordSearch([Passage("lamp", "a", {"title": title})])("none nan", 1) == []


@pytest.mark.parametrize("form", ["NFC", "NFD"])
@pytest.mark.parametrize(
    ("query", "row"),
    [("환불", 0), ("환불을 받고 싶어요", 0), ("배송", 1), ("책", 2), ("책은", 2), ("iPhone", 3), ("보호", 4)],
)
def test_korean_word_matches_with_any_particle(query, row, form):
    corpus = ["환불은 30일 이내", "무료배송입니다", "책을 읽다", "iPhone을 샀다", "환경을 보호합니다"]
    corpus = [unicodedata.normalize(form, text) for text in corpus]
    assert get_texts(KeywordSearch(corpus)(query, 5)) == [corpus[row]]


def test_scores_do_not_depend_on_block_size(monkeypatch):
    pages = [path.read_text() for path in sorted(HELP_PAGES.iterdir())] + ["", "", "", "ring L12-B7"]
    expected = KeywordSearch(pages)("return a damaged l12b7 bulb", 100)
    monkeypatch.setattr(keyword, "_BLOCK_SIZE", 2)
    assert KeywordSearch(pages)("return a damaged l12b7 bulb", 100) == expected


def test_store_can_be_pickled():
    search = KeywordSearch([Passage("red lamp", "a", {"year": 2020}), "desk"])
    expected = search("lamp", 1, where={"year": {"$gt": 2000}})
    assert pickle.loads(pickle.dumps(search))("lamp", 1) == expected
