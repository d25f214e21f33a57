import os
import signal
import sqlite3
from contextlib import closing
from datetime import date, timedelta
from pathlib import Path

import pytest

from fanfuse import ConfigError, Fanout, InputError, LLMError, OpenAIChat, Plan, Usage
from fanfuse.evaluation import Question, Replay, evaluate
from fanfuse.evaluation.analysis.outcomes import TIMED_QUESTION_COUNT
from fanfuse.evaluation.experiment import recorder
from fanfuse.evaluation.experiment.plans import parse_recording
from fanfuse.models.local_llm_key import build_local_llm_key
from fanfuse.planning import prompts
from fanfuse.stores import VectorSearch
from tests.evaluation.samples import make_passage, make_retriever
from tests.stores.interrupted_write import run_until_write
from tests.support.endpoint import Endpoint
from tests.support.fakes import ScriptedLLM, Store, list_rewrites

QUESTIONS = [Question(str(n), f"question {n}", "a") for n in range(3)]
SEARCH = make_retriever({"better words": ["a"]}, ["b"])


def run_evaluation(llm, questions=QUESTIONS, record_as="model", **arguments):
    return evaluate(questions, SEARCH, llm, record_as=record_as, modes=["classic"], **arguments)


def test_replay_gives_each_rewrite_as_recorded():
    recorded = [
        '1. "Mica" - the **best** <q>ring</q>',
        "A passage.\n\nSure, it has: lines",
        "查询：灯罩",
        "fourth",
    ]
    result = Fanout(Store("a"), Replay("Why?", recorded), mode="classic", num_queries=3).retrieve("Why?")
    assert list_rewrites(result) == [recorded[0], "A passage. Sure, it has: lines", recorded[2]]


def test_empty_replay_reports_no_failure():
    assert Fanout(Store("a"), Replay("Why?", []), mode="full").retrieve("Why?").failures == []


def test_rewrites_are_matched_by_id_and_uncovered_questions_are_skipped():
    asked = [Question(id_, "its price?", id_, history=[{"role": "user", "content": id_}]) for id_ in "abc"]
    search = make_retriever({"price of a": ["a"], "price of b": ["b"]})
    result = evaluate(asked, search, rewrites={"a": ["price of a"], "b": ["price of b"]})
    assert [r.scores["full"]["first"] for r in result.questions] == [1, 1]
    assert "2 of 3 questions" in result.notes[0]
    assert result.costs["full"].llm_seconds is result.costs["full"].input_tokens is None
    assert result.costs["full"].latency.endswith("+ LLM")
    with pytest.raises(InputError, match="cover none"):
        evaluate(asked, search, rewrites={"z": []})


def test_rerun_sends_no_request_and_reports_the_same_cost():
    first = run_evaluation(ScriptedLLM("better words", delay=0.02))
    second = run_evaluation(llm := ScriptedLLM("other words"))
    assert llm.prompts == []
    assert second.groups == first.groups
    assert second.costs["classic"].llm_seconds == first.costs["classic"].llm_seconds >= 0.02
    assert second.costs["classic"].input_tokens == first.costs["classic"].input_tokens > 0
    assert "3 plans were replayed" in second.notes[0]


@pytest.mark.parametrize(
    "change",
    [
        {"record_as": "another model"},
        {"record_as": None},
        {"fresh": True},
        {"prompt": "Rewrite {question}"},
        {"num_queries": 2},
        {"description": "a lamp shop"},
        {"questions": [Question("0", "question 0, edited", "a")]},
        {"questions": [Question("0", "question 0", "a", history=[{"role": "user", "content": "Hello"}])]},
    ],
    ids=lambda change: next(iter(change)),
)
def test_recording_is_keyed_by_model_prompt_and_question(change):
    run_evaluation(ScriptedLLM("better words"))
    result = run_evaluation(ScriptedLLM("better words", "new words"), **change)
    assert all("new words" in r.rewrites for r in result.questions)


def test_endpoints_model_is_recorded_without_being_named():
    with Endpoint("better words") as endpoint:

        def requests(**arguments):
            before = len(endpoint.requests)
            run_evaluation(OpenAIChat("mock", endpoint.url, **arguments), record_as=None)
            return len(endpoint.requests) - before

        assert [requests(), requests(api_key="a new key"), requests(temperature=1)] == [3, 0, 3]


