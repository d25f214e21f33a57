"""Parses the dates that documents and table cells state."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, datetime
from functools import lru_cache

from fanfuse.metadata import parse_date

_TIME = re.compile(r"[T ,]+\d\d?:\d\d.*")
_YEAR_FIRST = re.compile(r"(\d{4})[-/.年](\d\d?)[-/.月](\d\d?)日?")
_YEAR_LAST = re.compile(r"(\d\d?)([-/.])(\d\d?)\2(\d{4}|\d\d)")
_NAMED_MONTH_FORMATS = ("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y")
_NAMED_MONTH_PUNCTUATION = re.compile(r"(?<=\d)(?:st|nd|rd|th)\b|[-,.]")
_MAX_DATE_CHARS = 40


def format_iso_date(value: object, is_day_first: bool | None = None) -> str | None:
    """Return `value` as YYYY-MM-DD. None means that it is no date, or that day and month are ambiguous."""
    if isinstance(value, str):
        return _parse_text(value.strip(), is_day_first) if len(value) <= _MAX_DATE_CHARS else None
    return parsed.isoformat() if (parsed := parse_date(value)) else None


def is_date(text: str) -> bool:
    return bool(format_iso_date(text, True) or format_iso_date(text, False))


def infer_day_first(cells: Iterable[str]) -> bool | None:
    """Whether the dates among `cells` start with the day. None if they do not show it, or disagree."""
    matches = filter(None, map(_YEAR_LAST.match, cells))
    orders = {int(match[1]) > 12 for match in matches if max(int(match[1]), int(match[3])) > 12}
    return orders.pop() if len(orders) == 1 else None


@lru_cache(maxsize=4096)
def _parse_text(text: str, is_day_first: bool | None) -> str | None:
    text = _TIME.sub("", text)
    with suppress(ValueError):
        if match := _YEAR_FIRST.fullmatch(text):
            return date(*map(int, match.groups())).isoformat()
        if match := _YEAR_LAST.fullmatch(text):
            first, second = int(match[1]), int(match[3])
            if first > 12 or second > 12 or first == second or match[2] == ".":
                is_day_first = second <= 12
            if is_day_first is None:
                return None
            year = datetime.strptime(match[4], "%Y" if len(match[4]) == 4 else "%y").year
            return (date(year, second, first) if is_day_first else date(year, first, second)).isoformat()
    words = _NAMED_MONTH_PUNCTUATION.sub(" ", text).split()
    for pattern in _NAMED_MONTH_FORMATS if len(words) == 3 else ():
        with suppress(ValueError):
            return datetime.strptime(" ".join(words), pattern).date().isoformat()
    return None
