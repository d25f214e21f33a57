"""Truncates a text to a token budget, keeping the part that is most relevant to the question."""

import math
import unicodedata
from collections.abc import Callable

from fanfuse.text.tokenization import tokenize

MAX_CHARS_PER_TOKEN = 8
"""Text with more characters than this for each available token does not fit, and is never tokenised."""
ELLIPSIS = "…"
_MAX_QUESTION_TERMS = 32
_MAX_WORD_CHARS = 20
_MIN_BLOCK_CHARS = 100


def truncate_text(text: str, max_tokens: int, count: Callable[[str], int], question: str = "") -> str | None:
    """Return an excerpt of at most `max_tokens`, around the terms of `question`, or None if none fits."""
    length = _find_max_length(text, 0, max_tokens, count)
    if not length:
        return None
    start = _find_best_start(text, length, question)
    if start and (later_length := _find_max_length(text, start, max_tokens, count)):
        return _slice_text(text, start, later_length)
    return _slice_text(text, 0, length)


def _slice_text(text: str, start: int, length: int) -> str:
    end = _find_boundary(text, start + length) if length > _MAX_WORD_CHARS else start + length
    return f"{ELLIPSIS if start else ''}{text[start:end]}{ELLIPSIS if end < len(text) else ''}"


def _find_max_length(text: str, start: int, max_tokens: int, count: Callable[[str], int]) -> int:
    """Bisect to within 3%, as each step costs a pass of the tokenizer."""
    low, high = 0, min(len(text) - start, max_tokens * MAX_CHARS_PER_TOKEN) + 1
    length = high - 1
    while high - low > 1 + low // 32:
        if count(_slice_text(text, start, length)) <= max_tokens:
            low = length
        else:
            high = length
        length = (low + high) // 2
    return low


def _find_best_start(text: str, length: int, question: str) -> int:
    """Return the start of the window of `length` characters with the highest IDF of question terms."""
    terms = list(dict.fromkeys(tokenize(question)))[:_MAX_QUESTION_TERMS]
    step = max(length // 4, _MIN_BLOCK_CHARS)
    scores = [0.0] * math.ceil(len(text) / step)
    blocks = [text[start : start + 2 * step].lower() for start in range(0, len(text), step)] if terms else []
    for term in terms:
        matches = [index for index, block in enumerate(blocks) if term in block]
        for index in matches:
            scores[index] += math.log(len(blocks) / len(matches))
    best = step * scores.index(max(scores))
    return 0 if best + 2 * step <= length else _find_boundary(text, min(best, len(text) - length))


def _find_boundary(text: str, offset: int) -> int:
    """Return the nearest word boundary before `offset`, or else the nearest grapheme boundary."""
    if offset >= len(text):
        return len(text)
    candidates = range(offset, max(offset - _MAX_WORD_CHARS, 0), -1)
    for index in candidates:
        if text[index].isspace():
            return index
    for index in candidates:
        if unicodedata.category(text[index])[0] != "M" and "\u200d" not in text[index - 1 : index + 1]:
            return index
    return offset