def test_local_llm_key_changes_with_files_and_parameters(tmp_path):
    (weights := tmp_path / "model.safetensors").touch()
    keys = {
        build_local_llm_key(tmp_path),
        build_local_llm_key(str(tmp_path)),
        build_local_llm_key(tmp_path, max_new_tokens=9),
    }
    os.utime(weights, (1, 1))
    assert len(keys | {build_local_llm_key(tmp_path)}) == 3


def test_rerun_embeds_only_the_queries_that_it_times():
    embedded = []

    def embed(texts):
        embedded.extend(texts)
        return [[1, len(text)] for text in texts]

    embed.cache_key = "lengths"
    search = VectorSearch([make_passage("a")], embed)
    questions = [Question(str(n), f"question {n}", "a") for n in range(3 * TIMED_QUESTION_COUNT)]

    def questions_embedded():
        embedded.clear()
        evaluate(questions, search, tune=False)
        return len({question.text for question in questions}.intersection(embedded))

    assert [questions_embedded(), questions_embedded()] == [len(questions), TIMED_QUESTION_COUNT]


def test_modes_with_the_same_prompts_share_a_plan():
    llm = ScriptedLLM("better words")
    evaluate(QUESTIONS, SEARCH, llm, modes=["auto", "full"], prompt="Rewrite {question}")
    assert len(llm.prompts) == len(QUESTIONS)


def test_interrupted_run_resumes():
    def interrupt(stage, done, total):
        if done == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_evaluation(ScriptedLLM("better words"), progress=interrupt)
    run_evaluation(llm := ScriptedLLM("better words"))
    assert [messages[-1]["content"][-10:] for messages in llm.prompts] == ["question 2"]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_signal_during_write_leaves_only_complete_plans(stop, cache_directory):
    code = f"from {__name__} import ScriptedLLM, run_evaluation as run; run(ScriptedLLM('better words'))"
    run_until_write(code, 2, stop)
    assert any(cache_directory.rglob("*-journal")) == (stop == signal.SIGKILL)
    result = run_evaluation(ScriptedLLM("new words"))
    assert [r.rewrites for r in result.questions] == [["better words"], ["new words"], ["new words"]]


def test_plan_that_fails_halfway_is_neither_scored_nor_recorded():
    def flaky(messages):
        yield "better words\n"
        if "question 1" in messages[-1]["content"]:
            raise ConnectionError("cut off")

    result = run_evaluation(flaky)
    assert "cut off" in result.left_out["1"]
    assert "1 of 3 questions are left out" in result.warnings[0]
    assert "1 more failed" in result.verdict.headline
    assert result.groups[0].count == 2
    with pytest.raises(InputError, match=r"Question 1 was not scored.*cut off"):
        result.select("1")
    assert run_evaluation(llm := ScriptedLLM("better words")).groups[0].count == 3
    assert len(llm.prompts) == 1


def test_consecutive_llm_failures_raise_llm_error():
    def down(messages):
        raise ConnectionError("refused")

    with pytest.raises(LLMError, match=r"10 plans in a row.*refused"):
        run_evaluation(down, [Question(str(n), f"question {n}", "a") for n in range(100)])


def test_follow_up_that_needed_no_rewriting_stays_the_standalone_question():
    asked = Question("1", "What is a harp?", "a", history=[{"role": "user", "content": "Hello"}])
    result = run_evaluation(ScriptedLLM("What is a harp?", "better words"), [asked])
    assert result.questions[0].rewrites == ["What is a harp?", "better words"]


def test_repeated_follow_up_is_searched_as_in_a_live_retrieval():
    asked = Question("1", "And its price?", "a", history=[{"role": "user", "content": "Do you sell harps?"}])
    llm = ScriptedLLM("And its price?", "price list")
    live = Fanout(SEARCH, llm, mode="full").retrieve(asked.text, history=asked.history)
    (result,) = evaluate([asked], make_retriever({}, ["a"]), llm, modes=["full"]).questions
    merged = [query for query in live.queries if query.kind == "merged"]
    assert [query for query in result.rank_matrix.queries if query.kind == "merged"] == merged


