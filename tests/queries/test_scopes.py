import threading
from datetime import UTC, date, datetime

import pytest

from fanfuse import ConfigError, Fanout, Passage, Plan, PlannedQuery, Scope
from fanfuse.stores import KeywordSearch
from tests.support.fakes import ScriptedLLM, Store, list_texts

CLAUSES = {
    "law": "The governing law of this NDA is that of state {}.",
    "term": "Confidentiality continues for a term of {} years after termination.",
    "return": "Materials are returned within {} days.",
}
PARTIES = [f"Party{first}{second}" for first in "abcdefghij" for second in "klmnopqrst"][:94]
CONTRACTS = [
    Passage(
        clause.format(number), f"{party}/{name}", {"title": f"{party} NDA", "doc_id": number, "tenant": "a"}
    )
    for number, party in enumerate([*PARTIES, "Globex"], 2)
    for name, clause in CLAUSES.items()
]
QUESTION = "How long does the Globex NDA last?"
LINE = "term of confidentiality years after termination"
NEWS = [
    (
        f"OpenAI {'OpenAI ' * (month < 12)}story {source[-1]}{month} {len(source)}x{month}",
        source,
        datetime(2023, month, 31 if month == 12 else 9, 18, tzinfo=UTC),
    )
    for source in ("Wired", "The Verge", "The Age")
    for month in range(1, 13)
]


@pytest.fixture(scope="module")
def contracts():
    return KeywordSearch(CONTRACTS)


def get_ids(result):
    return [hit.passage.id for hit in result.hits]


def build_news(convert_date=datetime.isoformat, field="date"):
    return KeywordSearch(
        [Passage(text, text, {"source": source, field: convert_date(time)}) for text, source, time in NEWS]
    )


def test_scoped_line_is_searched_inside_the_named_document(contracts, retrieve):
    result = retrieve(Fanout(contracts, ScriptedLLM(f"{LINE} | in: globex nda")), QUESTION)

    [scope] = result.scopes
    assert (scope.text, scope.where.to_dict()) == ("globex nda", {"title": {"$eq": "Globex NDA"}})
    assert [(query.text, query.where, query.scope) for query in result.queries[1:]] == [
        (LINE, scope.where, scope.text)
    ]
    assert get_ids(result)[0] == "Globex/term"
    assert (result.searches, result.notes) == (2, [])
    assert "Scope “globex nda”: {'title'" in result.explain()
    assert all(hit.score == pytest.approx(sum(vote.points for vote in hit.votes)) for hit in result.hits)


@pytest.mark.parametrize(
    "reply",
    [
        [QUESTION, f"{LINE} | in: Globex NDA"],
        [f"{QUESTION} | in: Globex NDA", f"{LINE} | in: Globex"],
        [QUESTION, LINE],
    ],
)
def test_scope_survives_a_follow_up(contracts, reply, retrieve):
    history = [("user", "What is the governing law of the Globex NDA?"), ("assistant", "Delaware.")]

    result = retrieve(Fanout(contracts, ScriptedLLM(*reply)), "and how long does it last?", history=history)

    assert get_ids(result)[0] == "Globex/term"


def test_name_that_matches_nothing_is_reported_and_searched_as_text(contracts, retrieve):
    result = retrieve(
        Fanout(contracts, ScriptedLLM(f"{LINE} | in: Initech NDA")), "How long does the Initech NDA last?"
    )

    assert result.scopes == [Scope("Initech NDA", None)]
    assert [(query.text, query.where) for query in result.queries[1:]] == [(f"Initech NDA {LINE}", None)]
    assert "“Initech NDA” matches no document" in result.explain()


def test_scope_cannot_widen_or_reveal_what_the_filter_hides(retrieve):
    hidden = Passage("Confidentiality lasts for ever.", "hidden", {"title": "Globex NDA 2", "tenant": "b"})
    fanout = Fanout(KeywordSearch([*CONTRACTS, hidden]), ScriptedLLM(f"{LINE} | in: Globex"))

    result = retrieve(fanout, QUESTION, where={"tenant": "a"})

    assert not any(query.where.matches(hidden.metadata | {"title": "Globex NDA"}) for query in result.queries)
    assert "Globex NDA 2" not in result.to_json()
    assert get_ids(result)[0] == "Globex/term"


