import csv
import json
import shutil

import docx
import pytest

from fanfuse.cli import components, evaluation_run, main
from tests.evaluation.samples import reply_with_questions, write_beir
from tests.support.endpoint import Endpoint
from tests.support.fakes import ScriptedLLM
from tests.support.llama_server import run_llama_server
from tests.support.samples import ROOT

SHOP = [ROOT / "examples/shop", "--questions", ROOT / "examples/shop-questions.csv", "--id-field", "sku"]
REWRITES = ["--rewrites", ROOT / "examples/shop-rewrites.jsonl"]


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FANFUSE_CACHE_DIR", str(tmp_path / "cache"))

    def run(*arguments, code=0):
        assert main(["eval", *map(str, arguments), "--keyword-only"]) == code
        out, err = capsys.readouterr()
        return err if code else json.loads(out) if "--json" in arguments else out

    return run


def test_shop_example_prints_a_verdict_and_writes_a_report(run, tmp_path):
    out = run(
        *SHOP,
        *REWRITES,
        "--report",
        tmp_path / "out.html",
        "--presence",
        "two-part",
        "--top-k",
        3,
        "--misses",
    )
    for part in (
        "Quality on 48 questions",
        "exact lookup (12)",
        "outvoted in fusion. It",
        "Presence in “two-part”",
    ):
        assert part in out
    assert "Fanout(retrievers, llm, mode='auto'" in out
    assert "Verdict: Use " in out
    assert "Warning" not in out
    assert (tmp_path / "out.html").read_text().count('class="question"') == 48


def test_rerun_sends_no_request_and_data_directory_is_unchanged(run, tmp_path):
    directory = write_beir(tmp_path / "data")
    before = sorted(directory.rglob("*"))
    with Endpoint("linen\nbrass") as endpoint:
        arguments = [directory, "--base-url", endpoint.url, "--modes", "classic", "--json", "--model"]
        first, second = run(*arguments, "mock"), run(*arguments, "mock")
        assert len(endpoint.requests) == 2
        run(*arguments, "another")
        assert len(endpoint.requests) == 4
    assert second["groups"] == first["groups"]
    assert second["costs"]["classic"]["input_tokens"] == first["costs"]["classic"]["input_tokens"] > 0
    assert sorted(directory.rglob("*")) == before


def test_rerun_does_not_load_the_local_model(run, tmp_path, monkeypatch):
    loads = []
    monkeypatch.setattr(components, "build_llm", lambda *_: loads.append(1) or ScriptedLLM("linen"))
    directory = write_beir(tmp_path / "data")
    run(directory)
    run(directory)
    assert len(loads) == 1


@pytest.mark.real
def test_real_local_model_writes_rewrites_that_a_rerun_replays(run):
    arguments = [
        *SHOP,
        "--model",
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        "--sample",
        2,
        "--modes",
        "auto",
        "--json",
    ]
    first, second = run(*arguments), run(*arguments)
    assert any(result["rewrites"] for result in first["questions"])
    assert second["costs"]["auto"]["llm_seconds"] == first["costs"]["auto"]["llm_seconds"] > 0


def test_without_the_local_extra_what_needs_no_llm_is_compared(run, tmp_path, monkeypatch):
    monkeypatch.setattr(evaluation_run, "find_spec", lambda name: None)
    assert list(run(write_beir(tmp_path / "data"), "--json")["costs"]) == ["keyword alone", "fast"]


