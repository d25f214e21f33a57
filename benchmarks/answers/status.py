"""Measures how often `answer.status` is right, and what the second round of searches recovers."""

import random
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import bm25s
import Stemmer

from benchmarks.answers.datasets import read_corpus, read_jsonl, read_qrels
from benchmarks.answers.replies import MissingReplyError, ReplyStore
from benchmarks.quality.tables import Table
from fanfuse import Answer, Answerer, Context, Fanout, LLMError, Passage
from fanfuse.text.tokenization import tokenize
from fanfuse.types import Retriever

_TOP_K = 5
_STATUSES = ("answered", "partial", "not_found", "chat")


@dataclass(frozen=True)
class Outcome:
    set_name: str
    relevant_ids: set[str]
    """Empty for an unanswerable question."""
    expected_answers: list[str]
    contexts: list[Context]
    answer: Answer

    @property
    def is_correct(self) -> bool:
        """Whether it is answered, and its text contains a labelled answer."""
        text = _normalize_answer(self.answer.text)
        has_answer = any(_normalize_answer(expected) in text for expected in self.expected_answers)
        return self.answer.status == "answered" and has_answer

    def has_all_relevant(self, context: Context) -> bool:
        return self.relevant_ids <= {hit.passage.id for hit in context.sources}


def run_questions(directory: Path, question_count: int, store: ReplyStore) -> Iterator[Outcome]:
    """Answer a seeded sample of each class of question, skipping those with a missing reply."""
    qrels = read_qrels(directory)
    fanout = Fanout(_build_search(read_corpus(directory)), mode="classic", num_queries=0, top_k=_TOP_K)
    for row, is_answerable in _sample_questions(directory, qrels, question_count):
        rounds, question_id = count(1), f"{directory.name}/{row['_id']}"

        def reply(messages, rounds=rounds, question_id=question_id):
            return store.get_reply(question_id, next(rounds), messages)

        try:
            events = list(Answerer(fanout, reply, 8000).events(row["text"], history=row.get("history")))
        except LLMError as error:
            if MissingReplyError.__name__ in str(error):
                continue
            raise
        metadata = row.get("metadata", {})
        expected = metadata.get("answers") or ([metadata["answer"]] if "answer" in metadata else [])
        contexts = [event for event in events if isinstance(event, Context)]
        yield Outcome(
            directory.name, qrels[row["_id"]] if is_answerable else set(), expected, contexts, events[-1]
        )


def build_tables(outcomes: Sequence[Outcome]) -> list[Table]:
    status_rows, round_rows = [], []
    for is_answerable, label in ((True, "answerable"), (False, "unanswerable")):
        selected = [outcome for outcome in outcomes if bool(outcome.relevant_ids) == is_answerable]
        groups = {o.set_name: [other for other in selected if other.set_name == o.set_name] for o in selected}
        for name, group in {**groups, "all": selected}.items():
            statuses = Counter(outcome.answer.status for outcome in group)
            second_round = [outcome for outcome in group if len(outcome.contexts) > 1]
            right = statuses["answered" if is_answerable else "not_found"] / max(len(group), 1)
            counts = (len(group), *(statuses[status] for status in _STATUSES), len(second_round))
            status_rows.append([f"{label}, {name}", *map(str, counts), f"{right:.0%}"])
            if is_answerable:
                round_rows.append([name, *_describe_second_round(group, second_round)])
    return [
        Table("Status", ["questions", "count", *_STATUSES, "second round", "status right"], status_rows),
        Table(
            "The second round, on answerable questions",
            [
                "set",
                "all relevant passages, round 1",
                "after round 2",
                "asked for it",
                "then answered",
                "correctly",
            ],
            round_rows,
        ),
    ]


def _describe_second_round(group: Sequence[Outcome], second_round: Sequence[Outcome]) -> list[str]:
    answered = [outcome for outcome in second_round if outcome.answer.status == "answered"]
    labelled = [outcome for outcome in answered if outcome.expected_answers]
    return [
        *(
            f"{sum(o.has_all_relevant(o.contexts[index]) for o in group)} of {len(group)}"
            for index in (0, -1)
        ),
        str(len(second_round)),
        str(len(answered)),
        f"{sum(outcome.is_correct for outcome in labelled)} of {len(labelled)}" if labelled else "no labels",
    ]


def _sample_questions(directory: Path, qrels: dict, question_count: int) -> Iterator[tuple[dict, bool]]:
    path = directory / "unanswerable.jsonl"
    answerable = [row for row in read_jsonl(directory / "queries.jsonl") if row["_id"] in qrels]
    for rows, label in (
        (answerable, "ANSWERABLE"),
        (read_jsonl(path) if path.exists() else [], "UNANSWERABLE"),
    ):
        rows = [row for row in rows if row.get("metadata", {}).get("Answerability", [label]) == [label]]
        random.Random(0).shuffle(rows)
        limit = question_count if label == "ANSWERABLE" else question_count * 3 // 2
        yield from ((row, label == "ANSWERABLE") for row in rows[:limit])


def _build_search(corpus: Sequence[Passage]) -> Retriever:
    """Plain BM25, so that a change to the library's own stores does not outdate the recorded replies."""

    def split_terms(texts: list[str]) -> list[list[str]]:
        stemmer = Stemmer.Stemmer("english")
        return bm25s.tokenize(texts, stopwords="en", stemmer=stemmer, return_ids=False, show_progress=False)

    index = bm25s.BM25()
    index.index(split_terms([f"{p.metadata['title']} {p.text}" for p in corpus]), show_progress=False)

    def search(query: str, k: int) -> list[Passage]:
        scores = index.get_scores(split_terms([query])[0] or ["-"])
        return [corpus[position] for position in (-scores).argsort(kind="stable")[:k] if scores[position] > 0]

    return search


def _normalize_answer(text: str) -> str:
    return f" {' '.join(tokenize(text))} "
