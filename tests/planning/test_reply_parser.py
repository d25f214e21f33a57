import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fanfuse import LLMError, PlannedQuery
from fanfuse.limits import MAX_QUERY_CHARS, MAX_REPLY_CHARS
from fanfuse.planning.reply_parser import ReplyParser, get_query_key

QUESTION = "Why does my lamp flicker?"
A, B = "lamp flicker causes", "loose bulb socket"


def parse_texts(reply, size=None, limit=4, question=QUESTION):
    parser = ReplyParser(question, limit)
    size = size or len(reply) + 1
    queries = [
        query for offset in range(0, len(reply), size) for query in parser.feed(reply[offset : offset + size])
    ]
    return [query.text for query in queries + parser.finish()]


BOTH = [
    f"{A}\n{B}",
    f"\r\n{A}  \r\n\r\n{B}\r\n",
    f"Two searches for you:\n\n1. {A}\n2. {B}",
    f"Sure! Here are some queries.\n{A}\n{B}",
    f"Gerne! Das sind zwei Suchanfragen.\n\n1) {A}\n2) {B}\n\nViel Erfolg",
    f'- **{A}**\n- "{B}"',
    f"• “{A}”\n• *{B}*",
    f"(1) `{A}`\n(2) '{B}'",
    f"Query 1: {A}\n\n**Query 2:** {B}",
    f"1. Sub-question 1: {A}\n2. Q2: {B}",
    f'## Ideas\n1. **{A}** (the broad view)\n2. "{B}" - a likely cause',
    f'1. **Causes:** {A}\n2. **Wiring**: "{B}"',
    f"**Search Queries**\n---\n{A}\n{B}",
    f"1. {A}\n   - looks offset the broad view\n2. {B}\n   It is a likely cause",
    f"1. Causes:\n   - {A}\n2. Wiring:\n   - {B}",
    f"{A}\n{B}\n\nLet me know if that helps",
    f"{A}\n{B}\n\nViel Erfolg bei der Suche!",
    f"```\n{A}\n```\n```text\n{B}\n```",
    f'["{A}", "{B}"]',
    f"['{A}', '{B}']",
    f'["{A}", "{B}", "cut of',
    f'```json\n{{\n "reasoning": "two angles",\n "queries": [\n  "{A}",\n  "{B}",\n ]\n}}\n```\nEnjoy',
    f'[{{"query": "{A}", "tags": ["x"], "why": "broad"}}, {{"query": "{B}"}}]',
    f'{{"query": "{A}"}}\n{{"query": "{B}"}}',
    f"<queries>\n<query>{A}</query>\n<query>{B}</query>\n</queries>",
    f"| # | Query |\n|---|---|\n| 1 | {A} |\n| 2 | {B} |",
    f"<think>\nPerhaps {{x}}\n1. not this\n</think>\n{A}\n{B}",
    f'<think>[1]</think>{{"queries": ["{A}", "{B}"]}}',
    f"[THINK]Perhaps [1]\n1. not this[/THINK]{A}\n{B}",
    f"<|channel>thought\n1. not this\n<channel|>{A}\n{B}",
    f"<|channel|>analysis<|message|>1. no\n<|end|><|start|>assistant<|channel|>final<|message|>{A}\n{B}",
    f"<|channel|>final<|message|>{A}\n{B}",
    f'"{A}", "{B}"',
    f"Okay, the user wants queries.\n1. not this\n</think>\n\n{A}\n{B}",
    f"{QUESTION.lower()}\n{A}\n{A.upper()}\n{B}",
    f"Question: {QUESTION}\n{A}\n{B}",
    f"Standalone question: {A}\n{B}",
    f"Here you go.\n{A}\r{B}",
    f"  - {A}\n  - {B}",
    f'Here are the queries: ["{A}", "{B}"]',
    f'<output><query id="1">{A}</query><query id="2">{B}</query></output>',
    f"| Query | Purpose |\n|-|-|\n| {A} | the broadest view of it all |\n| {B} | the likeliest cause of it |",
    f"{A}\nWho makes #1?\n{B}",
    f"{A}\n{'x' * (MAX_QUERY_CHARS + 1)}\n{B}",
    f"\ufeff{A}\x1b\n{B}",
]
AS_WRITTEN = [
    "2.4 GHz dimmer noise",
    "802.15.4 bulb pairing",
    "3-way switch wiring",
    "12 V halogen transformer",
    "E14 (small screw) socket",
    "dimmers: leading or trailing edge",
    'the "warm glow" range of bulbs',
    "I can't dim my lamp",
    "C# lamp SDK",
    "halogen alternatives",
    "first letter of a bulb code",
    "[E27] socket sizes",
    "{braces} in a name",
    "-20 °C outdoor bulbs",
    "A loose neutral wire makes lamps flicker.",
    "灯泡闪烁的原因",
]