def test_question_file_is_excluded_from_the_corpus(run, tmp_path):
    directory = shutil.copytree(ROOT / "examples/shop/help", tmp_path / "help")
    (directory / "questions.csv").write_text(
        "question,relevant,type\nHow do I get a refund?,returns.md,[red]\x1b[2J\n"
    )
    result = run(directory, "--no-llm", "--json", "--presence")
    assert result["questions"][0]["scores"]["keyword alone"]["first"] == 1
    assert not any("questions.csv" in row["source"] for row in result["presence"])
    assert "[red][2j (1)" in run(directory, "--no-llm")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([ROOT / "examples/shop"], "--questions FILE"),
        (["no-such-directory"], "no such file or directory"),
        ([*SHOP, *REWRITES, "--model", "x"], "use no LLM"),
        ([*SHOP, "--report", "questions.csv"], "must name an .html file"),
        ([*SHOP, "--report", "no-such-directory/out.html"], "cannot be written"),
        ([*SHOP, "--presence", "q99"], "No question has the id"),
        ([*SHOP, "--split", "dev"], "for a BEIR directory"),
        ([*SHOP, "--top-k", "0"], "top_k must be"),
        ([*SHOP, *REWRITES, "--max-context-tokens", "0"], "max_context_tokens must be"),
        ([*SHOP, "--model", "gpt-4o"], "--base-url"),
        ([*SHOP, "--reranker", "best"], "neither a directory nor"),
        ([*SHOP, "--type-field", "topic"], "no question has a value under 'topic'"),
        ([*SHOP, "--no-llm", "--modes", "full"], "needs an llm"),
        ([*SHOP, "--no-llm", "--where", "tenant=acme"], "passages matches where"),
        ([SHOP[0], "--generate", "0"], "--generate must be"),
        ([SHOP[0], "--generate", "5", "--no-llm"], "needs an LLM"),
        ([SHOP[0], "--generate", "5", "--questions", "out.xlsx"], "cannot be written"),
    ],
)
def test_invalid_argument_fails_before_retrievers_are_built(run, monkeypatch, arguments, cause):
    monkeypatch.delattr(components, "build_retrievers")
    assert cause in run(*arguments, code=2)


@pytest.fixture
def office(tmp_path):
    directory = shutil.copytree(ROOT / "examples/shop/help", tmp_path / "office")
    document = docx.Document()
    document.add_heading("Travel policy", 1)
    document.add_paragraph("Staff book trains through the office manager, at least two weeks before a trip.")
    table = document.add_table(3, 2)
    for cell, text in zip(table._cells, ["City", "Hotel limit", "Oslo", "190", "Porto", "120"], strict=True):
        cell.text = text
    document.save(directory / "travel.docx")
    return directory


def read_rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_generate_gives_a_verdict_and_keeps_the_users_edits(run, office, tmp_path):
    path, files = tmp_path / "office-questions.csv", sorted(office.iterdir())
    with Endpoint(reply_with_questions) as endpoint:
        arguments = [
            office,
            "--generate",
            16,
            "--base-url",
            endpoint.url,
            "--model",
            "mock",
            "--modes",
            "auto",
        ]
        out = run(*arguments, "--description", "a lamp shop's files")
        assert "Quality on 16 questions" in out
        assert "Verdict: " in out
        assert "16 of 16 questions are model-generated" in out
        assert all("a lamp shop's files" in str(request.messages) for request in endpoint.requests)
        assert any("travel.docx#1" in row["relevant"] for row in read_rows(path))
        assert sorted(office.iterdir()) == files

        edited = "question,relevant\nWho books trains?,travel.docx\n"
        path.write_text(edited)
        assert "Quality on 1 questions" in run(*arguments, "--fresh")
    assert path.read_text() == edited


def test_generated_questions_and_reports_inside_the_directory_are_not_searched(run, office, monkeypatch):
    monkeypatch.chdir(office)
    with Endpoint(reply_with_questions) as endpoint:
        arguments = [".", "--generate", 2, "--base-url", endpoint.url, "--model", "mock", "--modes", "fast"]
        run(*arguments, "--report", "report.html")
        result = run(*arguments, "--questions", "other.csv", "--json", "--presence")
    assert {row["source"].rpartition(".")[2] for row in result["presence"]} <= {"md", "docx"}


def test_where_limits_generation_and_search_and_in_memory_records_nothing(run, office, tmp_path):
    with Endpoint(reply_with_questions) as endpoint:
        arguments = ["--generate", 2, "--base-url", endpoint.url, "--model", "mock", "--json", "--presence"]
        result = run(office, *arguments, "--where", f"source={office}/travel.docx", "--in-memory")
    assert {row["relevant"] for row in read_rows(tmp_path / "office-questions.csv")} == {"travel.docx#1"}
    assert [row["source"] for row in result["presence"]] == [f"{office}/travel.docx"]
    assert not list((tmp_path / "cache").rglob("*.sqlite"))


@pytest.mark.real
def test_real_model_generates_questions_that_give_a_verdict(run, office):
    with run_llama_server() as url:
        result = run(
            office, "--generate", 1, "--base-url", url, "--model", "local", "--modes", "fast", "--json"
        )
    (question,) = (entry["question"] for entry in result["questions"])
    assert question["is_generated"]
    assert question["text"].endswith("?")
