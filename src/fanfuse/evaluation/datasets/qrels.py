"""Matches retrieved passages to qrels, which name a passage, a record or a source."""

import re
from collections import Counter
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache

from fanfuse.errors import InputError
from fanfuse.evaluation.datasets.dataset import Dataset, Question, filter_passages, format_names
from fanfuse.filters import Where
from fanfuse.metadata import SOURCE_FIELDS, get_source_name
from fanfuse.types import Hit, Passage

_PATH_FIELDS = tuple(field for field in SOURCE_FIELDS if field != "title")
# Pseudo-fields. `read_passages` gives ids such as "shop/parts.csv:7#2": a row or page, then a chunk.
_OWN_ID, _LOCATION, _CHUNK = "<id>", "<location>", "<chunk>"
_CHUNK_NUMBER = re.compile(r"#\d+$")
_SUFFIX_FIELDS = frozenset((*_PATH_FIELDS, _LOCATION, _CHUNK))
_ROW_ID_FIELDS = ("id", "_id")
_DOCUMENT_ID_FIELDS = (*_ROW_ID_FIELDS, "doc_id", "document_id")


class QrelsMatcher:
    """A qrel may be a passage's id, an id in its metadata, its source, or a suffix of that path."""

    def __init__(
        self, passages: Sequence[Passage], id_fields: Sequence[str] = (), where: Where = None
    ) -> None:
        self._passages = filter_passages(passages, where)
        self._has_filter = len(self._passages) < len(passages)
        self._fields = (*_PATH_FIELDS, *id_fields, *_DOCUMENT_ID_FIELDS)
        self._full_names = {name for passage in passages for _, name in self._iterate_names(passage)}

    def find_qrel(self, passage: Passage, question: Question) -> str | None:
        """Return the qrel of `question` that matches `passage`, if any."""
        match = self._find_match(passage, question)
        return match[1] if match else None

    def build_ranking(self, hits: Sequence[Hit], question: Question) -> list[str]:
        """Return the ids to score. If the qrels name documents, each counts once, relevant or not."""
        passages = [hit.passage for hit in hits]
        matches = [self._find_match(passage, question) for passage in passages]
        matched_fields = {match[0] for match in matches if match}
        has_documents = matched_fields.isdisjoint((_OWN_ID, _CHUNK))
        ranking = []
        for position, (match, passage) in enumerate(zip(matches, passages, strict=True)):
            names = [
                get_source_name(passage),
                *(n for field, n in self._iterate_names(passage) if field in matched_fields),
            ]
            document = (has_documents and names[-1]) or position  # the last name is the narrowest
            row = passage.metadata.get("row")  # each row of a table is a document of its own
            ranking.append(match[1] if match else f"\0{(document, row)!r}")
        return list(dict.fromkeys(ranking))

    def validate_qrels(self, dataset: Dataset) -> Dataset:
        """Drop the qrels that match no passage, with a warning. Raise for ambiguous ones."""
        if not self._passages:
            return dataset
        qrels = {name for question in dataset.questions for name in question.relevant}
        known = qrels.intersection(
            name for passage in self._passages for _, name in self._iterate_names(passage)
        )
        self._check_row_ids(known)
        known |= self._find_known_suffixes(qrels - self._full_names)
        self._check_overlaps(dataset.questions, known)
        if known == qrels:
            return dataset
        unknown = format_names(
            f"{name!r} (question {question.id})"
            for question in dataset.questions
            for name in question.relevant
            if name not in known
        )
        if self._has_filter:
            unknown += " (documents outside `where` count as unknown)"
        if not known:
            examples = format_names(repr(name) for _, name in self._iterate_names(self._passages[0]))
            raise InputError(
                f"No judgement names a document that was read: {unknown}. The first passage is named "
                f"{examples or 'no name'}. To judge by another field, name it in id_fields (--id-field)."
            )
        questions = [
            replace(
                question, relevant={name: grade for name, grade in question.relevant.items() if name in known}
            )
            for question in dataset.questions
        ]
        warnings = [f"Judgements that name an unknown document are not scored: {unknown}."]
        if unjudged := [question.id for question in questions if not question.is_labelled]:
            warnings.append(f"Questions with no known document are left out: {format_names(unjudged)}.")
        return replace(
            dataset,
            questions=[question for question in questions if question.is_labelled],
            warnings=[*dataset.warnings, *warnings],
        )

    def _check_row_ids(self, qrels: set[str]) -> None:
        """Row ids are unique only within one table."""
        rows: dict[str, dict[str | None, str]] = {}
        for passage in self._passages:
            names = dict(self._iterate_names(passage))
            for id_ in qrels.intersection(map(names.get, _ROW_ID_FIELDS)) if _LOCATION in names else ():
                rows.setdefault(id_, {})[get_source_name(passage)] = names[_LOCATION]
        for id_, locations in rows.items():
            if len(locations) > 1:
                raise InputError(
                    f"The judgement {id_!r} fits {format_names(locations.values())}. Name one of these."
                )

    def _check_overlaps(self, questions: Sequence[Question], known: set[str]) -> None:
        """A passage counts under one qrel, so a second qrel for it would always be a miss."""
        others: dict[str, set[str]] = {}
        for passage in self._passages:
            names = {name for _, name in self.iterate_matches(passage, known)}
            for name in names if len(names) > 1 else ():
                others.setdefault(name, set()).update(names - {name})
        for question in questions:
            for name in filter(others.__contains__, question.relevant):
                for other in filter(others[name].__contains__, question.relevant):
                    both = f"{name!r} and {other!r} (question {question.id})"
                    raise InputError(f"The judgements {both} fit the same passage. Give one of them.")

    def _find_known_suffixes(self, qrels: set[str]) -> set[str]:
        paths: dict[tuple[str, str], dict[str, None]] = {}
        for passage in self._passages if qrels else ():
            for field, name in self._iterate_names(passage):
                for suffix in (
                    qrels.intersection(_list_path_suffixes(name)) if field in _SUFFIX_FIELDS else ()
                ):
                    paths.setdefault((field, suffix), {})[name] = None
        for (_, suffix), matching in paths.items():
            if len(matching) > 1:
                raise InputError(
                    f"The judgement {suffix!r} fits {format_names(matching)}. Give more of its path."
                )
        return {suffix for _, suffix in paths}

    def _iterate_names(self, passage: Passage) -> Iterator[tuple[str, str]]:
        """Yield each (field, name) that identifies `passage`."""
        for field in filter(passage.metadata.__contains__, self._fields):
            if (value := passage.metadata[field]) not in (None, ""):
                yield field, str(value)
        if passage.id is None:
            return
        if _is_file_chunk(passage):
            yield _LOCATION, _CHUNK_NUMBER.sub("", passage.id)
            yield _CHUNK, get_chunk_name(passage)
        else:
            yield _OWN_ID, passage.id

    def _find_match(self, passage: Passage, question: Question) -> tuple[str, str] | None:
        return next(self.iterate_matches(passage, question.relevant), None)

    def iterate_matches(self, passage: Passage, qrels: Container[str]) -> Iterator[tuple[str, str]]:
        """Yield each (field, qrel) that matches `passage`."""
        for field, name in self._iterate_names(passage):
            if name in qrels:
                yield field, name
            for suffix in filter(
                qrels.__contains__, _list_path_suffixes(name) if field in _SUFFIX_FIELDS else ()
            ):
                # "index.md" does not mean "old/index.md" where both exist.
                if not self._full_names.issuperset((name, suffix)):
                    yield field, suffix


