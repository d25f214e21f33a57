"""Has an LLM write evaluation questions from sampled passages."""

import random
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, cycle, islice, zip_longest
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from fanfuse.arguments import check_count, check_seconds
from fanfuse.errors import InputError, LLMError
from fanfuse.evaluation.datasets.dataset import Dataset, Question, filter_passages
from fanfuse.evaluation.datasets.qrels import build_short_namer
from fanfuse.evaluation.experiment.jobs import call_llm
from fanfuse.evaluation.experiment.question_prompts import (
    FOLLOW_UP,
    NAMED_DOCUMENT,
    PARAPHRASED,
    TWO_PART,
    TYPES,
    build_messages,
    is_usable,
)
from fanfuse.evaluation.experiment.recorder import Entry, Recorder
from fanfuse.filters import Where
from fanfuse.metadata import get_source_name
from fanfuse.planning.reply_parser import ReplyParser, get_query_key
from fanfuse.text.sanitization import make_excerpt
from fanfuse.text.terms import extract_terms
from fanfuse.types import LLM, Passage

MAX_GENERATED_QUESTIONS = 10_000

_ATTEMPTS_PER_QUESTION = 4
_MIN_PASSAGE_TERMS = 8
_MAX_TITLE_CHARS = 80
_FIRST_QUESTION = re.compile(r".+?[?？؟\N{GREEK QUESTION MARK}]")


def generate_questions(
    passages: Sequence[Passage],
    llm: LLM | Any,
    count: int,
    *,
    description: str | None = None,
    where: Where = None,
    record_as: str | None = None,
    fresh: bool = False,
    timeout: float | None = 120,
    progress: Callable[[int, int], object] = lambda done, total: None,
) -> Dataset:
    """Return up to `count` questions of the four `TYPES`, each labelled with its source passages.

    Passages are sampled from each source in turn. Replies are recorded as in `evaluate`, so a run resumes.
    """
    check_count("count", count, 1, MAX_GENERATED_QUESTIONS)
    if timeout is not None:
        check_seconds("timeout", timeout)
    sample = _sample_passages(filter_passages(passages, where), 2 * _ATTEMPTS_PER_QUESTION * count)
    writer = _QuestionWriter(Recorder(llm, record_as, fresh=fresh), sample, description, timeout)
    get_name = build_short_namer(passages)
    questions: list[Question] = []
    types = cycle(TYPES)
    # A type that the LLM fails at is retried, and then gives its turn to the next.
    while len(questions) < count and writer.attempt_count < _ATTEMPTS_PER_QUESTION * (count + len(TYPES)):
        progress(len(questions), count)
        type_ = next(types)
        if draft := writer.write_question(type_):
            history = [{"role": "user", "content": text} for text in draft.history]
            relevant = [get_name(passage) for passage in draft.passages]
            questions.append(
                Question(f"g{len(questions) + 1}", draft.text, relevant, type_, history, is_generated=True)
            )
    progress(count, count)
    if not questions:
        raise LLMError(f"The LLM wrote no usable question. {writer.last_problem}")
    warnings = []
    if len(questions) < count:
        warnings.append(
            f"Only {len(questions):,} of {count:,} questions were generated, from {len(sample):,} passages. "
            f"{writer.last_problem}"
        )
    return Dataset(questions, passages, warnings)


class _Draft(NamedTuple):
    text: str
    passages: Sequence[Passage]
    history: Sequence[str] = ()


class _QuestionWriter:
    """Each request asks for one question in plain text, which a small model can follow."""

    def __init__(
        self, recorder: Recorder, sample: Sequence[Passage], description: str | None, timeout: float | None
    ) -> None:
        self.attempt_count = 0
        self.last_problem = "There are too few passages."
        self._recorder = recorder
        self._passages = cycle(sample)
        self._description = description
        self._timeout = timeout
        self._question_keys: set[tuple[str, ...]] = set()

    def write_question(self, type_: str) -> _Draft | None:
        if type_ != TWO_PART:
            return self._write_with_retry(type_)
        # Joined here, because a small model that is shown two passages asks about one.
        first = self._write_with_retry(PARAPHRASED)
        second = first and self._write_with_retry(PARAPHRASED)
        if first is None or second is None:
            return None
        return _Draft(f"{first.text} {second.text}", [*first.passages, *second.passages])

    def _write_with_retry(self, type_: str) -> _Draft | None:
        for passage in islice(self._passages, _ATTEMPTS_PER_QUESTION - 1):
            self.attempt_count += 1
            if draft := self._write_from_passage(type_, passage):
                return draft
        return None

    def _write_from_passage(self, type_: str, passage: Passage) -> _Draft | None:
        title = _get_title(passage)
        if type_ == NAMED_DOCUMENT and not title:
            return None
        line_count = 2 if type_ == FOLLOW_UP else 1
        messages = build_messages(type_, title, passage.text, self._description)

        def request_lines() -> Entry:
            parser = ReplyParser("?", line_count + 1)  # one more line, for a preamble
            call_llm(self._recorder.llm, messages, parser, self._timeout)
            return {"lines": [query.text for query in parser.queries]}

        entry = self._recorder.fetch("question", ["question", messages], request_lines)
        if isinstance(entry, LLMError):
            self.last_problem = f"A request failed: {entry}"
            return None
        texts = [match[0] for line in entry["lines"] if (match := _FIRST_QUESTION.match(line))][:line_count]
        if len(texts) < line_count or not all(is_usable(text, passage) for text in texts):
            self.last_problem = f"A rejected reply: {make_excerpt(' '.join(entry['lines']), 200)!r}."
            return None
        if (key := tuple(map(get_query_key, texts))) in self._question_keys:
            return None
        self._question_keys.add(key)
        *history, text = texts
        if type_ == NAMED_DOCUMENT and not extract_terms(title) <= extract_terms(text):
            text = f"{title}: {text}"
        return _Draft(text, [passage], history)


def _sample_passages(passages: Sequence[Passage], count: int) -> list[Passage]:
    """Take from each source in turn, so that one large table does not supply every question."""
    text_counts = Counter(passage.text for passage in passages)
    by_source: dict[str | None, list[Passage]] = {}
    for passage in random.Random(0).sample(passages, len(passages)):
        if passage.id is not None and text_counts[passage.text] == 1:  # a copy would be scored as irrelevant
            by_source.setdefault(get_source_name(passage), []).append(passage)
    groups = random.Random(0).sample(list(by_source.values()), len(by_source))
    ordered: Iterator[Passage] = filter(None, chain.from_iterable(zip_longest(*groups)))
    sample = list(islice((p for p in ordered if len(extract_terms(p.text)) >= _MIN_PASSAGE_TERMS), count))
    if not sample:
        raise InputError(
            f"Questions are generated from passages that have an id and at least {_MIN_PASSAGE_TERMS} "
            f"different content words. None of the {len(passages):,} passages does."
        )
    return sample


def _get_title(passage: Passage) -> str:
    source = get_source_name(passage)
    title = passage.metadata.get("title") or (
        PurePosixPath(source).stem if source and source != passage.id else ""
    )
    return "" if "title" in passage.hidden_keys else make_excerpt(str(title), _MAX_TITLE_CHARS)
