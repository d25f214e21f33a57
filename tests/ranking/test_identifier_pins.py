import pytest

from fanfuse import Passage
from tests.ranking.helpers import list_texts, make_list, select_hits

OTHER = "Opening hours and directions"
PART = "Mica L12-B7 brass socket ring"


def list_pinned(question, *found, **kwargs):
    return list_texts(hit for hit in select_hits(question, OTHER, *found, **kwargs) if hit.pinned)


def record(text, **metadata):
    return Passage(text, metadata=metadata)


@pytest.mark.parametrize(
    "text",
    [
        PART,
        "L12-B7",
        "L12B7 socket ring",
        "Mica L12 B7 socket ring",
        "Mica L12‑B7 socket ring",
        "mica l12-b7 socket ring",
        "# Mica L12-B7\nA ring that holds the shade.",
        "Mica L12-B7: a ring that holds the shade on the socket.",
        "Mica L12-B7 replacement ring for the table lamp",
        "Socket ring for table lamps - L12-B7",
        "Socket ring (L12-B7), brass",
        "L12-B7,Mica socket ring,4.50",
        "Part L12-B7: brass ring",
        "Brass ring. It holds the shade. Part number L12-B7.",
        "name: Socket ring\nsku: L12-B7\nprice: 4.50",
        '{"name": "Socket ring", "sku": "L12-B7"}',
        "| SKU | L12-B7 |",
        "Messingring. Artikelnummer: L12-B7",
        "云母灯座L12-B7，黄铜材质",
        "黄铜灯座。型号：Ｌ１２－Ｂ７。",
        record("A ring that holds the shade.", title="Mica L12-B7"),
        record("A ring that holds the shade.", sku="L12-B7"),
    ],
)
def test_record_is_pinned_from_text_alone(text):
    first, second = select_hits("Is the L12-B7 in stock?", OTHER, text)
    assert (first.pinned, first.ambiguous, second.passage.text) == ("L12-B7", None, OTHER)
    assert first.score == pytest.approx(1 / 7)


@pytest.mark.parametrize(
    "text",
    [
        "How to fit the L12-B7",
        "L12-B7 installation guide",
        "Restoring a lamp\nStart with the Mica L12-B7 ring.",
        "Many customers order the L12-B7 with a shade.",
        "Linen shade for L12-B7",
        "Linen shade (fits L12-B7)",
        "Linen shade. Compatible model: L12-B7",
        "L12-B7, L12-B8 and L12-B9",
        "Socket rings: L12-B6, L12-B7",
        "Guide - L12-B7",
        "灯罩，适用于L12-B7",
        "Mica L12-B8 socket ring",
        "Mica L12-B70 socket ring",
        "Mica L12-B7X socket ring",
        "Mica L12-B7-2 socket ring",
        "Mica XL12-B7 socket ring",
        "Mica L1-2B7 socket ring",
    ],
)
def test_mention_or_another_code_is_not_pinned(text):
    assert not any(hit.pinned for hit in select_hits("Mica L12-B7", text, OTHER))


@pytest.mark.parametrize(
    "question",
    [
        "l12b7",
        "L12 B7",
        "l12 b7 price",
        "L12‑B7",
        "L12–B7?",
        "Ｌ１２Ｂ７",
        "请问L12-B7多少钱",
        "the L12-B7's size",
    ],
)
@pytest.mark.parametrize("id_fields", [(), ["code"]])
def test_spellings_of_the_question(question, id_fields):
    codes = ("L12-B70", "L12-B8", "L12", "L12-B7")
    found = [record(f"Mica {code} ring", code=code) for code in codes]
    assert list_pinned(question, *found, id_fields=id_fields) == ["Mica L12-B7 ring"]


@pytest.mark.parametrize(
    ("question", "code"),
    [
        ("L12-B70", "L12-B7"),
        ("L12-B7", "L12"),
        ("Is the X200 a dimmer?", "X200A"),
        ("X200 2 pack", "X2002"),
        ("a 200 watt bulb", "A200"),
        ("10-20 lamps", "1020"),
        ("under $1020", "1020"),
        ("1020.50 euros", "1020"),
        ("a 1.5 m cord", "15"),
        ("2 lamps", "2"),
        ("is it on sale", "ON"),
        ("any dimmer except the X200", "X200"),
        ("anything but the X200", "X200"),
        ("a dimmer, not the X200 or the Y300", "Y300"),
        ("lamps under 100 euros", "100"),
        ("a 100 W bulb", "100"),
        ("unter 250 €", "250"),
        ("100,200 lamps", "200"),
        ("X200/W多少钱", "X200"),
        ("row X; 200 lamps", "X200"),
    ],
)
def test_what_only_looks_like_the_code_does_not_pin(question, code):
    assert list_pinned(question, record("A product", sku=code), id_fields=["sku"]) == []


