import json

import pytest

from fanfuse import InputError, Passage
from fanfuse.evaluation import Dataset, Question, evaluate
from tests.evaluation.samples import make_retriever

PASSAGES = [
    Passage("Returns are accepted for thirty days after delivery.", "returns"),
    Passage("Shipping to Norway costs 14 euros. " * 20, "shipping"),
]
QUESTIONS = [
    Question("1", "When can I send it back?", answers="For thirty days"),
    Question("2", "Postage?", "shipping", answers=["nothing", "14 euros"]),
    Question("3", "Who founded the shop?", is_answerable=False),
]
SEARCH = make_retriever({"refund period": PASSAGES[:1]}, PASSAGES[1:])


class AnsweringLLM:
    """Plans "refund period", and answers from whichever passage is in the prompt."""

    cache_key = "model"

    def __init__(self):
        self.request_count = 0

    def __call__(self, messages):
        self.request_count += 1
        request = messages[-1]["content"]
        if "Sources:" not in request:
            return "refund period"
        if "Postage" in request:
            return "It costs 14 euros [1]."
        if "send it back" in request and "thirty days" in request:
            return "Within thirty days [1]."
        return "NOT FOUND: the sources do not say."


def run_evaluation(llm, questions=QUESTIONS, **arguments):
    return evaluate(Dataset(questions, PASSAGES), {"keyword": SEARCH}, llm, modes=["classic"], **arguments)


def test_answers_and_abstentions_are_scored_for_the_baseline_and_the_diagnosed_system(tmp_path):
    result = run_evaluation(AnsweringLLM())
    baseline, classic = result.answer_scores["keyword alone"], result.answer_scores["classic"]
    assert (baseline.recall, baseline.answered, baseline.abstained) == (0.5, 0.5, 1)
    assert (classic.recall, classic.answered, classic.recall_gain.mean) == (1, 1, 0.5)
    assert json.loads(result.to_json())["answers"][2]["systems"]["classic"]["status"] == "not_found"
    result.write_report(tmp_path / "out.html")
    assert "Answers to 2 answerable and 1 unanswerable" in (tmp_path / "out.html").read_text()


def test_answer_to_an_unanswerable_question_scores_zero():
    questions = [QUESTIONS[1], Question("3", "Postage to Mars?", is_answerable=False)]
    assert run_evaluation(AnsweringLLM(), questions).answer_scores["classic"].abstained == 0


def test_citation_and_repeated_question_earn_no_recall():
    questions = [Question("1", "Postage costs what?", "shipping", answers="Postage costs 1 dollar")]
    assert run_evaluation(AnsweringLLM(), questions).answer_scores["classic"].recall == 0


def test_rerun_sends_no_request_and_reports_the_same_answer_tokens():
    first, second = run_evaluation(AnsweringLLM()), run_evaluation(llm := AnsweringLLM())
    assert llm.request_count == 0
    assert second.costs["classic"].answer_output_tokens == first.costs["classic"].answer_output_tokens > 0


def test_without_answers_the_prompt_size_is_estimated():
    result = run_evaluation(llm := AnsweringLLM(), score_answers=False)
    assert (result.answer_scores, llm.request_count) == ({}, 3)
    assert "3 questions' answers or abstentions are not scored" in result.warnings[-1]
    baseline, classic = result.costs.values()
    assert classic.answer_input_tokens > baseline.answer_input_tokens > len(PASSAGES[1].text) / 5
    assert classic.answer_tokens.endswith(" / ?")


def test_failed_answers_are_reported_and_retrieval_is_still_scored():
    def fail_to_answer(messages):
        if "Sources:" in messages[-1]["content"]:
            raise ConnectionError("refused")
        return "refund period"

    questions = [Question(str(n), f"question {n}", "shipping", answers="x") for n in range(12)]
    result = run_evaluation(fail_to_answer, questions)
    assert "12 of 12 questions failed" in result.warnings[-1]
    assert (result.answer_scores, result.groups[0].count) == ({}, 12)


def test_reference_answer_identifies_the_relevant_passage_unless_it_is_absent_or_common():
    passages = [*PASSAGES, *(Passage(f"Part {n} is brass.", str(n)) for n in range(6))]
    questions = [
        QUESTIONS[0],
        Question("absent", "Why?", answers="Damp"),
        Question("common", "What?", answers="brass"),
    ]
    result = evaluate(Dataset(questions, passages), SEARCH)
    assert [r.question.relevant for r in result.questions] == [{"returns": 1}]
    assert "absent, common" in result.warnings[1]
    with pytest.raises(InputError, match="no reference answer identifies one"):
        evaluate(Dataset(questions[1:], passages), SEARCH)
