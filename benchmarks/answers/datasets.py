"""Reads data sets in BEIR layout."""

import json
from collections import defaultdict
from pathlib import Path

from fanfuse import Passage


def read_jsonl(path: Path) -> list[dict]:
    with path.open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines if line.strip()]


def read_corpus(directory: Path) -> list[Passage]:
    return [
        Passage(row["text"], row["_id"], {"title": row.get("title", ""), **row.get("metadata", {})})
        for row in read_jsonl(directory / "corpus.jsonl")
    ]


def read_qrels(directory: Path) -> dict[str, set[str]]:
    """Return the ids of the relevant passages of each test question."""
    qrels = defaultdict(set)
    for line in (directory / "qrels" / "test.tsv").read_text(encoding="utf-8").splitlines()[1:]:
        question_id, passage_id, relevance = line.split("\t")
        if int(relevance) > 0:
            qrels[question_id].add(passage_id)
    return dict(qrels)