def test_store_that_cannot_filter_gets_the_name_in_the_query(contracts, retrieve):
    result = retrieve(
        Fanout(lambda query, k: contracts(query, k), ScriptedLLM(f"{LINE} | in: Globex NDA")), QUESTION
    )

    assert (get_ids(result)[0], result.queries[1].text) == ("Globex/term", f"Globex NDA {LINE}")


@pytest.mark.parametrize("error", [RuntimeError, ConfigError])
def test_failed_scoped_search_falls_back_to_plain_search(contracts, error, retrieve):
    def search(query, k, where=None):
        if where:
            raise error("no index on title")
        return contracts(query, k)

    result = retrieve(Fanout(search, ScriptedLLM(f"{LINE} | in: Globex NDA")), QUESTION)

    assert (result.queries[-1].text, result.queries[-1].where) == (f"Globex NDA {LINE}", None)
    assert "no index on title" in result.failures[0].message
    assert "plain search was used" in result.notes[0]
    assert get_ids(result)[0] == "Globex/term"


def test_hung_retriever_does_not_block_the_scoped_searches_of_another(contracts, retrieve):
    release = threading.Event()
    retrievers = {"live": contracts, "hung": lambda query, k: release.wait(10) and []}
    try:
        result = retrieve(Fanout(retrievers, ScriptedLLM(f"{LINE} | in: Globex NDA"), timeout=1.5), QUESTION)
    finally:
        release.set()

    assert get_ids(result)[0] == "Globex/term"


def test_scoped_search_starts_before_the_plan_ends(contracts, retrieve):
    searched = threading.Event()

    def search(query, k, where=None):
        if where:
            searched.set()
        return contracts(query, k, where=where)

    def llm(messages):
        yield f"{LINE} | in: Globex NDA\n"
        assert searched.wait(10)

    assert retrieve(Fanout(search, llm), QUESTION).failures == []


def test_invented_scope_does_not_displace_the_best_passage(contracts, retrieve):
    result = retrieve(
        Fanout(contracts, ScriptedLLM(f"governing law | in: {PARTIES[0]} NDA")),
        "Which law governs for Globex?",
    )

    assert get_ids(result)[0] == "Globex/law"


@pytest.mark.parametrize(("is_generated", "party"), [(False, PARTIES[0]), (True, "Globex")])
def test_injected_scope_is_trusted_unless_an_llm_wrote_it(contracts, is_generated, party, retrieve):
    plan = Plan([PlannedQuery("governing law", f"{PARTIES[0]} NDA")], is_generated=is_generated)

    assert (
        get_ids(retrieve(Fanout(contracts, mode="fast"), "Which law governs for Globex?", plan=plan))[0]
        == f"{party}/law"
    )


def test_source_leads_and_the_best_unscoped_passage_keeps_the_last_rank(retrieve):
    result = retrieve(
        Fanout(build_news(), ScriptedLLM("OpenAI | in: The Age")), "Only from The Age: OpenAI d3"
    )

    assert [hit.passage.metadata["source"] for hit in result.hits] == [*["The Age"] * 7, "Wired"]


def test_each_scope_has_its_best_passage_first(contracts, retrieve):
    llm = ScriptedLLM(f"{LINE} | in: Globex", f"{LINE} | in: {PARTIES[5]}")

    result = retrieve(Fanout(contracts, llm, top_k=2), f"Which NDA lasts longer, Globex or {PARTIES[5]}?")

    assert set(get_ids(result)) == {"Globex/term", f"{PARTIES[5]}/term"}


