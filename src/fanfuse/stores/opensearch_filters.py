"""Translates a `Filter` to the OpenSearch query DSL. Values are only ever operands of `terms` and `range`."""

import math
from datetime import date, timedelta
from typing import Any, NamedTuple

from fanfuse.filters import And, Comparison, Filter, Or
from fanfuse.metadata import parse_date
from fanfuse.stores.opensearch_mapping import FLOAT_TYPES, INTEGER_TYPES, KEYWORD_TYPES, IndexFields

_MAX_TERMS = 65_536  # the default of index.max_terms_count
_MAX_UTC_OFFSET = timedelta(days=1)


class Translation(NamedTuple):
    query: dict[str, Any]
    """Selects every document that the filter matches."""
    is_exact: bool
    """False if `query` may select other documents too."""


_MATCH_ALL = Translation({"match_all": {}}, is_exact=False)


def translate_filter(where: Filter, fields: IndexFields, prefix: str) -> Translation:
    """`prefix` is the path of the metadata object, with its dot, or ""."""
    if isinstance(where, And | Or):
        queries, flags = zip(
            *(translate_filter(part, fields, prefix) for part in where.operands), strict=True
        )
        return Translation({"bool": {"filter" if isinstance(where, And) else "should": queries}}, all(flags))
    assert isinstance(where, Comparison)
    name, types = prefix + where.field, set(map(type, where.values))
    if not types:
        return _MATCH_ALL if where.is_negated else Translation({"match_none": {}}, is_exact=True)
    if len(where.values) > _MAX_TERMS:
        return _MATCH_ALL
    if types == {bool}:
        return _translate_terms(where, name, fields.find_field(name, {"boolean"}), fields)
    if types == {str}:
        return _translate_strings(where, name, fields)
    return _translate_numbers(where, name, fields) if types <= {int, float} else _MATCH_ALL


def _translate_terms(where: Comparison, name: str, field: str | None, fields: IndexFields) -> Translation:
    if field is None:
        return _MATCH_ALL
    terms = {"terms": {field: where.values}}
    if not where.is_negated:
        return Translation(terms, is_exact=True)
    if fields.has_length_limit(name):  # `exists` would miss the long values
        return Translation({"bool": {"must_not": terms}}, is_exact=False)
    return Translation({"bool": {"filter": {"exists": {"field": name}}, "must_not": terms}}, is_exact=True)


def _translate_strings(where: Comparison, name: str, fields: IndexFields) -> Translation:
    is_range = where.operator not in ("$eq", "$ne", "$in", "$nin")
    # ignore_above counts UTF-16 code units.
    length = 0 if is_range else max(len(str(v).encode("utf-16-le", "replace")) // 2 for v in where.values)
    field = fields.find_field(name, KEYWORD_TYPES, length)
    if field is None:
        return _translate_dates(where, fields.find_field(name, {"date", "date_nanos"}))
    if not is_range:
        return _translate_terms(where, name, field, fields)
    if fields.has_length_limit(name):
        return _MATCH_ALL
    query: dict[str, Any] = {"range": {field: {where.operator[1:]: where.value}}}
    if fields.has_length_limit(field):
        too_long = {"filter": {"exists": {"field": name}}, "must_not": {"exists": {"field": field}}}
        query = {"bool": {"should": [query, {"bool": too_long}]}}
    return Translation(query, is_exact=True)


def _translate_dates(where: Comparison, field: str | None) -> Translation:
    """A date field holds UTC instants while the filter compares strings, so the bounds are widened."""
    days = [day for day in map(parse_date, where.values) if day and date.min < day < date.max]
    if field is None or where.is_negated or len(days) < len(where.values):
        return _MATCH_ALL
    bounds = _select_bounds(where, str(min(days) - _MAX_UTC_OFFSET), str(max(days) + _MAX_UTC_OFFSET))
    return Translation({"range": {field: bounds | {"format": "strict_date_optional_time"}}}, is_exact=False)


def _translate_numbers(where: Comparison, name: str, fields: IndexFields) -> Translation:
    """An integer field truncates 7.5 and a float field rounds, so every bound is inclusive."""
    if where.is_negated:
        return _MATCH_ALL
    values: Any = where.values
    float_field = fields.find_field(name, FLOAT_TYPES)
    are_integers = all(type(value) is int for value in values)
    if where.operator in ("$eq", "$in") and (float_field or are_integers):
        field = float_field or fields.find_field(name, INTEGER_TYPES | KEYWORD_TYPES)
        return _translate_terms(where, name, field, fields)
    if (field := float_field or fields.find_field(name, INTEGER_TYPES)) is None:
        return _MATCH_ALL
    low, high = min(values), max(values)
    bounds = _select_bounds(where, *((low, high) if float_field else (math.floor(low), math.ceil(high))))
    is_exact = where.operator in ("$gte", "$lte") and bool(float_field or are_integers)
    return Translation({"range": {field: bounds}}, is_exact)


def _select_bounds(where: Comparison, low: object, high: object) -> dict[str, object]:
    if where.operator in ("$eq", "$in"):
        return {"gte": low, "lte": high}
    return {"gte": low} if where.operator in ("$gt", "$gte") else {"lte": high}
