import json
import re

import pytest

from benchmarks.answers import attribution, token_counts
from benchmarks.answers.__main__ import main
from benchmarks.answers.datasets import read_jsonl
from tests.generation.conftest import cached_vocabularies  # noqa: F401

FILM = "The film Amber Night was directed by Ilka Varga."
DIRECTOR = "Ilka Varga grew up in Szeged."


def write_jsonl(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


@pytest.fixture
def dataset(tmp_path):
    directory = tmp_path / "films"
    (directory / "qrels").mkdir(parents=True)
    texts = [FILM, DIRECTOR, *(f"Lamp {number} is made of brass." for number in range(8))]
    write_jsonl(directory / "corpus.jsonl", ({"_id": f"p{n}", "text": text} for n, text in enumerate(texts)))
    question = {
        "_id": "hop",
        "text": "Hometown of Amber Night's director?",
        "metadata": {"answers": ["Szeged"]},
    }
    write_jsonl(directory / "queries.jsonl", [question])
    write_jsonl(directory / "unanswerable.jsonl", [{"_id": "null", "text": "What did the film cost?"}])
    (directory / "qrels" / "test.tsv").write_text("query-id\tcorpus-id\tscore\nhop\tp0\t1\nhop\tp1\t1\n")
    return directory


def test_status_exports_prompts_imports_replies_and_replays_them(dataset, tmp_path, capsys):
    batches, recorded = tmp_path / "batches", tmp_path / "recorded.jsonl"
    command = ["status", str(dataset), "--replies", str(recorded)]
    for round_number, hop_reply in enumerate(["SEARCH: Ilka Varga", "Szeged [2]."], 1):
        main([*command, "--batches", str(batches)])
        assert f"{3 - round_number} prompts have no reply" in capsys.readouterr().out
        exported = "".join(path.read_text() for path in batches.glob("batch-*.txt"))
        assert not re.search("hop|null|answerable", exported)
        prompts = re.findall(r"PROMPT (\w+) .*?Today.*?Question: (\w+)", exported, re.DOTALL)
        replies = (
            {"id": key, "reply": "NOT FOUND" if word == "What" else hop_reply} for key, word in prompts
        )
        write_jsonl(batches / f"replies-{round_number}.jsonl", replies)
    main([*command, "--batches", str(batches)])
    tables = capsys.readouterr().out
    assert "| answerable, all | 1 | 1 | 0 | 0 | 0 | 1 | 100% |" in tables
    assert "| unanswerable, all | 1 | 0 | 0 | 1 | 0 | 0 | 100% |" in tables
    assert "| all | 0 of 1 | 1 of 1 | 1 | 1 | 1 of 1 |" in tables
    main(command)
    assert capsys.readouterr().out == tables
    write_jsonl(recorded, [record | {"prompt_hash": "none"} for record in read_jsonl(recorded)])
    main(command)
    assert "3 replies were written for a different prompt" in capsys.readouterr().out


def test_attribution_counts_right_wrong_and_missing_evidence(tmp_path):
    sentences = [
        {"text": f"{text} [1]", "sources": [0], "all_sources_have_text": True, "support": support}
        for text, support in [
            (FILM, "Complete"),
            (DIRECTOR, "Complete"),
            ("No.", "Complete"),
            (FILM, "Partial"),
        ]
    ]
    row = {"sources": [{"text": FILM}, {"text": DIRECTOR}], "sentences": sentences}
    write_jsonl(tmp_path / "answers.jsonl", [row, row])
    table = attribution.measure_expertqa(tmp_path / "answers.jsonl")
    assert table.rows[-1][:4] == ["all", "6", "66.7%", "50.0%"]


@pytest.mark.usefixtures("cached_vocabularies")
def test_token_table_has_the_ratio_before_and_after_calibration(dataset):
    before, after = map(float, token_counts.measure_estimate([dataset], ["o200k_base"]).rows[0][1].split("→"))
    assert abs(after - 1) <= abs(before - 1) < 0.5
