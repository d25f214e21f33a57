import random
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fanfuse import LLMError
from fanfuse.generation.reply_reader import ReplyReader
from fanfuse.limits import MAX_REPLY_CHARS

SOURCES = 3
FRAGMENTS = [
    *"[]【】［］〔〕`~<>/,，-†=().'\n 01239٣ax好\\",
    *(
        "[1]",
        "[9]",
        "[1, 2]",
        "[2-7]",
        "```",
        "\n```\n",
        "<think>",
        "</think>",
        "Source ",
        "Okay, so ",
        " and ",
        "SEARCH:",
        "NOT FOUND",
        "CHAT:",
        "**",
        ". ",
    ),
]


def read_chunks(chunks):
    reader = ReplyReader(SOURCES)
    pieces = [piece for chunk in chunks for piece in reader.feed(chunk)] + reader.finish()
    assert all(pieces)
    assert reader.has_leaked_reasoning or "".join(pieces) == reader.text
    numbers = dict.fromkeys(
        n for marker in reader.citations.find_markers(reader.text) for n in marker.numbers
    )
    cited = [number for number in numbers if 1 <= number <= SOURCES]
    return reader.text, cited, [*reader.citations.unmatched, *(n for n in numbers if n not in cited)]


def get_outcome(chunks):
    try:
        return read_chunks(chunks)
    except LLMError as error:
        return str(error)


def read_all_chunkings(reply):
    whole = read_chunks([reply])
    assert read_chunks(reply) == whole
    for index in range(len(reply)):
        assert read_chunks([reply[:index], reply[index:]]) == whole
    return whole


@pytest.mark.parametrize(
    ("reply", "cited"),
    [
        ("Yes [1].", [1]),
        ("Yes [2, 1].", [2, 1]),
        ("Yes [1][2], and again [1]", [1, 2]),
        ("Yes [1-3].", [1, 2, 3]),
        ("Yes [1 – 2; 3].", [1, 2, 3]),
        ("是的［１］【2，3】。", [1, 2, 3]),
        ("灯泡[2]很亮", [2]),
        ("It is in Paris[1]. Really.[2] **Yes**[3]", [1, 2, 3]),
        ("See [Source 2] and [^3] and 【1†source】", [2, 3, 1]),
        ("See [sources 1 and 3]", [1, 3]),
        ("[3] says so", [3]),
        ("Escaped \\[2\\]", [2]),
        ("Use `a[1]` [2].", [2]),
        ("```py\nb = a [1]\n```\nas in [3]", [3]),
        ("it`s so [2]", [2]),
        ("Return unused items[1] on the list[2].", [1, 2]),
        ("It runs on an iPhone[1] or macOS[2], and holds 900 mAh[3].", [1, 2, 3]),
        ("It weighs 5 g[2]. Write to help@example.com[1], or see returns.md[3].", [2, 1, 3]),
        ("Yes [Source 1, p. 4] and [2, pp. 7-9; 3]", [1, 2, 3]),
        ("Yes [cite: 2] [citation:1]", [2, 1]),
    ],
)
def test_citations_resolve_and_stay_as_written(reply, cited):
    assert read_all_chunkings(reply) == (reply, cited, [])


@pytest.mark.parametrize(
    ("reply", "text", "cited", "unmatched"),
    [
        ("Yes [9].", "Yes [?].", [], [9]),
        ("On macOS[9], yes [7, page 2].", "On macOS[?], yes [?].", [], [9, 7]),
        ("Yes [0].", "Yes [?].", [], [0]),
        ("Yes [Sources 1, 9][4]", "Yes [1][?]", [1], [9, 4]),
        ("Yes [Sources 2-999999999].", "Yes [2, 3].", [2, 3], [999999999]),
        ("Use prices[9] (Source 8).", "Use prices[9] (Source 8).", [], [9, 8]),
        ("In Paris[9], as said【７】", "In Paris[?], as said[?]", [], [9, 7]),
        ("See [[9]] and [9](link)", "See [[?]] and [?](link)", [], [9]),
        ("```\nx\n```\n[9]", "```\nx\n```\n[?]", [], [9]),
        ("1. ```sh\n   x [8]\n   ```\n2. Go [2][9]", "1. ```sh\n   x [8]\n   ```\n2. Go [2][?]", [2], [9]),
        ("Run: ```sh\nx [8]\n```\nGo [2][9]", "Run: ```sh\nx [8]\n```\nGo [2][?]", [2], [9]),
        ("Run ```sh\nx [8]\n```\nGo [9]", "Run ```sh\nx [8]\n```\nGo [?]", [], [9]),
        ("Use: ``` opens one [9]", "Use: ``` opens one [?]", [], [9]),
        ("Use ```x```\nGo [9]", "Use ```x```\nGo [?]", [], [9]),
        ("See [Source #2] and [Source #9]", "See [Source #2] and [?]", [2], [9]),
        ("In the U.S.[9] it is", "In the U.S.[?] it is", [], [9]),
        ("Take the Mica L12-B7[9].", "Take the Mica L12-B7[?].", [], [9]),
    ],
)
def test_citation_of_no_source_is_unmatched(reply, text, cited, unmatched):
    assert read_all_chunkings(reply) == (text, cited, unmatched)