@pytest.mark.parametrize(
    "term", ["COVID-19", "B12", "2020", "IL-6", "p53", "BRCA1", "SARS-CoV-2", "500mg", "1080p"]
)
@pytest.mark.parametrize(
    "shape",
    ["{}", "{} and ageing", "{} deficiency\nA study.", "{}: an overview", "Topics - {}", "The {} effect"],
)
def test_ordinary_terms_pin_nothing(term, shape):
    assert not any(
        hit.pinned for hit in select_hits(f"What is known about {term}?", shape.format(term), OTHER)
    )


@pytest.mark.parametrize("title", ["miR-155 levels", "CD133 marks stem cells in the gut", "Roles of HEK293"])
def test_term_in_the_title_of_a_paper_pins_nothing(title):
    assert not any(hit.pinned for hit in select_hits("miR-155, CD133 and HEK293", title, OTHER))


def test_short_code_is_pinned_when_labelled():
    assert list_pinned("KU17B kettle", "Kettle - KU17B") == ["Kettle - KU17B"]
    assert list_pinned("G9-W3", "Bulb\nSKU: G9-W3") == ["Bulb\nSKU: G9-W3"]
    assert list_pinned("order 48213", "Kettle - 48213") == ["Kettle - 48213"]


@pytest.mark.parametrize(
    "about",
    [
        "The Mica L12-B7 holds the shade.",
        "Mica L12-B7 ring in brass",
        "L12-B7 is a ring.",
        "L12-B7是一款灯座。",
    ],
)
def test_subject_match_requires_rank_one_and_uniqueness(about):
    first_once = [make_list("ring", about)]
    assert list_pinned("L12-B7", about) == []
    assert list_pinned("L12-B7", about, rewrites=first_once) == [about]
    assert list_pinned("L12-B7", about, "The L12-B7 is sold in boxes.", rewrites=first_once) == []


def test_labelled_record_outranks_a_heading():
    assert list_pinned("X200", "X200 care", "Dimmer\nsku: X200") == ["Dimmer\nsku: X200"]


def test_code_in_many_headings_is_not_pinned():
    assert list_pinned("X200", *(f"X200 {thing}" for thing in ("knob", "cord", "plug", "box", "lid"))) == []


@pytest.mark.parametrize(
    ("question", "value"),
    [
        ("where is 48213?", 48213),
        ("where is 48213?", 48213.0),
        ("ref 2020", "2020"),
        ("item 7", 7),
        ("is 482 a lamp?", 482),
        ("is 482 in stock?", 482),
        ("item 482 M", 482),
        ("b12 in stock?", "B12"),
        ("price of kpra", "KPRA"),
        ("978-3-16-148410-0", "9783161484100"),
        ("цена АБ-12", "аб12"),
        ("İZ-120 fiyatı", "İZ-120"),
        ("size 12, 1212", "1212"),
        ("Y300", ["X200", "Y300"]),
        ("Y300", "X200; Y300"),
    ],
)
def test_named_field_may_hold_any_shape_of_code(question, value):
    found = record("A product", ref=value), record("No code", ref=None), record("A gap", ref=float("nan"))
    assert list_pinned(question, *found, id_fields=["ref"]) == ["A product"]


@pytest.mark.parametrize(
    "question",
    [
        "Can I return 100 lamps?",
        "Can I order 100 lamps?",
        "Are the 100 lamps in?",
        "What changed in 2024?",
        "orders over 100",
        "sales 2024",
    ],
)
def test_count_or_year_is_not_pinned(question):
    assert (
        list_pinned(question, record("A hundred", sku="100"), record("A year", sku=2024), id_fields=["sku"])
        == []
    )


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        *(
            (f"{opening} the KT-300", [])
            for opening in (
                "Which kettles are there besides",
                "Kettles apart from",
                "Every kettle except for",
                "What can I buy instead of",
                "I don't want",
                "I don’t really like",
                "We do not need",
                "Something other than",
                "Any kettle but",
            )
        ),
        ("A kettle rather than the Brewster KT-200 or KT-300", []),
        ("Why doesn't the KT-300 boil?", ["Kettle"]),
        ("I can't descale the KT-300", ["Kettle"]),
        ("Besides tea, what can the KT-300 make?", ["Kettle"]),
        ("Instead of a pan I want the KT-300", ["Kettle"]),
    ],
)
def test_excluded_code_is_not_pinned(question, expected):
    assert list_pinned(question, record("Kettle", sku="KT-300"), id_fields=["sku"]) == expected


