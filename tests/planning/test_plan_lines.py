import json
from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fanfuse import PlannedQuery
from fanfuse.planning.plan_lines import format_plan_line, parse_plan_line
from fanfuse.planning.reply_parser import ReplyParser

OCTOBER = PlannedQuery("rate decision", "Reuters", date(2026, 10, 1), date(2026, 10, 31))
OBJECT = {"scope": "Reuters", "query": "rate decision", "after": "2026-10-01", "before": "2026-10-31"}


def parse_reply(reply, chunk_size=3, question="Rates?"):
    parser = ReplyParser(question, 4)
    chunks = [reply[offset : offset + chunk_size] for offset in range(0, len(reply), chunk_size)]
    return [query for chunk in chunks for query in parser.feed(chunk)] + parser.finish()


@pytest.mark.parametrize(
    "reply",
    [
        "rate decision | in: Reuters | after: 2026-10-01 | before: 2026-10-31",
        'Here you are:\n1. "rate decision" |IN: "Reuters" | before: 2026-10 | after: 2026-10',
        "- `rate decision | **in:** Reuters | after: 2026/10/1 | before: 2026-10-31T23:59:59`",
        json.dumps(OBJECT),
        f"```json\n{json.dumps({'queries': [OBJECT]}, indent=2)}\n```",
        json.dumps([format_plan_line(OCTOBER)]),
        json.dumps(OBJECT)[:-1],
    ],
)
def test_scope_and_dates_are_parsed(reply):
    assert parse_reply(reply) == [OCTOBER]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("cat a | grep b", PlannedQuery("cat a | grep b")),
        ("fees | in: none | after: soon | before: 2026-13-01", PlannedQuery("fees")),
        ("fees | after: 2026-05-01 | before: 2025-05-01", PlannedQuery("fees")),
        (
            "fees | after: 2025 | before: 2026-02-30",
            PlannedQuery("fees", None, date(2025, 1, 1), date(2026, 2, 28)),
        ),
        ("| in: onboarding.md", PlannedQuery("onboarding.md", "onboarding.md")),
    ],
)
def test_unusable_fields_are_dropped(line, expected):
    assert parse_reply(line) == [expected]


def test_fields_do_not_carry_over_to_the_next_object():
    reply = (
        '{"question": "What is the term?"}\n{"query": "term", "scope": "A"}\n{"query": "law", "scope": null}'
    )
    assert parse_reply(reply) == [
        PlannedQuery("What is the term?"),
        PlannedQuery("term", "A"),
        PlannedQuery("law"),
    ]


def test_equal_text_with_another_scope_is_another_query():
    queries = parse_reply("term | in: A\nterm | in: B\nTerm | in: a", question="term")
    assert [query.scope for query in queries] == ["A", "B"]


def test_none_is_a_query_when_the_question_is_about_it():
    assert parse_reply("None", question="What is None in Python?") == [PlannedQuery("None")]


phrases = st.lists(st.sampled_from(["lamp", "灯", "a|b", "in:", "L12-B7"]), min_size=1).map(" ".join)


@given(phrases, st.none() | phrases, st.lists(st.dates(date(1000, 1, 1)), max_size=2).map(sorted))
def test_formatted_line_parses_to_the_same_query(text, scope, dates):
    query = PlannedQuery(text, scope, *dates)
    assert parse_plan_line(format_plan_line(query)) == query


@given(
    st.lists(st.sampled_from(["| in:", "| after:", "| before:", "2026", "-02", "-31", "x", " "]) | st.text())
)
def test_any_line_parses_without_an_error(pieces):
    query = parse_plan_line("".join(pieces))
    assert query is None or not (query.after and query.before) or query.after <= query.before