@pytest.mark.parametrize("size", [1, 3, None])
class TestShapes:
    @pytest.mark.parametrize("reply", BOTH, ids=range(len(BOTH)))
    def test_dress_and_talk_are_removed(self, reply, size):
        assert parse_texts(reply, size) == [A, B]

    @pytest.mark.parametrize("query", AS_WRITTEN)
    def test_query_stays_as_written(self, query, size):
        assert parse_texts(f"{query}\n{B}", size) == parse_texts(f"1. {query}\n2. {B}", size) == [query, B]

    def test_bare_dash_does_not_make_a_preamble_of_the_sentence_before(self, size):
        assert parse_texts("Loose wires flicker.\n-   ", size) == ["Loose wires flicker."]

    def test_row_that_lacks_the_query_column_gives_its_longest_cell(self, size):
        assert parse_texts(f"| # | Why | Query |\n| 1 | broad | {A} |\n| {B}", size) == [A, B]

    def test_chinese_list(self, size):
        assert parse_texts("查询如下：\n1、灯泡闪烁\n2.灯座松动", size) == ["灯泡闪烁", "灯座松动"]

    @pytest.mark.parametrize(
        "reply",
        ["", "[]", "I cannot assist with this.\nTry an electrician", "抱歉，我无法回答。"],
    )
    def test_no_queries(self, reply, size):
        assert parse_texts(reply, size) == []


def test_typed_number_sign_is_not_a_step():
    assert parse_texts("status of order #3", question="Where is order #3?") == ["status of order #3"]


def test_query_is_given_as_soon_as_its_line_ends():
    parser = ReplyParser(QUESTION, 2)
    assert (parser.feed(A), parser.feed("\nloo"), parser.done) == ([], [PlannedQuery(A)], False)
    assert (parser.feed("se\nmore\n"), parser.done) == ([PlannedQuery("loose")], True)


def test_opening_sentence_is_given_as_soon_as_no_list_follows_it():
    parser = ReplyParser(QUESTION, 2)
    assert (parser.feed("Wires come loose.\n"), parser.feed("bulb")) == (
        [],
        [PlannedQuery("Wires come loose.")],
    )


def test_repeated_lines_end_parsing():
    parser = ReplyParser(QUESTION, 4)
    assert parser.feed(f"{A}\n" * 20) == [PlannedQuery(A)]
    assert parser.done


def test_unclosed_reasoning_raises_llm_error():
    with pytest.raises(LLMError, match="thinking"):
        parse_texts("<think>so\nlamp")


def test_endless_reply_is_refused():
    parser = ReplyParser(QUESTION, 4)
    with pytest.raises(LLMError, match="ran past"):
        for _ in range(MAX_REPLY_CHARS // 100 + 1):
            parser.feed("x" * 100)


PIECES = [
    *"\n\n\n\r \t\"'[]{}:,.|<-\\灯",
    *[
        "1. ",
        "- ",
        "   ",
        "**",
        "```",
        "#1",
        "<think>",
        "</think>",
        "Okay, so ",
        "Sorry, ",
        "Query 1: ",
        "NONE",
    ],
    *["[THINK]", "[/THINK]", "<|channel|>", "analysis<|message|>", "final<|message|>"],
    *["lamp", "bulb", "A sentence.\n", QUESTION],
]


@settings(max_examples=1500)
@given(
    st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=40), st.integers(1, 7), st.integers(1, 4)
)
def test_parsing_is_independent_of_chunk_boundaries(pieces, size, limit):
    reply = "".join(pieces) + "\n</think>"  # right after a backtick it would be a quoted tag
    queries = parse_texts(reply, limit=limit)
    assert parse_texts(reply, size, limit) == queries
    assert len(queries) <= limit
    assert len({get_query_key(query) for query in [QUESTION, *queries]}) == len(queries) + 1
    assert all(query == " ".join(query.split()) != "" for query in queries)