def test_named_fields_are_authoritative():
    assert list_pinned("L12-B7", PART, record("sku: L12-B7", ref="A1"), id_fields=["ref"]) == []


def test_longest_code_in_the_question_wins():
    found = record("plain", sku="X200"), record("pro", sku="X200 Pro")
    assert list_pinned("x200 pro price", *found, id_fields=["sku"]) == ["pro"]
    assert list_pinned("X200 or X200 Pro?", *found, id_fields=["sku"]) == ["pro", "plain"]
    assert list_pinned("X200 Pro or X200?", *found, id_fields=["sku"]) == ["pro", "plain"]


def test_only_a_typed_code_pins():
    found = "Mica L12-B8 ring", PART
    assert list_pinned("Price of the L12-B8?", *found, typed="its price?\nuser: Tell me about rings") == []
    assert list_pinned("Price of the L12-B7?", *found, typed="its price?\nuser: l12b7") == [PART]
    assert list_pinned("Price of the L12-B8?", *found, typed="and the L12-B7?\nuser: Prices of rings") == [
        PART
    ]
    assert list_pinned("Do you ship abroad?", *found, typed="and abroad?\nuser: Ship my L12-B7") == []


@pytest.mark.parametrize("question", ["X200 or Y300?", "X200/Y300", "x200 y300", "比较X200和Y300"])
def test_several_codes(question):
    assert list_pinned(question, "X200 dimmer", "Z400 dimmer", "Y300 dimmer") == [
        "X200 dimmer",
        "Y300 dimmer",
    ]


@pytest.mark.parametrize("codes", [("L12-B7", "L12-B8"), ("AB-120", "AB-130")])
@pytest.mark.parametrize("separator", "/,")
def test_codes_of_one_shape_need_no_space_between_them(codes, separator):
    rings = [f"Mica {code} ring" for code in codes]
    assert list_pinned(separator.join(codes), *rings) == rings


def test_code_on_any_line_of_the_users_turn_pins():
    typed = "Hello,\nis the L12-B7 in stock?\nuser: Tell me about rings"
    assert list_pinned("Is the L12-B8 in stock?", "Mica L12-B8 ring", PART, typed=typed) == [PART]


def test_shared_code_does_not_displace_another_code():
    shared = [record(f"{line} ring", sku="X200", line=line) for line in ("Mica", "Onyx", "Jade")]
    hits = select_hits("X200 or Y300?", *shared, record("Dimmer", sku="Y300"), id_fields=["sku"], count=2)
    assert list_texts(hits) == ["Mica ring", "Dimmer"]


@pytest.mark.parametrize("id_fields", [(), ["sku"]])
def test_chunks_of_one_record_give_one_pin_that_is_not_ambiguous(id_fields):
    chunks = [
        record(text, sku="X200", source="x200.pdf", page=page, score=1 / page)
        for page, text in enumerate(["X200 dimmer\nWiring.", "It weighs little.", "X200 dimmer\nCare."], 1)
    ]
    hits = select_hits("X200", OTHER, *chunks, id_fields=id_fields)
    assert [(hit.pinned, hit.ambiguous) for hit in hits] == [("X200", None), *[(None, None)] * 3]


def test_shared_code_shows_the_fields_that_differ_and_the_named_record_first():
    found = [
        record(f"{line} ring", sku="K40", line=line, kind="ring", page=len(line)) for line in ("Mica", "Opal")
    ]
    hits = select_hits("Opal K40", OTHER, *found, id_fields=["sku"])
    assert [hit.ambiguous for hit in hits] == [{"line": "Opal"}, {"line": "Mica"}, None]


def test_words_distinguish_records_without_metadata():
    hits = select_hits("L12-B7", OTHER, PART, "Onyx L12-B7 steel socket ring")
    assert [hit.ambiguous for hit in hits] == [{"words": "mica brass"}, {"words": "onyx steel"}, None]
