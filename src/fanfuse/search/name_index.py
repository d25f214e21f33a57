"""Resolves the name of a document or source against the metadata of retrieved passages."""

import posixpath
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

from fanfuse.filters import Filter, Scalar, intersect_filters, read_field_values
from fanfuse.metadata import NAME_FIELDS, get_document_key
from fanfuse.settings import Settings
from fanfuse.text.names import (
    FILE_NAME,
    MAX_NAME_CHARS,
    correct_spelling,
    extract_name_words,
    find_shared_words,
    get_base_name,
    get_name_key,
    remove_extension,
    remove_stop_words,
    split_name,
)
from fanfuse.text.terms import MAX_ANALYZED_CHARS
from fanfuse.types import Passage

_MAX_DIRECTORIES = 32


class FieldValue(NamedTuple):
    field: str
    value: Scalar


class _ParsedValue(NamedTuple):
    words: Sequence[str]
    letters: str
    base_words: Sequence[str]
    """The content words of the last path segment, without its extension."""
    keys: Collection[str]
    """The keys of the names that spell the whole value."""


@dataclass(frozen=True, slots=True)
class NameMatch:
    values: Sequence[FieldValue]
    key_words: Sequence[str] = ()
    """The words of the name that the fewest values have, and that therefore select `values`."""
    missing_words: Sequence[str] = ()
    """Distinctive words of the name that are in neither the values nor their passages."""
    is_section: bool = False
    """Whether the values differ within a document, as headings do."""
    is_corrected: bool = False


