import pytest
from hypothesis import given
from hypothesis import strategies as st

from fanfuse import Passage
from fanfuse.generation.attribution import Source, find_claims
from fanfuse.generation.literals import LiteralIndex
from fanfuse.generation.sentences import split_sentences
from tests.generation.fakes import ReplayLLM, create_answerer

PRICE = "The Mica L12-B7 shade costs 4,50 euros."
RETURNS = "Unused parts can be returned within 30 days."
PASSAGES = [f"We sell lamps. {PRICE} It is amber.", f"# Returns\n\n{RETURNS} Keep the receipt."]


def list_quotes(claim):
    return [(evidence.number, evidence.quote) for evidence in claim.evidence]


def test_uncited_miscited_and_invented_sentences(ask):
    reply = "The L12-B7 costs 4.50 euros. You can return unused parts within 30 days. [1] "
    reply += "Delivery takes 9 weeks [7]."
    answer = ask(create_answerer(ReplayLLM(reply), *PASSAGES), "Price?")
    assert list(map(list_quotes, answer.claims)) == [[(1, PRICE)], [(2, RETURNS)], []]
    assert [[citation.number for citation in claim.citations] for claim in answer.claims] == [[], [1], []]
    assert [claim.unsupported for claim in answer.claims] == [[], [], ["9"]]
    assert answer.to_dict()["claims"][0]["evidence"][0]["start"] == PASSAGES[0].index(PRICE)


def test_sentence_with_two_facts_gets_two_quotes():
    reply = "The shade costs 4.50 euros and can be returned within 30 days."
    (claim,) = create_answerer(ReplayLLM(reply), *PASSAGES).answer("Price?").claims
    assert sorted(list_quotes(claim)) == [(1, PRICE), (2, RETURNS)]


def test_chinese_sentences_get_quotes(ask):
    passages = ["本店销售灯具。云母灯罩的价格是48元。", "未使用的零件可在30天内退货。请保留收据。"]
    answer = ask(
        create_answerer(ReplayLLM("云母灯罩售价48元。零件可以在60天内退货[2]。"), *passages), "多少钱？"
    )
    assert list(map(list_quotes, answer.claims)) == [
        [(1, "云母灯罩的价格是48元。")],
        [(2, "未使用的零件可在30天内退货。")],
    ]
    assert [claim.unsupported for claim in answer.claims] == [[], ["60"]]


def test_citation_decides_between_equal_sources():
    passages = [Passage(f"{PRICE} {name}", metadata={"source": name}) for name in ("Old", "New")]
    answer = create_answerer(ReplayLLM("The shade costs 4.50 euros [2]."), *passages).answer("Price?")
    assert list_quotes(answer.claims[0]) == [(2, PRICE)]


def test_offsets_of_a_truncated_passage_refer_to_the_whole_passage():
    text = f"Code 777. {'Filler words here. ' * 3000}{RETURNS} {'Filler words here. ' * 3000}"
    answer = create_answerer(ReplayLLM(f"{RETURNS} Code 777."), text).answer("Are unused parts returned?")
    assert answer.claims[0].evidence[0].start == text.index(RETURNS)
    assert answer.claims[1].unsupported == ["777"]


def test_only_visible_labels_support_a_number():
    passage = Passage(PRICE, metadata={"date": "2024-03-05", "page": 77}, hidden_keys=["page"])
    answer = create_answerer(ReplayLLM("In 2024, page 77 had it."), passage).answer("When?")
    assert answer.claims[0].unsupported == ["77"]


@pytest.mark.parametrize(
    ("source", "claim", "expected"),
    [
        ("4,50 €", "It is 4.50, or 4.5, or EUR4.50.", []),
        ("4.50", "It is 450, 50 or 4.", ["450", "50", "4"]),
        ("1.234,50 and 10 000", "It is 1,234.50, 10,000 or 10000.", []),
        ("5,000,000 and 3万", "It is 5 million and 30,000, not 5 billion.", ["5 billion"]),
        ("2024-03-05", "On 5 March 2024, or 05.03.2024, but not 2025.", ["2025"]),
        ("version 1.2.3, 4 parts", "Use 1.2.3 or v1.2.3, not 1.2.4.", ["1.2.4"]),
        ("ports 80,443,8080", "Open 443.", []),
        ("three days, ４８元", "3 days, a 48-hour wait, 48kg, the 3rd", []),
        ("the L12-B70 and kt 300", "The L12-B7, l12b70, KT-300 and KT-300-compatible", ["L12-B7"]),
        (
            "It is “Free\nof charge”, always",
            'It is "free of charge," or "free … always" but „gratis“.',
            ["„gratis“"],
        ),
        ("a 6 inch and an 8 inch pipe", 'Use a 6" or 8" pipe.', []),
        ("他说可以退货", "他说「可以退货」和「免费」", ["「免费」"]),
    ],
)
def test_unsupported_literals(source, claim, expected):
    assert LiteralIndex([source]).find_unsupported(claim) == expected


@pytest.mark.parametrize(
    "sentences",
    [
        ["Dr. J. Varga paid 4.50 euros, e.g. in the U.S. Army.", "Why?", "It weighs 5 g.", "So."],
        ["It is so. [1][2]", 'She said "go."', "Then [3]."],
        ["是的。[1]", "不是！"],
    ],
)
def test_sentence_boundaries(sentences):
    for separator in (" ", "\n\n1. ", "\n- "):
        text = separator.join(sentences)
        assert [text[start:end] for start, end in split_sentences(text)] == sentences


TEXTS = st.lists(
    st.sampled_from([*'\n .。…[]"-1,ß', "lamp ", "Shade ", "灯罩", "x" * 500]) | st.text(max_size=2)
).map("".join)


@given(TEXTS, st.lists(TEXTS, min_size=1, max_size=3))
def test_claims_and_quotes_are_verbatim(text, passages):
    sources = [
        Source(number, Passage(passage), passage) for number, passage in enumerate([*passages, text], 1)
    ]
    for claim in find_claims(text, [], sources):
        assert claim.text == text[claim.start : claim.end]
        assert claim.unsupported == []
        for evidence in claim.evidence:
            assert evidence.quote == evidence.passage.text[evidence.start : evidence.end] != ""


@pytest.mark.parametrize(
    ("price", "unsupported", "unquoted"), [("4.50", [], []), ("30", [], ["30"]), ("7", ["7"], [])]
)
def test_number_from_another_sentence_is_unquoted(price, unsupported, unquoted):
    answer = create_answerer(ReplayLLM(f"The shade costs {price} euros."), *PASSAGES).answer("Price?")
    (claim,) = answer.claims
    assert (list_quotes(claim), claim.unsupported, claim.unquoted) == ([(1, PRICE)], unsupported, unquoted)
