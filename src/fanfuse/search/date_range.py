"""Turns a range of dates into a filter, in the field and representation that a store's passages use."""

from collections.abc import Iterable
from datetime import UTC, date, datetime, time, timedelta
from typing import Any

from fanfuse.filters import Filter, intersect_filters, read_field_values
from fanfuse.metadata import DATE_FIELDS, parse_date
from fanfuse.types import Passage

_MIN_MILLISECOND_TIMESTAMP = 10**10


def build_date_filter(
    after: date | None, before: date | None, passages: Iterable[Passage], date_field: str | None
) -> Filter | None:
    """Both bounds are inclusive. Return None if no passage has a date that can be compared."""
    if after and before and after > before:
        after, before = before, after
    bounds = {"$gte": after, "$lt": before + timedelta(days=1) if before and before.year < 9999 else None}
    conditions: dict[tuple[str, type, int], dict[str, Any]] = {}
    for passage in passages:
        if (found := find_date_value(passage, date_field)) is None:
            continue
        field, value = found
        scale = 1000 if not isinstance(value, str) and value >= _MIN_MILLISECOND_TIMESTAMP else 1
        if (key := (field, type(value), scale)) not in conditions:
            condition = {
                operator: f"{day:%Y-%m-%d}" if isinstance(value, str) else scale * _to_timestamp(day)
                for operator, day in bounds.items()
                if day
            }
            conditions[key] = {field: condition} if condition else {}
    operands = list(filter(None, conditions.values()))
    return intersect_filters({"$or": operands}) if operands else None


def find_date_value(passage: Passage, date_field: str | None) -> tuple[str, str | float] | None:
    """Return the passage's first date field that holds an extended ISO 8601 string, a date or a timestamp."""
    for field in [date_field] if date_field else DATE_FIELDS:
        if date_field or field in passage.metadata:
            for value in read_field_values(passage.metadata, field)[:1]:
                if parse_date(value) and (not isinstance(value, str) or value[4] == "-"):
                    return field, value
    return None


def _to_timestamp(day: date) -> int:
    return int(datetime.combine(day, time(), UTC).timestamp())
