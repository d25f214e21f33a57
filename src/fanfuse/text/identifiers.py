"""Normalises and matches identifiers: L12-B7, l12b7 and L12 B7, but not L12-B70 or L1-2B7."""

import re
import string
from collections.abc import Iterator
from itertools import accumulate, pairwise

from fanfuse.text.stop_words import STOP_WORDS
from fanfuse.text.tokenization import mask_unspaced, normalize_nfkc

_MAX_SEGMENTS = 4
_CONTEXT_CHARS = 4
_LETTER = r"[^\W_]"
_SEPARATOR = re.compile(r"[\W_]+")
_DASH = re.compile("[\u2010-\u2013\u2212]")
_INVISIBLE = re.compile("[\u00ad\u200b-\u200d\u2060\ufeff]")
_NOT_ALPHANUMERIC = bytes(set(range(128)) - set((string.ascii_letters + string.digits).encode()))
_LOWER = bytes(range(256)).lower()
_SEGMENT = re.compile(rf"{_LETTER}+(?:[-_./]{_LETTER}+)*")
_SPELLING = re.compile(rf"{_LETTER}++(?:(?: - |[-_./ #]){_LETTER}++)*+")
_DIGIT = re.compile(r"\d")
_DECIMAL = re.compile(r"\d+\.\d+")
# A slash between two codes separates them, as in X200/Y300. Before a short suffix it joins, as in X200/W.
_CONTINUES_LEFT = re.compile(rf"(?:{_LETTER}|{_LETTER}[-_]|\d[.,]|\b{_LETTER}{{1,2}}/|[$€£¥])\Z")
_CONTINUES_RIGHT = re.compile(rf"[-_]?{_LETTER}|[.,]\d|[./]{_LETTER}{{1,2}}\b|[%+]")
_SHAPE = str.maketrans(dict.fromkeys(string.ascii_letters, "a") | dict.fromkeys(string.digits, "0"))
_SAME_SHAPE_PAIR = re.compile(r"(?=.*a)(?=.*0)([a0-]{4,})[/,]\1")


def normalize_text(text: str) -> str:
    """Apply NFKC, convert dashes to hyphens and remove invisible characters."""
    if text.isascii():
        return text
    return _INVISIBLE.sub("", _DASH.sub("-", normalize_nfkc(text)))


def get_identifier_key(code: str) -> str:
    """Return the lower-case letters and digits of a normalised identifier."""
    if code.isascii():
        return code.encode().translate(_LOWER, _NOT_ALPHANUMERIC).decode()
    return _SEPARATOR.sub("", code.lower())


def get_ascii_key(text: str) -> bytes:
    """A faster `get_identifier_key` for long text, used to rule out an ASCII identifier."""
    return normalize_nfkc(text).encode("ascii", "ignore").translate(_LOWER, _NOT_ALPHANUMERIC)


def find_candidate_keys(question: str) -> Iterator[str]:
    """Yield the key of each token with a digit, alone and joined with the following tokens."""
    pieces = _SEGMENT.findall(mask_unspaced(question)) if _DIGIT.search(question) else []
    for start, piece in enumerate(pieces):
        if "/" in piece:
            yield from (get_identifier_key(side) for side in piece.split("/") if _DIGIT.search(side))
        joined = ""
        for following in pieces[start : start + _MAX_SEGMENTS]:
            if following in STOP_WORDS or (following.isalpha() and len(following) > 4):
                break
            joined += following
            if _DIGIT.search(joined):
                yield get_identifier_key(joined)


def find_occurrences(key: str, text: str) -> Iterator[re.Match[str]]:
    """Yield each match of `key` in normalised `text` that is not part of a longer identifier."""
    # Each key has a pattern of its own, so it is one that compiles quickly, and `_SPELLING` does the rest.
    pattern = re.compile(r"[\W_]{0,3}".join(map(re.escape, key)), re.IGNORECASE)
    end = 0
    while match := pattern.search(text, end):
        start, end = match.span()
        if not _SPELLING.fullmatch(match[0]):
            end = start + 1
            continue
        size = len(match[0]) + 1
        continues_left = _CONTINUES_LEFT.search(mask_unspaced(text[max(start - _CONTEXT_CHARS, 0) : start]))
        if continues_left and not _is_adjacent_pair(text[max(start - size, 0) : end]):
            continue
        if not _CONTINUES_RIGHT.match(mask_unspaced(text[end : end + _CONTEXT_CHARS])) or _is_adjacent_pair(
            text[start : end + size]
        ):
            yield match


def _is_adjacent_pair(text: str) -> bool:
    """Whether this is two codes of one shape with no space between them, as in L12-B7/L12-B8."""
    return _SAME_SHAPE_PAIR.fullmatch(text.translate(_SHAPE)) is not None


def is_same_identifier(typed: str, recorded: str) -> bool:
    """Whether the separators in two spellings of one key leave them the same code."""
    if typed.lower() == recorded.lower():
        return True
    if " " in typed and not STOP_WORDS.isdisjoint(typed.split()):  # "is the X200 a lamp" has no X200A
        return False
    if any(spelling.count(".") == 1 and _DECIMAL.search(spelling) for spelling in (typed, recorded)):
        return _DECIMAL.findall(typed) == _DECIMAL.findall(recorded)
    typed_separators, recorded_separators = _find_digit_separators(typed), _find_digit_separators(recorded)
    if typed_separators == recorded_separators:
        return True
    if _SEPARATOR.search(typed) and _SEPARATOR.search(recorded):
        return False
    # "X200 2" and "10-20" are two numbers each. Only a long identifier rarely matches by chance.
    key = get_identifier_key(typed)
    return len(key) >= 8 or not (key.isdigit() or (typed_separators and " " in typed))


def _find_digit_separators(code: str) -> list[int]:
    pieces = [piece for piece in _SEPARATOR.split(code) if piece]
    boundaries = zip(accumulate(map(len, pieces)), pairwise(pieces), strict=False)
    return [offset for offset, (left, right) in boundaries if left[-1].isdigit() and right[0].isdigit()]