class NameIndex:
    """The names in the results of one round of searches, which have passed the request's filter."""

    def __init__(self, results: Mapping[str, Sequence[Passage]], settings: Settings) -> None:
        fields, document_field = settings["scope_fields"], settings["document_field"]
        self._fields = NAME_FIELDS if fields is None else fields
        self._document_field = document_field
        self._results = results
        self._passages: dict[FieldValue, list[Passage]] = {}
        self._values_by_retriever: dict[str, set[FieldValue]] = {name: set() for name in results}
        self._schemas: dict[FieldValue, tuple[str, ...]] = {}
        for retriever, passages in results.items():
            for passage in passages:
                values = self._read_values(passage)
                self._values_by_retriever[retriever].update(values)
                for value in values:
                    if value not in self._passages:
                        self._schemas[value] = tuple(dict.fromkeys(field for field, _ in values))
                    self._passages.setdefault(value, []).append(passage)

    def match_name(self, name: str) -> NameMatch | None:
        """Return the values that have the most words of `name`, if they have its first distinctive word."""
        words = extract_name_words(name)
        if not words or not self._passages:
            return None
        shared = self._find_shared_words(words)
        corrected = self._correct_spelling(words, set().union(*shared.values()))
        if is_corrected := corrected != words:
            words, shared = corrected, self._find_shared_words(corrected)
        if complete := [value for value, shared_words in shared.items() if shared_words.issuperset(words)]:
            values = self._select_field(complete, words, get_name_key(name[:MAX_NAME_CHARS]))
            return NameMatch(
                values, _find_rarest_words(shared, values), (), self._is_section(values), is_corrected
            )
        return self._match_partially(name, words, shared, is_corrected)

    def find_mentions(self, question: str) -> list[str]:
        """Return the file names in `question`, and the names of multi-chunk documents that it spells out."""
        question = question[:MAX_ANALYZED_CHARS]
        extensions = {posixpath.splitext(str(value))[1].lower() for _, value in self._passages}
        names = [
            name for name in FILE_NAME.findall(question) if posixpath.splitext(name)[1].lower() in extensions
        ]
        lowered = question.lower()
        for value, passages in self._passages.items():
            name = str(value.value)
            if (
                name.lower() in lowered
                and not name.islower()
                and name in question
                and f" {' '.join(split_name(name))} " in f" {' '.join(split_name(question))} "
                and len({passage.text for passage in passages}) > 1
                and not self._is_section([value])
            ):
                names.append(name)
        return [name for name in dict.fromkeys(names) if not any(name in other != name for other in names)]

    def may_be_named(self, question: str, top: Passage) -> bool:
        """Whether `question` has a part of the name of `top`'s document, or the whole name of another."""
        words, top_values = (
            remove_stop_words(split_name(question[:MAX_ANALYZED_CHARS])),
            self._read_values(top),
        )
        for value, parsed in self._parsed_values.items():
            # A scope that holds only `top` would add nothing.
            if any(passage.text != top.text for passage in self._passages[value]):
                shared = find_shared_words(parsed.base_words, words)
                if shared and (value in top_values or shared.issuperset(parsed.base_words)):
                    return True
        return bool(self.find_mentions(question))

    def guess_paths(self, name: str) -> NameMatch | None:
        """For a file name, return its possible values in the fields and directories that hold other files."""
        if not FILE_NAME.fullmatch(name):
            return None
        guesses = dict.fromkeys(
            FieldValue(field, value.removesuffix(get_base_name(value)) + name)
            for field, value in self._passages
            if isinstance(value, str) and remove_extension(value) != value
        )
        return NameMatch(list(guesses)[:_MAX_DIRECTORIES]) if guesses else None

    def select_values(self, values: Sequence[FieldValue], retriever: str) -> list[FieldValue]:
        """Return the `values` that `retriever` may be sent: those of its own fields and its own corpus."""
        own_values = self._values_by_retriever.get(retriever, set())
        texts = {passage.text for passage in self._results.get(retriever, ())}
        allowed = set[FieldValue]().union(
            *(
                other_values
                for other, other_values in self._values_by_retriever.items()
                if not own_values.isdisjoint(other_values)
                or any(p.text in texts for p in self._results[other])
            )
        )
        fields = {field for field, _ in own_values}
        has_guesses = not all(value in self._passages for value in values)
        directories = set(map(_get_directory, allowed)) if has_guesses else set()
        return [
            value
            for value in values
            if value.field in fields
            and (value in allowed if value in self._passages else _get_directory(value) in directories)
        ]

    def _read_values(self, passage: Passage) -> list[FieldValue]:
        metadata, values = passage.metadata, []
        for field in self._fields:
            if type(value := metadata.get(field)) is str:
                if value:
                    values.append(FieldValue(field, value))
            elif value is not None or "." in field:
                values += (FieldValue(field, element) for element in read_field_values(metadata, field))
        return values

    def _find_shared_words(self, words: Sequence[str]) -> dict[FieldValue, set[str]]:
        # A value is compared only if it has the start of some word, or if the name may be abbreviated in it.
        prefixes = [word[:3] for word in words] + [
            "".join(word[0] for word in words[index : index + 3]) for index in range(len(words) - 2)
        ]
        return {
            value: shared
            for value, parsed in self._parsed_values.items()
            if any(prefix in parsed.letters for prefix in prefixes)
            and (shared := find_shared_words(words, parsed.words))
        }

    def _correct_spelling(self, words: list[str], matched: Collection[str]) -> list[str]:
        """Replace each word that no value or passage contains by the most similar word of a value."""
        return [
            word
            if word in matched or any(word in text for text in self._document_texts.values())
            else correct_spelling(
                word, {other for parsed in self._parsed_values.values() for other in parsed.words}
            )
            for word in words
        ]

    def _match_partially(
        self, name: str, words: Sequence[str], shared: Mapping[FieldValue, set[str]], is_corrected: bool
    ) -> NameMatch | None:
        if not shared:
            return None
        documents = {
            word: {key for key, text in self._document_texts.items() if word in text} for word in words
        }
        for value, shared_words in shared.items():
            for word in shared_words:
                documents[word] |= self._get_document_keys([value])
        distinctive = [
            word for word in words if len(documents[word]) <= max(1, len(self._document_texts) / 2)
        ]
        capitalized = split_name(" ".join(piece for piece in name.split() if not piece.islower()))
        head = next((word for word in distinctive if word in capitalized), (distinctive or words)[0])
        numbers = {word for word in words if word.isdigit()}
        # Another number is another edition or model.
        counts = {
            value: len(shared_words)
            for value, shared_words in shared.items()
            if head in shared_words
            and (numbers <= shared_words or not any(map(str.isdigit, self._parsed_values[value].base_words)))
        }
        if not counts:
            return None
        best_count = max(counts.values())
        values = self._select_field([value for value in counts if counts[value] == best_count], words, "")
        own_documents = self._get_document_keys(values)
        missing = tuple(word for word in distinctive if own_documents.isdisjoint(documents[word]))
        return NameMatch(
            values, _find_rarest_words(shared, values), missing, self._is_section(values), is_corrected
        )

    def _select_field(self, values: Sequence[FieldValue], words: Sequence[str], key: str) -> list[FieldValue]:
        """For each set of fields that passages have, keep the exact values, or else the closest field's."""

        def compute_precision(value: FieldValue) -> float:
            parsed = self._parsed_values[value]
            if key in parsed.keys:
                return 3.0
            if "".join(words) in parsed.keys:
                return 2.0
            return len(find_shared_words(parsed.base_words, words)) / max(1, len(parsed.base_words))

        precision = {value: compute_precision(value) for value in values}
        best: dict[tuple[str, ...], FieldValue] = {}
        for value in sorted(values, key=lambda value: (-precision[value], self._fields.index(value.field))):
            best.setdefault(self._schemas[value], value)
        return [
            value
            for value in values
            if value.field == (first := best[self._schemas[value]]).field
            and (precision[first] <= 1 or precision[value] == precision[first])
        ]

    def _is_section(self, values: Sequence[FieldValue]) -> bool:
        documents, fields = self._get_document_keys(values), {field for field, _ in values}
        selected = {id(passage) for value in values for passage in self._passages[value]}
        return any(
            id(passage) not in selected and get_document_key(passage, self._document_field) in documents
            for value, passages in self._passages.items()
            if value.field in fields
            for passage in passages
        )

    def _get_document_keys(self, values: Iterable[FieldValue]) -> set[object]:
        return {
            get_document_key(passage, self._document_field) or passage.text
            for value in values
            for passage in self._passages[value]
        }

    @cached_property
    def _parsed_values(self) -> dict[FieldValue, _ParsedValue]:
        return {value: _parse_value(str(value.value)[-MAX_NAME_CHARS:]) for value in self._passages}

    @cached_property
    def _document_texts(self) -> dict[object, str]:
        texts: dict[object, list[str]] = {}
        for passages in self._results.values():
            for passage in passages:
                key = get_document_key(passage, self._document_field) or passage.text
                texts.setdefault(key, []).append(passage.text[:MAX_ANALYZED_CHARS])
        return {key: "\n".join(chunks).lower() for key, chunks in texts.items()}


def build_value_filter(values: Iterable[FieldValue]) -> Filter | None:
    """Return the filter that any of `values` satisfies."""
    by_field: dict[str, list[Scalar]] = {}
    for field, value in sorted(values, key=repr):
        by_field.setdefault(field, []).append(value)
    conditions = [
        {field: {"$in": items} if len(items) > 1 else items[0]} for field, items in by_field.items()
    ]
    return intersect_filters({"$or": conditions}) if conditions else None


def _find_rarest_words(shared: Mapping[FieldValue, set[str]], values: Sequence[FieldValue]) -> list[str]:
    counts = {word: sum(word in words for words in shared.values()) for word in shared[values[0]]}
    return sorted(word for word, count in counts.items() if count == min(counts.values()))


def _get_directory(value: FieldValue) -> FieldValue:
    return FieldValue(value.field, str(value.value).removesuffix(get_base_name(str(value.value))))


@lru_cache(maxsize=8192)
def _parse_value(value: str) -> _ParsedValue:
    words, base_name = split_name(value), get_base_name(value)
    names = {value, base_name, remove_extension(value), remove_extension(base_name)}
    base_words = extract_name_words(base_name)
    return _ParsedValue(words, "".join(words), base_words, frozenset(map(get_name_key, names)))
