"""Reads a data set in BEIR's layout: corpus.jsonl, queries.jsonl and qrels/<split>.tsv."""

import os
from collections.abc import Mapping
from pathlib import Path

from fanfuse.documents import Record, read_records
from fanfuse.errors import InputError
from fanfuse.evaluation.datasets import fields
from fanfuse.evaluation.datasets.dataset import Dataset, Question, check_question_count, format_names
from fanfuse.types import Passage


def is_beir(directory: Path) -> bool:
    return (directory / "corpus.jsonl").exists() and (directory / "queries.jsonl").exists()


def read_beir(
    directory: str | os.PathLike[str], split: str = "test", *, type_field: str | None = None
) -> Dataset:
    """Read the split's questions, and each document as one passage that begins with its title."""
    directory = Path(directory)
    qrels = _read_qrels(directory, split)
    check_question_count(len(qrels))
    questions = _read_questions(directory / "queries.jsonl", qrels, type_field)
    warnings = []
    if unknown := sorted(qrels.keys() - {question.id for question in questions}):
        if not questions:
            raise InputError(
                f"{directory}: queries.jsonl has none of the judged questions, {format_names(unknown)}."
            )
        warnings.append(
            f"Judged questions that are not in queries.jsonl are left out: {format_names(unknown)}."
        )
    fields.check_type_field(questions, type_field, directory / "queries.jsonl")
    if unjudged := [question.id for question in questions if not question.relevant]:
        warnings.append(f"Questions with no relevant document are left out: {format_names(unjudged)}.")
    questions = [question for question in questions if question.relevant]
    return Dataset(questions, read_corpus(directory / "corpus.jsonl"), warnings)


def _read_qrels(directory: Path, split: str) -> dict[str, dict[str, int]]:
    path = directory / "qrels" / f"{split}.tsv"
    if not path.exists():
        splits = sorted(other.stem for other in path.parent.glob("*.tsv"))
        raise InputError(
            f"{path}: no such file." + (f" Choose a split from: {format_names(splits)}." if splits else "")
        )
    qrels: dict[str, dict[str, int]] = {}
    for record in read_records(path):
        with fields.locate_errors(path, record):
            question = record.get("query-id", "qid", "question id")
            document = record.get("corpus-id", "doc id", "document id", "pid")
            grade = record.get("score", "relevance", "grade", "rel", "label")
            if None in (question, document, grade):
                raise InputError(
                    "It needs a query-id, a corpus-id and a score, under a header with those names."
                )
            grade = fields.parse_grade(grade)
            if qrels.setdefault(question, {}).setdefault(document, grade) != grade:
                raise InputError(f"{document} has two different grades for {question}.")
    if not qrels:
        raise InputError(f"{path}: no judgements in it.")
    return qrels


def _read_questions(
    path: Path, qrels: Mapping[str, Mapping[str, int]], type_field: str | None
) -> list[Question]:
    questions = []
    for record in read_records(path):
        with fields.locate_errors(path, record):
            if (id_ := fields.parse_text(fields.get_required(record, *fields.ID))) in qrels:
                text = fields.parse_text(fields.get_required(record, "text", *fields.QUESTION))
                types = fields.read_types(record, type_field)
                questions.append(Question(id_, text, qrels[id_], types, fields.read_history(record)))
    return questions


def read_corpus(path: Path) -> list[Passage]:
    passages: dict[str, Passage] = {}
    for record in read_records(path):
        with fields.locate_errors(path, record):
            id_ = fields.parse_text(fields.get_required(record, "_id", "id", "doc id"))
            passage = _build_passage(id_, record)
            if passages.setdefault(id_, passage) != passage:
                raise InputError(f"An earlier document has the same id, {id_!r}.")
    if not any(passage.text for passage in passages.values()):
        raise InputError(f"{path}: no document has a 'text'.")
    return list(passages.values())


def _build_passage(id_: str, record: Record) -> Passage:
    title, text, metadata = record.get("title"), record.get("text", "contents") or "", record.get("metadata")
    if not isinstance(text, str):
        raise InputError(f"'text' must be text, not {type(text).__name__}.")
    metadata = metadata if isinstance(metadata, dict) else {}
    if title is None:
        return Passage(text, id_, metadata)
    return Passage(f"{title}\n{text}", id_, metadata | {"title": title})