@pytest.mark.parametrize(
    "convert_date",
    [
        datetime.isoformat,
        str,
        datetime.date,
        lambda time: time,
        datetime.timestamp,
        lambda time: int(time.timestamp()) * 1000,
    ],
)
@pytest.mark.parametrize("date_field", [None, "issued"])
def test_passages_between_the_dates_lead(convert_date, date_field):
    llm = ScriptedLLM("OpenAI | after: 2023-12-01 | before: 2023-12-31")
    fanout = Fanout(build_news(convert_date, date_field or "published_at"), llm, date_field=date_field)

    result = fanout.retrieve("OpenAI in December 2023")

    assert [text.endswith("12") for text in list_texts(result)] == [True] * 3 + [False] * 5
    assert result.scopes[0].text == "from 2023-12-01 until 2023-12-31"


def test_dates_without_results_are_dropped_and_the_name_is_kept():
    plan = Plan([PlannedQuery("OpenAI", "The Age", after=date(2030, 1, 1))])

    result = Fanout(build_news(), mode="fast").retrieve("OpenAI", plan=plan)

    assert result.scopes[0].where.to_dict() == {"source": {"$eq": "The Age"}}
    assert "dates were ignored" in result.notes[0]
    assert result.hits[0].passage.metadata["source"] == "The Age"


def test_ambiguous_date_spelling_is_reported_and_not_compared():
    news = build_news(lambda time: f"{time:%d/%m/%Y}")

    result = Fanout(news, ScriptedLLM("OpenAI news | after: 2023-12-01")).retrieve("OpenAI since December")

    assert (result.scopes[0].where, len(result.hits)) == (None, 8)
    assert "date_field" in result.notes[0]


@pytest.mark.parametrize("reply", ["summary | in: onboarding.md", "summary of the onboarding", None])
def test_named_file_is_found_although_only_other_files_mention_it(reply):
    others = [Passage(f"Summarise onboarding.md {n}", metadata={"source": f"docs/{n}.md"}) for n in range(50)]
    chunks = [Passage(f"Step {n}", metadata={"source": "docs/onboarding.md"}) for n in range(4)]

    def search(query, k, where=None):
        return [passage for passage in others + chunks if where is None or where.matches(passage.metadata)][
            :k
        ]

    result = Fanout(search, ScriptedLLM(reply), mode="auto" if reply else "fast").retrieve(
        "Summarise onboarding.md"
    )

    assert {chunk.text for chunk in chunks} <= set(list_texts(result))


def test_each_store_is_filtered_by_its_own_field_and_never_sent_the_names_of_another(contracts):
    files = KeywordSearch(
        [
            Passage(f"Globex term sheet, draft {n}", metadata={"path": f"/{name}.pdf"})
            for n, name in enumerate(["globex_nda_signed", "menu"])
        ]
    )
    web_filters = []

    def web(query, k, where=None):
        web_filters.append(where)
        return [Passage("Weather", metadata={"title": "Forecast"})]

    llm = ScriptedLLM(f"{LINE} | in: Globex NDA")
    result = Fanout({"contracts": contracts, "files": files, "web": web}, llm).retrieve(QUESTION)

    assert [query.where.to_dict() for query in result.queries if query.where] == [
        {"title": {"$eq": "Globex NDA"}},
        {"path": {"$eq": "/globex_nda_signed.pdf"}},
    ]
    assert web_filters == [None, None]


def test_scope_fields_name_other_metadata():
    store = KeywordSearch(
        [Passage(f"Notice period {n}", metadata={"party": {"name": n}}) for n in ("Acme", "Globex")]
    )
    llm = ScriptedLLM("notice | in: Globex")

    result = Fanout(store, llm, scope_fields=["party.name"]).retrieve("Globex notice")

    assert result.scopes[0].where.to_dict() == {"party.name": {"$eq": "Globex"}}


def test_scoped_line_is_plain_text_when_scopes_are_off(contracts):
    result = Fanout(contracts, ScriptedLLM(f"{LINE} | in: Globex NDA"), scopes=False).retrieve(QUESTION)

    assert (result.scopes, result.queries[1].text) == ([], f"Globex NDA {LINE}")


@pytest.mark.parametrize(
    "settings", [{"scope_fields": "title"}, {"document_field": ["doc"]}, {"date_field": ""}]
)
def test_invalid_field_setting_is_a_config_error(settings):
    with pytest.raises(ConfigError, match=next(iter(settings))):
        Fanout(Store(), **settings)
