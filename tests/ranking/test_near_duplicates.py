import pytest

from fanfuse import Passage
from tests.ranking.helpers import list_texts, select_hits

A = (
    "The linen shade is sewn by hand in our workshop and lined with cotton. It is 30 cm across, has a red "
    "trim and an oak frame, and can be washed. It ships in a padded box together with ring L12-B7."
)
CHINESE = "这款灯罩由亚麻手工缝制，直径30厘米，配有红色饰边，可以水洗，并装在带衬垫的盒子里发货。"
B = "Opening hours and directions"


@pytest.mark.parametrize(
    ("original", "copy"),
    [
        (A, A.upper()),
        (A, A.replace(" ", "  ").replace(",", "")),
        (A, A.replace("can be", "can also be")),
        (A, f"{A} Thanks for reading."),
        (A, "## " + A.replace("linen", "**linen**").replace(" in ", "\nin ")),
        (f"{A} (mirror)", A),
        (CHINESE, CHINESE.replace("，", ", ")),
    ],
)
def test_near_duplicate_ranks_behind_distinct_passages(original, copy):
    hits = select_hits("lampshade", original, copy, B)
    assert list_texts(hits) == [original, B, copy]
    assert [[passage.text for passage in hit.near_copies] for hit in hits] == [[copy], [], []]


@pytest.mark.parametrize(
    ("original", "other"),
    [
        (A, A.replace("L12-B7", "L12-C7")),
        (A, A.replace("30", "40")),
        (A, A.replace("30", "3.0")),
        (A, A.replace("30", "-30")),
        (A, A.replace("can be", "cannot be")),
        (A, A.replace("can be", "can't be")),
        (A, A.replace("red", "teal")),
        (A, A.replace("oak", "walnut")),
        (A, A.replace("linen shade", "pleated linen shade")),
        (A, f"{A} Size: large."),
        (A, f"{A} Not for export."),
        (A, f"{A} Fireproof."),
        (A, f"{A} This policy was revoked."),
        (f"{A} This policy was revoked.", A),
        ("The loop ends if a != b holds.", "The loop ends if a = b holds."),
        ("The cord is 6' long.", 'The cord is 6" long.'),
        ("Set the size to x * y first.", "Set the size to x / y first."),
        (A, f"{A} Sale items are excluded."),
        (A, f"Discontinued: {A}"),
        ("Hepatitis is spread through food and water", "Hepatitis A is spread through food and water"),
        ("The link carries 100 Mb each second", "The link carries 100 MB each second"),
        ("The laser draws 5mW at most", "The laser draws 5MW at most"),
        ("Run the tool with -v to see it", "Run the tool with -V to see it"),
        ("Net income for the year: 500", "Net income for the year: (500)"),
        ("A guide to C for beginners", "A guide to C# for beginners"),
        ("Blood group B donors are needed.", "Blood group B- donors are needed."),
        ("Smoking causes stress in adults.", "Stress causes smoking in adults."),
        ("The shade costs $30 in the shop.", "The shade costs €30 in the shop."),
        (CHINESE, CHINESE.replace("红", "蓝")),
        (CHINESE, CHINESE.replace("30", "-30")),
        (CHINESE, CHINESE.replace("可以", "不可以")),
    ],
)
def test_significant_difference_prevents_demotion(original, other):
    hits = select_hits("fireproof lampshade", original, other, B)
    assert list_texts(hits) == [original, other, B]
    assert not hits[0].near_copies


def test_equal_text_from_two_sources_keeps_both_sources():
    found = [Passage(A, metadata={"source": source}) for source in ("a.md", "b.md")]
    first, second = select_hits("lampshade", *found, B, count=2)
    assert (first.passage, list(first.near_copies), second.passage.text) == (found[0], found[1:], B)


@pytest.mark.parametrize(
    ("field", "id_fields"), [("colour", ()), ("title", ()), ("product_id", ["product_id"])]
)
def test_equal_text_with_another_attribute_is_another_record(field, id_fields):
    found = [Passage(A, value, {field: value}) for value in ("red", "blue")]
    assert [hit.passage for hit in select_hits("lampshade", *found, B, count=2, id_fields=id_fields)] == found


def test_passages_without_text_are_not_copies():
    assert list_texts(select_hits("photo", Passage("", "1"), Passage("", "2"), B)) == ["", "", B]


def test_nul_in_one_passage_does_not_hide_the_copies_of_another():
    assert list_texts(select_hits("lampshade", "PDF\0text", A, A.upper(), B)) == [
        "PDF\0text",
        A,
        B,
        A.upper(),
    ]


def test_all_duplicates_are_demoted():
    first, second = select_hits("lampshade", *(A + "!" * length for length in range(300)), B, count=2)
    assert (len(first.near_copies), second.passage.text) == (299, B)


@pytest.mark.parametrize(("question", "copies"), [("shades", 1), ("shade of the Y300", 0)])
def test_equal_pages_of_two_manuals_stay_distinct_if_the_question_names_one(question, copies):
    pages = (Passage(A, metadata={"source": name, "file_label": name}) for name in ("X200", "Y300_manual"))
    assert len(select_hits(question, *pages)[0].near_copies) == copies
