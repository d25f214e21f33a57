import csv
from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fanfuse import InputError, LLMError, Passage
from fanfuse.evaluation import Dataset, Question, evaluate, generate_questions, read_questions
from fanfuse.evaluation.datasets import fields
from fanfuse.evaluation.datasets.generated_file import write_generated_questions
from tests.evaluation.samples import make_retriever, reply_with_questions
from tests.support.fakes import ScriptedLLM


def make_chunk(source, number=1, text="Can I dim it? Brass lamps need polish, wax, care and"):
    words = " ".join(f"{source[-4]}{number}w{index}" for index in range(8))
    id_ = source if number == 1 else f"{source}#{number}"
    return Passage(f"{text} {words}", id_, {"source": source, "title": f"Manual {source[-4].upper()}7"})


PASSAGES = [make_chunk(f"docs/{name}.md", number) for name in "abc" for number in range(1, 5)]


def test_each_type_is_generated_and_labelled_with_its_passages():
    questions = generate_questions(PASSAGES, reply_with_questions, 8).questions
    assert Counter(question.types[0] for question in questions) == dict.fromkeys(
        ["paraphrased", "named document", "two-part", "follow-up"], 2
    )
    _, named, two_part, follow_up = questions[:4]
    assert named.text.startswith(f"Manual {next(iter(named.relevant))[0].upper()}7: What about")
    assert (two_part.text.count("?"), len(two_part.relevant)) == (2, 2)
    assert (follow_up.text[:4], follow_up.history[0]["content"][:10]) == ("And ", "What about")
    for question in questions:
        assert all(f"{name[0]}{name[-1]}w" in question.text for name in question.relevant)


def test_large_table_does_not_supply_every_question():
    rows = [make_chunk("docs/t.md", number) for number in range(1, 500)]
    questions = generate_questions([*rows, *PASSAGES], reply_with_questions, 6).questions
    assert {name[0] for question in questions for name in question.relevant} == set("abct")


@pytest.mark.parametrize(
    "reply",
    [
        "Sure! Here is a question:\n\n1. **How is a lamp kept shiny?**\n2. Why?",
        'Question: "How is a lamp kept shiny?"',
        "How is a lamp kept shiny? With polish and wax.\nAnswer: polish",
        '```json\n{"question": "How is a lamp kept shiny?", "answer": "Polish"}\n```',
        "<think>What should I ask?</think>How is a lamp kept shiny?",
        "How is a lamp kept shiny?\n" * 10_000,
    ],
    ids=range(6),
)
def test_question_is_extracted_from_a_malformed_reply(reply):
    assert (
        generate_questions(PASSAGES, lambda messages: reply, 1).questions[0].text
        == "How is a lamp kept shiny?"
    )


@pytest.mark.parametrize(
    "reply",
    [
        "",
        "Brass lamps need polish.",
        "Can I dim it?",
        "Do I pay extra to take my bike on the boat?",
        "What is the main idea of the text?",
        "What does the Manual passage say about lamps?",
        "I'm sorry, but I cannot help. Anything else?",
    ],
)
def test_unusable_replies_raise_llm_error_after_a_bounded_number_of_requests(reply):
    llm = ScriptedLLM(reply)
    with pytest.raises(LLMError, match="no usable question"):
        generate_questions(PASSAGES, llm, 2)
    assert len(llm.prompts) <= 27


def test_duplicates_are_dropped_and_the_shortfall_is_reported():
    dataset = generate_questions(PASSAGES, lambda messages: "How is a lamp kept shiny?", 4)
    assert len(dataset.questions) == 1
    assert "Only 1 of 4" in dataset.warnings[0]


def test_passages_without_content_raise_input_error():
    with pytest.raises(InputError, match="content words"):
        generate_questions([Passage("Page 1", "a")], reply_with_questions, 1)


def test_rerun_sends_no_request():
    first = generate_questions(PASSAGES, reply_with_questions, 4, record_as="model")
    assert generate_questions(PASSAGES, llm := ScriptedLLM(), 4, record_as="model") == first
    assert llm.prompts == []


def test_file_round_trips_and_is_never_overwritten(tmp_path):
    passages = [
        make_chunk(source) for source in ("d/a.md", "d/old/a.md", "d/=b.md", "d/x, y;c.md", "d/[e.md")
    ]
    passages[1] = make_chunk("d/old/a.md", text="An older edition about brass lamps, polish and wax")
    dataset = generate_questions(passages, reply_with_questions, 8)
    write_generated_questions(dataset, path := tmp_path / "q.csv")
    assert read_questions(path, passages).questions == dataset.questions
    result = evaluate(read_questions(path, passages), make_retriever({}, passages))
    assert result.groups[0].systems["fast"].scores["recall"] == 1
    assert len(result.warnings) == 1
    assert "model-generated" in result.warnings[0]
    with pytest.raises(FileExistsError):
        write_generated_questions(dataset, path)


def test_formulas_are_written_as_text(tmp_path):
    passages = [make_chunk("=a.md", text="=cmd|' /C calc'!A0")]
    history = [{"role": "user", "content": "@SUM(1)?"}]
    questions = [Question("1", '=HYPERLINK("x")?', "=a.md#1", history=history, is_generated=True)]
    write_generated_questions(Dataset(questions, passages), path := tmp_path / "q.csv")
    _, row = csv.reader(path.read_text(encoding="utf-8-sig").splitlines())
    assert [cell[:2] for cell in row] == ["1", "", "'=", "'@", "'=", "mo", "'="]
    assert read_questions(path, passages).questions == questions


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.text("'=+-@a", min_size=1))
def test_formula_escaping_is_reversible(text):
    assert fields.escape_formula(text)[0] not in "=+-@"
    assert fields.parse_text(fields.escape_formula(text)) == text


def test_question_whose_chunk_has_changed_is_excluded(tmp_path):
    write_generated_questions(
        dataset := generate_questions(PASSAGES, reply_with_questions, 2), tmp_path / "q.csv"
    )
    (name,) = dataset.questions[0].relevant
    edited = [replace(p, text="Other text.") if f"{name[0]}{name[-1]}w" in p.text else p for p in PASSAGES]
    actual = read_questions(tmp_path / "q.csv", edited)
    assert actual.questions == dataset.questions[1:]
    assert "left out: g1" in actual.warnings[0]
