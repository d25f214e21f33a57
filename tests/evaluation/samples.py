"""Small data sets whose expected scores are easy to compute."""

import json
import re

from fanfuse import Passage


def make_passage(name, **metadata):
    return Passage(f"about {name}", name, metadata)


def make_retriever(by_query, default=()):
    """Return a retriever that returns the named passages for each query."""

    def search(query, k):
        found = by_query.get(query, default)
        return [item if isinstance(item, Passage) else make_passage(item) for item in found][:k]

    return search


def write_lines(path, *records):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def write_beir(directory, qrels="q1\td1\t2\nq1\td2\t0\nq2\td2\t1\n"):
    write_lines(
        directory / "corpus.jsonl",
        {"_id": "d1", "title": "Harp", "text": "A brass hoop."},
        {"_id": "d2", "title": "", "text": "A linen shade."},
    )
    write_lines(
        directory / "queries.jsonl",
        {"_id": "q1", "text": "brass hoop", "metadata": {"type": "Lookup"}},
        {
            "_id": "q2",
            "text": "and in linen?",
            "history": [{"role": "user", "content": "Do you sell shades?"}],
            "metadata": {"Question Type": ["Follow-up", "Lookup"], "turn": 2},
        },
        {"_id": "q3", "text": "of another split"},
    )
    (directory / "qrels").mkdir()
    (directory / "qrels" / "test.tsv").write_text(f"query-id\tcorpus-id\tscore\n{qrels}")
    return directory


def reply_with_questions(messages):
    """An LLM that asks about the last words of a passage, and plans by repeating the question."""
    words = re.findall(r"\w+", messages[-1]["content"])
    if "Passage:" not in messages[-1]["content"]:
        return " ".join(reversed(words[-4:]))
    return f"What about {' '.join(words[-8:-4])}?\nAnd {' '.join(words[-4:])}?"
