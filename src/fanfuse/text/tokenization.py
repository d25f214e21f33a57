"""Splits text into lower-case tokens, in scripts with and without spaces."""

import re
import unicodedata
from collections.abc import Iterable
from operator import add

# Scripts written without spaces: Thai, Lao, Myanmar, Khmer, kana and Han. Each use in a pattern adds over
# a millisecond to the import, so prefer `mask_unspaced` and `separate_unspaced`.
UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff"
_UNSPACED_RUN = re.compile(rf"([{UNSPACED}]+)")
# \w excludes combining marks, which would split Indic words into letters.
_COMBINING_MARKS = "\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u0900-\u0963\u0966-\u0dff"
_WORD = re.compile(rf"[\w{_COMBINING_MARKS}]+")
_NON_ASCII_SEPARATOR = re.compile(rf"[^\x00-\x7f\w{_COMBINING_MARKS}]")
_ASCII = bytes(range(128))
_ASCII_SEPARATORS = re.sub(rb"\w", b"", _ASCII)
_SEPARATORS_TO_SPACES = bytes.maketrans(_ASCII_SEPARATORS, b" " * len(_ASCII_SEPARATORS))
_SYMBOL_RUN = re.compile(r"([^\x00-\x7f\w][^\x00-\x7f\w]{31})")


def normalize_nfkc(text: str) -> str:
    """Apply NFKC. A long run of combining marks is split first, as sorting it takes quadratic time."""
    if text.isascii() or unicodedata.is_normalized("NFKC", text):
        return text
    return "".join([unicodedata.normalize("NFKC", piece) for piece in _SYMBOL_RUN.split(text)])


def tokenize(text: str) -> list[str]:
    """Return the lower-case words of `text` in order. An unspaced script gives character bigrams."""
    text = normalize_nfkc(text).lower()
    if not _has_unspaced(text):
        # str.split is several times faster than matching each word with a pattern.
        cleaned = text if text.isascii() else _NON_ASCII_SEPARATOR.sub(" ", text)
        return cleaned.encode().translate(_SEPARATORS_TO_SPACES).decode().split()
    tokens: list[str] = []
    for index, run in enumerate(_UNSPACED_RUN.split(text)):
        if index % 2:
            tokens += map(add, run, run[1:], strict=False) if len(run) > 1 else run
        else:
            tokens += _WORD.findall(run)
    return tokens


def join_tokens(tokens: Iterable[str]) -> str:
    """Join `tokens` with spaces, and merge overlapping character bigrams back into their runs."""
    pieces: list[str] = []
    previous = ""
    for token in tokens:
        pieces.append(token[1:] if token[0] == previous and _UNSPACED_RUN.match(previous) else f" {token}")
        previous = token[-1]
    return "".join(pieces)[1:]


def mask_unspaced(text: str) -> str:
    """Replace each character of an unspaced script with NUL, so that it is a word boundary."""
    return _UNSPACED_RUN.sub(lambda run: "\0" * len(run[0]), text) if _has_unspaced(text) else text


def separate_unspaced(text: str) -> str:
    """Put spaces around each character of an unspaced script."""
    return _UNSPACED_RUN.sub(lambda run: f" {' '.join(run[0])} ", text) if _has_unspaced(text) else text


def _has_unspaced(text: str) -> bool:
    if text.isascii():
        return False
    non_ascii = text.encode("utf-8", "ignore").translate(None, _ASCII).decode()
    return _UNSPACED_RUN.search(non_ascii) is not None
