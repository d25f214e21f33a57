import pytest

from tests.ranking.helpers import list_texts, make_list, select_hits

RETURNS = ["Returns are free within a month.", "Returns need a receipt.", "Returns go to the depot."]
SHIPPING = "Shipping takes three days, then the parcel will arrive."


def list_covered(hits):
    return {hit.passage.text: list(hit.covers) for hit in hits if hit.covers}


@pytest.mark.parametrize("retrievers", [["keyword"], ["keyword", "vector"]])
@pytest.mark.parametrize(
    ("question", "lone"),
    [
        ("How do returns work and how long does shipping take?", "shipping time"),
        ("How long does shipping take? Are returns free?", "shipping duration"),
        ("Compare returns with shipping", "shipping terms"),
        ("How do returns work, and when will my parcel arrive?", "delivery time"),
    ],
)
def test_clause_with_one_rewrite_is_covered_against_three(question, lone, retrievers):
    lists = {"returns policy": RETURNS, "how returns work": RETURNS, "free returns": RETURNS}
    lists[lone] = [SHIPPING, RETURNS[1]]
    rewrites = [
        make_list(text, *found, retriever=name) for text, found in lists.items() for name in retrievers
    ]
    hits = select_hits(question, *RETURNS, rewrites=rewrites, count=2)
    assert list_texts(hits) == [RETURNS[0], SHIPPING]
    assert hits[1].covers == [lone]
    assert all(hit.protected for hit in hits)


def test_clauses_with_a_shared_subject_are_covered():
    weight, warranty = "The Tern weighs 12 kg.", "The warranty lasts five years."
    rewrites = [
        make_list(f"Tern {word}", weight, "Tern colours") for word in ("weight", "mass", "specifications")
    ]
    rewrites.append(make_list("Tern warranty length", warranty))
    hits = select_hits(
        "How heavy is the Tern and how long is its warranty?", weight, rewrites=rewrites, count=2
    )
    assert list_texts(hits) == [weight, warranty]


def test_chinese_clauses_are_covered():
    returns, shipping = ["退货免费。", "退货需要收据。"], "运费十元。"
    rewrites = [
        make_list("退货政策", *returns),
        make_list("如何退货", *returns),
        make_list("运费多少", shipping),
    ]
    assert list_texts(select_hits("退货政策和运费是什么？", *returns, rewrites=rewrites, count=2)) == [
        returns[0],
        shipping,
    ]


def test_clauses_are_covered_by_terms_without_rewrites():
    hits = select_hits("Returns and shipping", *RETURNS, SHIPPING, count=2)
    assert list_covered(hits) == {RETURNS[0]: ["returns"], SHIPPING: ["shipping"]}


@pytest.mark.parametrize(
    ("question", "first", "second"),
    [
        ("cheap lamp repair", "inexpensive lamp repair", "cheap lamp fix"),
        ("salt and blood pressure", "sodium and blood pressure", "salt and hypertension"),
        ("salt and blood pressure", "does salt raise blood pressure", "blood pressure after eating salt"),
        ("returns and shipping", "returns policy", "best pizza in Rome"),
        (
            "Are returns free and how long does shipping take?",
            "free returns",
            "long novels about Roman history",
        ),
    ],
)
def test_paraphrases_and_off_topic_rewrites_cover_no_clause(question, first, second):
    rewrites = [make_list(first, *RETURNS), make_list(second, "Something else")]
    hits = select_hits(question, *RETURNS, rewrites=rewrites, count=2)
    assert list_texts(hits) == RETURNS[:2]
    assert not list_covered(hits)


def test_pinned_record_covers_its_own_part():
    rewrites = [
        make_list("X200 details", "Reviews praise the X200.", "X200 dimmer"),
        make_list("shipping", SHIPPING),
    ]
    hits = select_hits("X200 and shipping", "Reviews praise the X200.", rewrites=rewrites, count=2)
    assert list_covered(hits) == {"X200 dimmer": ["X200 details"], SHIPPING: ["shipping"]}


def test_coverage_never_exceeds_top_k():
    rewrites = [make_list(word, f"About {word}") for word in ("returns", "shipping", "payment")]
    hits = select_hits("returns, shipping and payment", "About payment", rewrites=rewrites, count=2)
    assert list_texts(hits) == ["About payment", "About returns"]
