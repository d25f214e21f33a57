"""Splits text into sentences, as offsets, in scripts with and without spaces."""

import re
from collections.abc import Iterator

type Span = tuple[int, int]

_CLOSERS = r"[\"'”’»)）」』*_]*+"
_CITATIONS = r"(?: ?[\[［【〔][^\[\]［］【】〔〕\n]{0,20}[\d?]\*{0,2}[\]］】〕](?!\())*+"
_BOUNDARY = re.compile(
    rf"(?P<stop>[.!?।؟])[.!?]*+{_CLOSERS}{_CITATIONS}(?=\s+(?P<next>\S))|[。！？]++{_CLOSERS}{_CITATIONS}|\n"
)
_ABBREVIATION = re.compile(
    r"(?:(?<![\w'’°-])(?<!\d )[^\W\d]|\b(?:Mrs?|Ms|Dr|Prof|St|Nr|Fig|vs|ca|approx|bzw|Jr|al))\Z"
)
_LIST_NUMBER = re.compile(r"\s*(?:#+ )?\**\d{1,3}")
_FENCE = re.compile(r"(?:```|~~~)\S*")
_BULLET = re.compile(r"\s*(?:(?:[-*+•]|#{1,6}|>|\d{1,3}[.)])\s+)*")


def split_sentences(text: str, *, joins_wrapped_lines: bool = False) -> Iterator[Span]:
    """Yield each sentence without its bullet. Citations after the full stop belong to the sentence.

    With `joins_wrapped_lines`, a line that starts in lower case continues the previous one.
    """
    start = 0
    for boundary in _BOUNDARY.finditer(text):
        stop, end = boundary.span()
        if boundary["stop"] and stop + 1 == end and text[end] != "\n":
            is_abbreviation = _ABBREVIATION.search(text, max(stop - 8, start), stop)
            if boundary["next"].islower() or is_abbreviation or _LIST_NUMBER.fullmatch(text, start, stop):
                continue
        elif boundary[0] == "\n" and joins_wrapped_lines and text[end : end + 1].islower():
            continue
        yield from _trim_span(text, start, end)
        start = end
    yield from _trim_span(text, start, len(text))


def _trim_span(text: str, start: int, end: int) -> Iterator[Span]:
    bullet = _BULLET.match(text, start, end)
    start = bullet.end() if bullet else start
    sentence = text[start:end].rstrip()
    if any(map(str.isalnum, sentence)) and not _FENCE.fullmatch(sentence):
        yield start, start + len(sentence)
