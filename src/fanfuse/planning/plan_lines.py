"""The plan's line format: `query | in: name | after: date | before: date`."""

import re
from calendar import monthrange
from collections.abc import Mapping
from datetime import date

from fanfuse.limits import MAX_QUERY_CHARS
from fanfuse.planning.plan import PlannedQuery
from fanfuse.text.sanitization import strip_control_characters

NO_SEARCH = "NONE"
FIELD_NAMES = {"in": "scope", "scope": "scope", "after": "after", "before": "before"}

_FIELD = re.compile(r"[|｜][ *]{0,4}(in|scope|after|before)[ *]{0,4}[:：]", re.IGNORECASE)
_VALUE_PADDING = ' |*`"“”„«»「」'
_EMPTY_VALUES = ("", "none", "null", "n/a", "-")
_ISO_DATE = re.compile(r"([1-9]\d{3})(?:[-/](\d\d?)(?:[-/](\d\d?))?)?(?![\d/-])")


def parse_plan_line(line: str) -> PlannedQuery | None:
    """Parse one line without list markup. Return None if it has neither a query nor a scope."""
    return build_planned_query(*split_fields(line))


def format_plan_line(query: PlannedQuery) -> str:
    fields = (("in", query.scope), ("after", query.after), ("before", query.before))
    return " | ".join([query.text, *(f"{name}: {value}" for name, value in fields if value)])


def split_fields(line: str) -> tuple[str, dict[str, str]]:
    """Split `line` into its query and its fields. A `|` that starts no field is part of the text."""
    text, *rest = _FIELD.split(line)
    return text, {FIELD_NAMES[name.lower()]: value for name, value in zip(rest[::2], rest[1::2], strict=True)}


def build_planned_query(text: str, fields: Mapping[str, str]) -> PlannedQuery | None:
    """An unreadable date or an empty range is dropped, which can only widen the search."""
    values = {name: _normalize_spacing(value).strip(_VALUE_PADDING) for name, value in fields.items()}
    scope = None if values.get("scope", "").lower() in _EMPTY_VALUES else values["scope"]
    text = _normalize_spacing(text) or scope or ""
    if len(text) > MAX_QUERY_CHARS or not any(map(str.isalnum, text)):
        return None
    after = _parse_bound(values.get("after", ""), is_upper=False)
    before = _parse_bound(values.get("before", ""), is_upper=True)
    if after and before and after > before:
        after = before = None
    return PlannedQuery(text, scope, after, before)


def _normalize_spacing(text: str) -> str:
    return " ".join(strip_control_characters(text).split())


def _parse_bound(text: str, *, is_upper: bool) -> date | None:
    """A year or a month stands for its first day or, as an upper bound, its last."""
    if not (match := _ISO_DATE.match(text)):
        return None
    year, month = int(match[1]), int(match[2] or (12 if is_upper else 1))
    day = int(match[3] or (31 if is_upper else 1))
    if not (1 <= month <= 12 and 1 <= day <= 31):
        return None
    return date(year, month, min(day, monthrange(year, month)[1]))
