"""Groups a PDF page's characters into lines, and splits each line at its wide gaps and table borders."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

# In multiples of the line's height.
_MIN_COLUMN_GAP = 0.7
_MIN_COLUMN_GAP_WITHOUT_SPACE = 0.35
_MIN_WORD_GAP = 0.1
_MIN_LINE_OVERLAP = 0.4
_MIN_SUPERSCRIPT_RISE = 0.15
_MAX_SUPERSCRIPT_HEIGHT = 0.9

_RTL_LETTER = "[\u05d0-\u065f\u066e-\u06ef\ufb1d-\ufefc]"
_RTL_RUN = re.compile(rf"{_RTL_LETTER}(?:[ ،]*{_RTL_LETTER})+")


class Box(NamedTuple):
    """The y axis points up, and text runs along the x axis."""

    left: float
    bottom: float
    right: float
    top: float


class Glyph(NamedTuple):
    text: str
    box: Box
    follows_space: bool
    is_space_implied: bool
    """Whether that space is only a gap, on a page that stores its spaces as characters."""


@dataclass(slots=True)
class Span:
    """Text on one line with no wide gap in it."""

    text: str
    left: float
    right: float


@dataclass(slots=True)
class TextLine:
    spans: list[Span]
    bottom: float
    top: float

    def overlaps(self, box: Box) -> bool:
        overlap = min(self.top, box.top) - max(self.bottom, box.bottom)
        return overlap > _MIN_LINE_OVERLAP * min(self.top - self.bottom, box.top - box.bottom)

    def find_borders(self, rules: Sequence[Box]) -> list[float]:
        """Return the x positions of the vertical `rules` that cross this line. A thick rule counts once."""
        middle = (self.bottom + self.top) / 2
        positions = sorted(rule.left for rule in rules if rule.bottom < middle < rule.top)
        return [x for index, x in enumerate(positions) if index == 0 or x - positions[index - 1] > 4]


def group_lines(glyphs: Iterable[Glyph], rules: Sequence[Box]) -> list[TextLine]:
    """Group `glyphs` in their stored order, which keeps the columns of a two-column page apart."""
    lines: list[TextLine] = []
    borders: list[float] = []
    previous_box, was_raised, rtl_balance = Box(0, 0, 0, 0), False, 0
    for text, box, follows_space, is_space_implied in glyphs:
        left, bottom, right, top = box
        if not lines or not (bottom == previous_box.bottom or lines[-1].overlaps(box)):
            lines.append(TextLine([Span(text, left, right)], bottom, top))
            previous_box, was_raised, borders = box, False, lines[-1].find_borders(rules)
            continue
        line = lines[-1]
        span, height = line.spans[-1], line.top - line.bottom
        is_small = top - bottom < _MAX_SUPERSCRIPT_HEIGHT * height
        is_raised = is_small and bottom - line.bottom > _MIN_SUPERSCRIPT_RISE * height
        gap = max(left - span.right, span.left - right)
        min_gap = _MIN_COLUMN_GAP_WITHOUT_SPACE if is_space_implied else _MIN_COLUMN_GAP
        if (gap > min_gap * height and not _is_monospaced_space(previous_box, box)) or (
            gap > 0 and any(span.right <= x <= left for x in borders)
        ):
            line.spans.append(Span(text, left, right))
        else:
            if follows_space and (gap > _MIN_WORD_GAP * height or is_raised == was_raised):
                span.text += " "
            elif is_raised and not was_raised and (text.isdigit() or text in "-−"):
                span.text += "^"
            elif span.text.isdigit() and height < _MAX_SUPERSCRIPT_HEIGHT * (top - bottom):
                span.text += " "  # after a footnote's own number
            span.text += text
            span.left, span.right = min(span.left, left), max(span.right, right)
        if not is_small and text.isalnum():
            line.bottom, line.top = bottom, top
        if text >= "\u05d0" and re.match(_RTL_LETTER, text):
            rtl_balance += 1 if left > previous_box.left else -1
        previous_box, was_raised = box, is_raised
    if rtl_balance > 0:  # Hebrew or Arabic that is stored from left to right, against its reading order
        for span in (span for line in lines for span in line.spans):
            span.text = _RTL_RUN.sub(lambda run: run[0][::-1], span.text)
    return lines


def insert_field(lines: list[TextLine], name: str, value: str, box: Box) -> None:
    """Put a form field's value into the line that it is on, or else with its name below the line above it."""
    if line := min(
        (line for line in lines if line.overlaps(box)),
        key=lambda line: min(abs(box.left - span.right) for span in line.spans),
        default=None,
    ):
        line.spans.insert(sum(span.left <= box.left for span in line.spans), Span(value, box.left, box.right))
        return
    above = [index for index, line in enumerate(lines) if line.bottom >= box.bottom]
    index = min(above, key=lambda index: lines[index].bottom, default=-1) + 1
    lines.insert(index, TextLine([Span(f"{name}: {value}", box.left, box.right)], box.bottom, box.top))


def _is_monospaced_space(before: Box, after: Box) -> bool:
    widths = before.right - before.left, after.left - before.right, after.right - after.left
    return max(widths) < 1.1 * min(widths)
