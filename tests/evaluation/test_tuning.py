from fanfuse import Fanout
from fanfuse.evaluation import Question, Replay, evaluate
from fanfuse.evaluation.analysis import tuning
from tests.evaluation.samples import make_passage, make_retriever


def run_tuning(helped):
    """The second retriever is right on the `helped` questions, and the first on the others."""
    questions = [Question(str(n), f"question {n}", "a") for n in range(24)]
    texts = {question.text for question in helped(questions)}
    retrievers = {
        "first": make_retriever(dict.fromkeys(texts, "x"), "a"),
        "second": make_retriever(dict.fromkeys(texts, "a"), "x"),
    }
    return evaluate(questions, retrievers, modes=["classic"], num_queries=0).tuning, retrievers


def test_tuning_finds_the_better_retriever_and_prints_settings_that_work():
    found, retrievers = run_tuning(lambda questions: questions)
    assert (found.changed, found.tuned_on, found.held_out) == (["weights"], 12, 12)
    assert "Use these settings" in str(found)
    fanout = eval(found.code, {"Fanout": Fanout, "retrievers": retrievers, "llm": Replay("question 1", [])})
    assert fanout.retrieve("question 1").hits[0].passage.id == "a"


def test_tuning_code_includes_the_given_settings():
    questions = [Question(str(n), f"question {n}", "a") for n in range(20)]
    given = {"id_fields": ["sku"], "feedback": False, "top_k": 3}
    result = evaluate(
        questions, make_retriever({}, ["a"]), timeout=600, reranker=lambda _, found: found, **given
    )
    pasted = eval(result.tuning.code, {"Fanout": Fanout, "retrievers": make_retriever({}), "llm": None})
    assert pasted.settings.items() >= given.items()
    assert pasted.settings["timeout"] != 600


def test_overfitted_settings_are_rejected():
    found, _ = run_tuning(lambda questions: tuning.split_questions(questions)[0])
    assert found.gain.mean < 0
    assert "keep the settings you have" in str(found)


def test_rejected_settings_are_not_printed():
    result, _ = run_tuning(lambda questions: tuning.split_questions(questions)[0])
    assert (result.changed, result.is_accepted) == (["weights"], False)
    assert result.code == "Fanout(retrievers, llm, mode='classic', top_k=10, num_queries=0)"


def test_tuning_turns_off_a_harmful_ranking_switch_and_keeps_the_filter():
    def search(query, k):
        return [make_passage("guide", tenant="x"), make_passage("part", sku="L12-B7", tenant="x")]

    questions = [Question(str(n), f"L12-B7 {'very ' * n}urgent", "guide") for n in range(20)]
    result = evaluate(questions, search, top_k=1, id_fields=["sku"], where={"tenant": "x"}).tuning
    assert (result.changed, result.is_accepted) == (["pin_identifiers"], True)
    fanout = eval(result.code, {"Fanout": Fanout, "retrievers": search, "llm": None})
    assert fanout.retrieve(questions[0].text).hits[0].passage.id == "guide"
    assert fanout.retrieve("L12-B7", where={"tenant": "y"}).hits == []
    assert not fanout.settings["where"].matches({"tenant": "y"})
