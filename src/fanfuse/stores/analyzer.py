"""Turns passages and queries into the terms of the keyword index."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from operator import add
from typing import NamedTuple

import Stemmer

from fanfuse.errors import ConfigError, require_extra
from fanfuse.metadata import is_present
from fanfuse.stores.bm25 import Postings, build_postings
from fanfuse.stores.code_tokens import extract_passage_codes
from fanfuse.text.tokenization import normalize_nfkc, tokenize
from fanfuse.types import FILE_LABEL, Passage

_LANGUAGE_SAMPLE_SIZE = 500
_DETECTED_LANGUAGES = ("german", "dutch", "french", "spanish", "portuguese", "italian", "russian", "swedish")
_MAX_NON_ASCII_SHARE = 0.1  # of the words of an English text
_MIN_DISTINCT_STOP_WORDS = 3  # a column of "DE" or "in" is not prose
_HAN_CHARACTER = re.compile("[\u3400-\u9fff]")
_HANGUL_WORD = re.compile("[\uac00-\ud7a3]+")
_LINE_END_HYPHEN = re.compile(r"[-\u2010]\n")
_HYPHENATED_WORD = re.compile(rf"\b(\w++) ?{_LINE_END_HYPHEN.pattern}(\w+)")


class KeywordBlock(NamedTuple):
    """The index of consecutive passages. Codes are separate, so that they change no word's score."""

    words: Postings
    codes: Postings


class Analyzer:
    """`language` names a Snowball stemmer. None stems the English terms that other scripts embed."""

    def __init__(self, language: str | None) -> None:
        self.language = language
        self._algorithm = language or "english"
        if self._algorithm not in Stemmer.algorithms():
            raise ConfigError(
                f"Unknown language {language!r}. Choose from: {', '.join(Stemmer.algorithms())}."
            )
        self._stop_words = _load_stop_words()["en"] if self._algorithm == "english" else frozenset()

    def index_passages(self, passages: Iterable[Passage]) -> KeywordBlock:
        texts = list(map(_build_searchable_text, passages))
        return KeywordBlock(
            build_postings(map(self._tokenize_passage, texts), self.stem_words),
            build_postings(map(extract_passage_codes, texts)),
        )

    def tokenize(self, text: str) -> list[str]:
        """Return the words of `text` without stop words and single letters, other than CJK characters."""
        if not text.isascii():
            # Korean attaches particles to a word, so a word is indexed as syllable bigrams.
            text = _HANGUL_WORD.sub(_split_bigrams, normalize_nfkc(text))
        stop_words = self._stop_words
        return [
            word for word in tokenize(text) if word not in stop_words and (len(word) > 1 or word > "\u2e7f")
        ]

    def stem_words(self, words: list[str]) -> list[str]:
        # A stemmer is not thread-safe, and one without a cache is cheap to create.
        stems: list[str] = Stemmer.Stemmer(self._algorithm, 0).stemWords(words)
        return stems

    def _tokenize_passage(self, text: str) -> list[str]:
        # PDFs hyphenate words at a line's end. The parts stay too, since the hyphen may be part of the word.
        joined = map("".join, _HYPHENATED_WORD.findall(text) if _LINE_END_HYPHEN.search(text) else ())
        tokens = self.tokenize(" ".join([text, *joined]))
        if text.isascii():
            return tokens
        # A word of one character is in no bigram of its own.
        first_syllables = [word[0] for word in find_hangul_words(text) if len(word) > 1]
        return tokens + _HAN_CHARACTER.findall(text) + first_syllables


def find_hangul_words(text: str) -> list[str]:
    return _HANGUL_WORD.findall(normalize_nfkc(text))


def detect_language(passages: Sequence[Passage]) -> str | None:
    """Return the language whose stop words are most frequent in a sample, or None for another script.

    Text with no stop words, such as a list of names, counts as English.
    """
    sample = map(passages.__getitem__, range(0, len(passages), len(passages) // _LANGUAGE_SAMPLE_SIZE + 1))
    counts = Counter(word for passage in sample for word in tokenize(passage.text[:1000]) if len(word) > 1)
    lists = _load_stop_words()
    found = {"english": lists["en_plus"] & counts.keys()}
    found |= {language: lists[language] & counts.keys() for language in _DETECTED_LANGUAGES}
    language = max(found, key=lambda language: sum(counts[word] for word in found[language]))
    if language != "english" and len(found[language]) >= _MIN_DISTINCT_STOP_WORDS:
        return language
    non_ascii_count = sum(frequency for word, frequency in counts.items() if not word.isascii())
    return None if non_ascii_count > _MAX_NON_ASCII_SHARE * counts.total() else "english"


@cache
def _load_stop_words() -> dict[str, frozenset[str]]:
    """Return the lists in `bm25s.stopwords`, by the lower-case suffix of their names."""
    # Importing the package would load SciPy and Numba, which costs about a second and 100 MB.
    package = find_spec("bm25s")
    spec = package and PathFinder.find_spec("stopwords", package.submodule_search_locations)
    if spec is None or spec.loader is None:
        with require_extra("cli"):
            raise ModuleNotFoundError(name="bm25s")
    spec.loader.exec_module(module := module_from_spec(spec))
    return {
        name.removeprefix("STOPWORDS_").lower(): frozenset(getattr(module, name))
        for name in dir(module)
        if name.startswith("STOPWORDS_")
    }


def _split_bigrams(match: re.Match[str]) -> str:
    word = match[0]
    return f" {' '.join(map(add, word, word[1:], strict=False)) or word} "


def _build_searchable_text(passage: Passage) -> str:
    """Append the passage's file label and title to its text, each counted once."""
    text, label, title = passage.text, passage.metadata.get(FILE_LABEL), passage.metadata.get("title")
    label = str(label).replace("_", " ") if label else ""
    if title is not None and is_present(title) and not _has_title(text, label, str(title)):
        text = f"{text}\n({str(title).replace('_', ' ')})"
    return f"{text}\n({label})" if label else text


def _has_title(text: str, label: str, title: str) -> bool:
    """Whether `title` begins `text`, is the value of one of its `column: value` lines, or ends `label`."""
    tokens = _tokenize_title(title)
    return (
        _tokenize_title(label)[-len(tokens) :] == tokens
        or f": {title}\n" in f"{text}\n"
        or tokenize(text[: len(title) + 32].replace("_", " "))[: len(tokens)] == tokens
    )


@lru_cache(256)
def _tokenize_title(title: str) -> list[str]:
    return tokenize(title.replace("_", " "))
