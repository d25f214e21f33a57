"""Compares the name of a document or source with metadata values, across spellings and file-name forms."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from difflib import get_close_matches
from functools import lru_cache
from urllib.parse import unquote

from fanfuse.text.stop_words import STOP_WORDS
from fanfuse.text.terms import stem_words
from fanfuse.text.tokenization import tokenize

MAX_NAME_CHARS = 300
FILE_NAME = re.compile(r"(?<![\w./\\-])[\w./\\-]*\w\.[A-Za-z][A-Za-z0-9]{0,4}(?![\w/])")

_MAX_JOINED_WORDS = 4
_MIN_INITIALS = 3
_MIN_MISSPELLING_CHARS = 4
_MIN_MISSPELLING_SIMILARITY = 0.8
_WORD_BOUNDARY = re.compile(
    r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})|(?<=\d)(?=[^\W\d])|(?<=[^\W\d])(?=\d)|_"
)
_POSSESSIVE = re.compile(r"(?<=\w)['’]s\b")
_LATIN_ACCENT = re.compile("(?<=[A-Za-z])[\u0300-\u036f]+")
_EXTENSION = re.compile(r"(?<=\w)\.[a-z][a-z0-9]{0,4}\Z", re.IGNORECASE)
_PATH_SEPARATOR = re.compile(r"[/\\](?<! .)(?! )")


def split_name(name: str) -> list[str]:
    """Return the lower-case words of `name`, which is also split at camelCase and around digits."""
    text = unquote(name)
    if not text.isascii():
        text = _LATIN_ACCENT.sub("", unicodedata.normalize("NFD", text))
    return tokenize(_WORD_BOUNDARY.sub(" ", _POSSESSIVE.sub("", text)))


def remove_stop_words(words: list[str]) -> list[str]:
    """Single letters stay, as in "Annex A", and so does a name that has only stop words."""
    return [word for word in words if word not in STOP_WORDS or len(word) == 1] or words


def extract_name_words(name: str) -> list[str]:
    """Return the content words of `name`, without a file extension."""
    return remove_stop_words(split_name(remove_extension(name[:MAX_NAME_CHARS])))


def remove_extension(name: str) -> str:
    return _EXTENSION.sub("", name)


def get_base_name(value: str) -> str:
    """Return the last segment of a path or URL. Any other value is returned whole."""
    return _PATH_SEPARATOR.split(value.rstrip("/"))[-1]


def get_name_key(name: str) -> str:
    """Return what all spellings of a name have in common."""
    return "".join(remove_stop_words(split_name(name)))


def find_shared_words(words: Sequence[str], other_words: Sequence[str]) -> set[str]:
    """Return those of `words` that occur in `other_words`: inflected, joined, split or as initials."""
    stems, runs = _analyze_name(tuple(words))
    other_stems, other_letters = set(stem_words(other_words)), "".join(other_words)
    shared = {word for word, stem in zip(words, stems, strict=True) if stem in other_stems}
    other_runs = None
    for run, letters, initials in runs:
        if initials in other_words:
            shared.update(run)
        elif letters in other_letters and not shared.issuperset(run):
            other_runs = other_runs or set(map("".join, _iterate_runs(other_words)))
            if letters in other_runs:
                shared.update(run)
    return shared


def correct_spelling(word: str, vocabulary: Iterable[str]) -> str:
    """Return the most similar word of `vocabulary`, or `word`. Short words and numbers must be exact."""
    if len(word) < _MIN_MISSPELLING_CHARS or not word.isalpha():
        return word
    return next(iter(get_close_matches(word, vocabulary, 1, _MIN_MISSPELLING_SIMILARITY)), word)


def find_words_in_text(words: Sequence[str], text: str) -> set[str]:
    """Return those of a name's `words` that `text` has, in any form or with a small misspelling."""
    text_words = split_name(text)
    vocabulary = set(text_words)
    if vocabulary.issuperset(words):
        return set(words)
    shared = find_shared_words(words, text_words)
    return {word for word in words if word in shared or correct_spelling(word, vocabulary) != word}


@lru_cache(maxsize=1024)
def _analyze_name(words: Sequence[str]) -> tuple[list[str], list[tuple[Sequence[str], str, str | None]]]:
    """Return the stems, and each run with its letters and initials. A name is compared with many values."""
    return stem_words(words), [
        (run, "".join(run), "".join(word[0] for word in run) if len(run) >= _MIN_INITIALS else None)
        for run in _iterate_runs(words)
    ]


def _iterate_runs(words: Sequence[str]) -> Iterator[Sequence[str]]:
    """Yield the runs of consecutive words that may be written as one. Two numbers never are."""
    for start in range(len(words)):
        for end in range(start + 1, min(start + _MAX_JOINED_WORDS, len(words)) + 1):
            if end - start > 1 and words[end - 2].isdigit() and words[end - 1].isdigit():
                break
            yield words[start:end]