def get_chunk_name(passage: Passage) -> str:
    """Return the qrel for this passage alone. A first chunk's id would also match the later chunks."""
    id_ = passage.id or ""
    return f"{id_}#1" if _is_file_chunk(passage) and not _CHUNK_NUMBER.search(id_) else id_


def build_short_namer(passages: Sequence[Passage]) -> Callable[[Passage], str]:
    """Return `get_chunk_name` with the shortest unique path, which is valid from any working directory."""
    sources = {passage.metadata["source"] for passage in passages if _is_file_chunk(passage)}
    counts = Counter(suffix for source in sources for suffix in set(_list_path_suffixes(source)))

    def get_short_name(passage: Passage) -> str:
        name = get_chunk_name(passage)
        if not _is_file_chunk(passage):
            return name
        source: str = passage.metadata["source"]
        unique = (suffix for suffix in _list_path_suffixes(source) if counts[suffix] == 1)
        return min(unique, key=len, default=source) + name.removeprefix(source)

    return get_short_name


def _is_file_chunk(passage: Passage) -> bool:
    source = passage.metadata.get("source")
    return isinstance(source, str) and f"{passage.id}#".startswith((f"{source}:", f"{source}#"))


@lru_cache(maxsize=10_000)
def _list_path_suffixes(path: str) -> tuple[str, ...]:
    parts = path.replace("\\", "/").split("/")
    return tuple(separator.join(parts[start:]) for start in range(len(parts)) for separator in "/\\")
