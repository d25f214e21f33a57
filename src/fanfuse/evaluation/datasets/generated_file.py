"""The editable CSV file of model-generated questions."""

import csv
import io
import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from fanfuse.documents import Record
from fanfuse.evaluation.datasets import fields
from fanfuse.evaluation.datasets.dataset import Dataset, Question
from fanfuse.evaluation.datasets.qrels import QrelsMatcher
from fanfuse.text.sanitization import make_excerpt
from fanfuse.types import Passage

GENERATED = "model-generated"
"""The value of the `origin` column."""

_HEADER = ("id", "type", "question", "history", "relevant", "origin", "excerpt")
_EXCERPT_CHARS = 120
_PLAIN_NAME = re.compile(r"[^\s\[{;|,][^;|,\n]*")


def write_generated_questions(dataset: Dataset, path: Path) -> None:
    """Create `path`, or raise `FileExistsError`."""
    texts = _collect_texts(dataset.questions, dataset.passages)
    buffer = io.StringIO()
    # Every cell is quoted, so that a spreadsheet which also splits at ";" finds no formula inside one.
    writer = csv.writer(buffer, quoting=csv.QUOTE_ALL)
    writer.writerow(_HEADER)
    for question in dataset.questions:
        names = list(question.relevant)
        is_plain = all(map(_PLAIN_NAME.fullmatch, names))
        row = (
            question.id,
            "; ".join(question.types),
            question.text,
            _format_history(question),
            "; ".join(names) if is_plain else json.dumps(names, ensure_ascii=False),
            GENERATED,
            "\n".join(_select_excerpt(text) for name in names for text in texts.get(name, ())[:1]),
        )
        writer.writerow(map(fields.escape_formula, row))
    with path.open("xb") as file:
        file.write(buffer.getvalue().encode("utf-8-sig", errors="replace"))  # Excel needs the byte order mark


def find_stale_questions(
    questions: Sequence[Question], rows: Iterable[tuple[str, Record]], passages: Sequence[Passage]
) -> dict[str, None]:
    """Return the ids of generated questions whose chunk numbers now refer to other text."""
    generated = {question.id: question for question in questions if question.is_generated}
    texts = _collect_texts(generated.values(), passages) if generated else {}
    stale_ids: dict[str, None] = {}
    for id_, record in rows:
        if id_ in generated and (
            current := [t for name in generated[id_].relevant for t in texts.get(name, ())]
        ):
            content = _remove_formatting("\n".join(current))
            excerpts = str(record.get("excerpt") or "").splitlines()
            if not all(_remove_formatting(excerpt) in content for excerpt in excerpts):
                stale_ids[id_] = None
    return stale_ids


def _collect_texts(questions: Iterable[Question], passages: Sequence[Passage]) -> dict[str, list[str]]:
    """Return the texts of the passages that each qrel matches."""
    matcher, qrels = QrelsMatcher(passages), {name for question in questions for name in question.relevant}
    texts: dict[str, list[str]] = {}
    for passage in passages:
        for _, name in matcher.iterate_matches(passage, qrels):
            texts.setdefault(name, []).append(passage.text)
    return texts


def _format_history(question: Question) -> str:
    turns = [turn["content"] for turn in question.history]
    if len(turns) == 1 and not turns[0].startswith(("[", "{")):
        return turns[0]
    return json.dumps(question.history, ensure_ascii=False) if turns else ""


def _select_excerpt(text: str) -> str:
    """The longest line, because adjacent chunks start with the same headings."""
    return make_excerpt(max(text.split("\n"), key=len), _EXCERPT_CHARS)


def _remove_formatting(text: str) -> str:
    return re.sub(r"[\W_]+", "", text).casefold()