def test_store_corrupted_during_run_raises_config_error(cache_directory):
    def damage(stage, done, total):
        next(cache_directory.rglob("*.sqlite")).write_text("not a database" * 100)

    with pytest.raises(ConfigError, match=r"Delete .*plans\.sqlite"):
        run_evaluation(ScriptedLLM("better words"), progress=damage)


def test_corrupt_store_raises_config_error(cache_directory):
    run_evaluation(ScriptedLLM("better words"))
    next(cache_directory.rglob("*.sqlite")).write_text("not a database" * 100)
    with pytest.raises(ConfigError, match=r"Delete .*plans\.sqlite"):
        evaluate(QUESTIONS, Store(make_passage("a")), ScriptedLLM("x"), record_as="model")


def test_recordings_of_format_v1_open_whole_and_are_replayed(cache_directory):
    (directory := cache_directory / "rewrites-v1").mkdir(parents=True)
    with closing(sqlite3.connect(directory / "plans.sqlite")) as database:
        database.executescript(Path(__file__).with_name("fixtures").joinpath("rewrites-v1.sql").read_text())
        keys = [key for (key,) in database.execute("SELECT key FROM plans ORDER BY rowid")]
    history = [{"role": "user", "content": "Do you sell harps?"}]
    questions = [Question("1", "灯罩多少钱？", "a"), Question("2", "And its price?", "a", history=history)]
    standalone = "What is the price of a harp?"
    expected = [Plan(["灯罩 价格", "shade price"]), Plan([standalone, "harp price list"], standalone)]

    llm, search = ScriptedLLM("new words"), make_retriever({}, ["a"])
    arguments = {"record_as": "model", "modes": ["classic"]}
    result = evaluate(
        questions, search, llm, prompt="Write {num_queries} queries for: {question}", **arguments
    )
    assert llm.prompts == []
    assert [r.rewrites for r in result.questions] == [[q.text for q in plan.queries] for plan in expected]
    assert result.costs["classic"].input_tokens == (14 + 53) / 2

    # The default prompt has changed, so its old entries are not replayed, but they are not lost either.
    assert evaluate(questions, search, llm, **arguments).questions[0].rewrites == ["new words"]
    entries = map(recorder.EntryStore().read, keys)
    recordings = [parse_recording(entry, q) for entry, q in zip(entries, questions * 2, strict=True)]
    assert [recording.plan for recording in recordings] == expected * 2
    assert recordings[3].usage == Usage(1, 253, 11, estimated=True)


def test_rerun_on_the_next_day_sends_no_request_and_keeps_scopes_and_dates(monkeypatch):
    class Tomorrow(date):
        @classmethod
        def today(cls):
            return date.today() + timedelta(days=1)

    line = "better words | in: question | after: 2026-10-01 | before: 2026-10-31"
    search = make_retriever({}, ["a"])
    evaluate(QUESTIONS, search, first_llm := ScriptedLLM(line), record_as="model", modes=["full"])
    assert str(date.today()) in first_llm.prompts[0][-1]["content"]
    for module in (prompts, recorder):
        monkeypatch.setattr(module, "date", Tomorrow)
    result = evaluate(QUESTIONS, search, llm := ScriptedLLM("new"), record_as="model", modes=["full"])
    assert llm.prompts == []
    assert result.questions[0].rewrites == [line]
    assert "reused on later days" in result.notes[0]


def test_recorded_none_reply_searches_nothing():
    questions = [Question("1", "Thanks!", "a")]
    for llm in (ScriptedLLM("NONE"), ScriptedLLM("new words")):
        result = evaluate(questions, make_retriever({}, ["a"]), llm, record_as="model", modes=["full"])
        assert result.questions[0].scores["full"]["recall"] == 0
        assert "needs no search" in result.questions[0].misses[0].explanation


def test_question_routed_to_fast_gets_no_plan():
    def route(question):
        return "fast" if question == "question 0" else "classic"

    result = evaluate(
        QUESTIONS, SEARCH, rewrites={q.id: ["better words"] for q in QUESTIONS}, router=route, feedback=False
    )
    assert [r.scores["routed"]["recall"] for r in result.questions] == [0, 1, 1]
    assert result.costs["routed"].llm_awaited == pytest.approx(2 / 3)