@pytest.mark.parametrize(
    "reply",
    [
        "Take a[0] and x[1][7], or sys.argv[1] and my_list[9] and myList[2].",
        "Then prices[0] is first, and prices[5] = 3 sets one, as does prices[7].strip()",
        "Write `[9]` or ``x [9]``, x = [1, 2, 9] or sum([4, 5]) or line.split()[8]",
        "```\nprint(y) [9]\n```",
        "~~~\n[9]\n~~~",
        "It lies in [0, 1], as held in [2020] and [a note] and [ ] and [1.5] and [1",
        "1 < 2, and the `<think>` tag, and a <think> tag",
        "Okay, so it is 5.",
        "A reply ends with </think> there",
        "The default is [80] or [443], x in [1, 2], y = [[1], [7]], ^[1-3], [a-z][9] [RFC 12] [L12] (step 2)",
    ],
)
def test_code_and_other_brackets_are_unchanged(reply):
    assert read_all_chunkings(reply) == (reply, [], [])


@pytest.mark.parametrize(
    "reply",
    [
        "<think>Maybe [2] or [9]?</think>\n\nYes [1].\n",
        " <THINKING>a < b</thinking>Yes <think>no</think>[1].",
        "Okay, the user asks about [2].\n</think>\nYes [1].",
        "</think>Yes [1].",
        "Not [2] or [9]. </think>Yes [1].",
    ],
)
def test_reasoning_is_removed(reply):
    assert read_all_chunkings(reply) == ("Yes [1].", [1], [])


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (" \n", "empty"),
        ("<think>hm</think>", "empty"),
        ("<think>and so on", "still thinking"),
        ("a" * (MAX_REPLY_CHARS + 1), "ran past"),
    ],
    ids=lambda value: value[:20],
)
def test_empty_unfinished_or_oversized_reply_raises_llm_error(reply, cause):
    with pytest.raises(LLMError, match=cause):
        read_chunks([reply])


@pytest.mark.parametrize("start", ["It is [1] the one", "First, let the lamp cool"])
def test_plain_text_is_not_buffered(start):
    assert ReplyReader(SOURCES).feed(start) == [start]


@given(st.lists(st.sampled_from(FRAGMENTS), max_size=30))
def test_chunking_makes_no_difference(fragments):
    reply = "".join(fragments)
    assert get_outcome(fragments) == get_outcome([reply]) == get_outcome(reply)


@given(st.lists(st.lists(st.integers(1, 12), min_size=1, max_size=4), min_size=1, max_size=6))
def test_the_text_shows_exactly_the_cited_numbers(markers):
    text, cited, unmatched = read_chunks(
        "".join(f"A fact [Sources {str(marker)[1:]}. " for marker in markers)
    )
    written = {number for marker in markers for number in marker}
    assert set(map(int, re.findall(r"\d+", text))) == set(cited) == written & {1, 2, 3}
    assert set(unmatched) == written - {1, 2, 3}


def test_fuzz():
    generator = random.Random(0)
    for _ in range(1500):
        repeats = (1, 1, 1, 1, 1, 1, 1, 70)
        reply = "".join(
            generator.choice(FRAGMENTS) * generator.choice(repeats) for _ in range(generator.randint(1, 20))
        )
        step = generator.randint(1, 9)
        result = get_outcome([reply])
        assert get_outcome(reply[index : index + step] for index in range(0, len(reply), step)) == result, (
            reply
        )
        assert isinstance(result, str) or set(result[1]) <= {1, 2, 3}


@pytest.mark.parametrize(
    "text",
    ["Open ports [22] and [80].", "Der Wert ist [22].", "数组为[80]。", "retries: [5]", "char Buffer[80];"],
)
@pytest.mark.parametrize("chunk_chars", [1, 100])
def test_bracketed_value_is_not_replaced(text, chunk_chars):
    reader = ReplyReader(SOURCES, "The server listens on ports 22 and 80.")
    pieces = [p for i in range(0, len(text), chunk_chars) for p in reader.feed(text[i : i + chunk_chars])]
    assert "".join(pieces + reader.finish()) == text


@pytest.mark.parametrize(
    "marker", ["[出典2]", "[资料2]", "[source_2]", "[doc-2]", "(see source 2)", "[2 - shipping.md]"]
)
def test_citation_with_another_label_is_found(marker):
    reader = ReplyReader(SOURCES)
    text = f"It costs 4 euros {marker}."
    assert "".join([p for character in text for p in reader.feed(character)] + reader.finish()) == text
    assert [marker.numbers for marker in reader.citations.find_markers(text)] == [[2]]


@pytest.mark.parametrize("code", ["<think>\nabc\n</think>", "<reasoning>why</reasoning>", "end:\n</think>"])
@pytest.mark.parametrize("chunk_chars", [1, 2, 100])
def test_reasoning_tags_in_a_code_block_are_text(code, chunk_chars):
    text = f"Use this template [1]:\n```xml\n{code}\n```\nThat is all."
    reader = ReplyReader(SOURCES)
    pieces = [p for i in range(0, len(text), chunk_chars) for p in reader.feed(text[i : i + chunk_chars])]
    assert "".join(pieces + reader.finish()) == reader.text == text
