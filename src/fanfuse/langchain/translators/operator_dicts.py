"""Translators for the stores that take MongoDB-style dicts: Chroma, Pinecone and MongoDB Atlas.

In all three a negation also matches a document without the field, so it is pushed down as a superset.
"""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from functools import lru_cache
from itertools import batched
from typing import Any

from fanfuse.filters import Comparison, Scalar
from fanfuse.langchain.compat import get_mongodb_index_name
from fanfuse.langchain.translators.base import (
    Connective,
    FilterTranslator,
    Superset,
    group_by_type,
    is_lower_bound,
    is_range,
    widen_date_bound,
)
from fanfuse.langchain.translators.schema import Field, SchemaTranslator

_MAX_CHROMA_OPERANDS = 100  # SQLite refuses an expression that is 1,000 levels deep
_EXCLUDED_DAY_COUNT = 5 * 365
_OBJECT_ID = re.compile("[0-9a-f]{24}")


class ChromaTranslator(FilterTranslator):
    max_values = 2_000

    def translate_comparison(self, comparison: Comparison) -> Any:
        name, value = comparison.field, comparison.value
        if name.startswith(("#", "chroma:")):  # reserved keys
            return None
        # Chroma truncates a fraction to compare it with a stored integer.
        if is_range(comparison):
            if isinstance(value, str):
                days = _list_excluded_days(comparison)
                return Superset({name: {"$nin": list(days)}}) if days else None
            if value.is_integer():
                return {name: {comparison.operator: int(value)}}
            bound = {"$gte": math.floor(value)} if is_lower_bound(comparison) else {"$lte": math.ceil(value)}
            return Superset({name: bound})
        groups = group_by_type(comparison.values)
        if comparison.is_negated:
            return Superset(
                self.join("$and", ({name: {"$nin": g}} for g in groups if type(g[0]) is not float))
            )
        elements = [value for group in groups for value in group]
        elements += [float(value) for value in elements if type(value) is int]
        native = self.join(
            "$or",
            [*({name: {"$in": group}} for group in groups), *({name: {"$contains": e}} for e in elements)],
        )
        return Superset(native) if any(type(group[0]) is float for group in groups) else native

    def combine(self, connective: Connective, operands: Sequence[Any]) -> Any:
        if len(operands) > _MAX_CHROMA_OPERANDS:
            batches = batched(operands, _MAX_CHROMA_OPERANDS, strict=False)
            operands = [self.join(connective, batch) for batch in batches]
        return super().combine(connective, operands)

    def intersect(self, first: Any, second: Any) -> Any:
        return self.join("$and", [*_split_keys(first), *_split_keys(second)])

    def prepare_search(self, search_type: str, arguments: dict[str, Any]) -> Any:
        if arguments.get("filter") is not None:
            arguments["filter"] = self.join("$and", _split_keys(arguments["filter"]))
        return self.store


class PineconeTranslator(FilterTranslator):
    def translate_comparison(self, comparison: Comparison) -> Any:
        name = comparison.field
        if is_range(comparison):
            return None if isinstance(comparison.value, str) else comparison.to_dict()
        groups = group_by_type(comparison.values)
        booleans = [value for group in groups if type(group[0]) is bool for value in group]
        groups = [group for group in groups if type(group[0]) is not bool]
        equality, membership = ("$ne", "$nin") if comparison.is_negated else ("$eq", "$in")
        operands = [
            *({name: {membership: group}} for group in groups),
            *({name: {equality: b}} for b in booleans),
        ]
        return Superset(self.join("$and", operands)) if comparison.is_negated else self.join("$or", operands)


class MongoDBTranslator(SchemaTranslator):
    """Only the fields that the search index declares as `filter` can be pushed down."""

    option = "pre_filter"
    extra_options = ("oversampling_factor", "post_filter_pipeline")

    def read_fields(self) -> Mapping[str, Field]:
        if (index_name := get_mongodb_index_name(self.store)) is None:
            return {}
        return {
            field["path"]: Field(field["path"], object)
            for index in self.store.collection.list_search_indexes(index_name)
            for field in index["latestDefinition"].get("fields", ())
            if field["type"] == "filter"
        }

    def translate_typed(self, field: Field, comparison: Comparison) -> Any:
        if is_range(comparison):
            if (bound := widen_date_bound(comparison)) is None:
                return comparison.to_dict()
            date_range = {field.path: {"$gte" if is_lower_bound(comparison) else "$lte": bound}}
            return Superset(self.join("$or", [comparison.to_dict(), date_range]))
        if comparison.is_negated:
            return Superset(
                self.join("$and", ({field.path: {"$nin": g}} for g in group_by_type(comparison.values)))
            )
        groups = group_by_type(form for value in comparison.values for form in _iter_bson_forms(value))
        return self.join("$or", ({field.path: {"$in": group}} for group in groups))


@lru_cache(maxsize=16)
def _list_excluded_days(comparison: Comparison) -> tuple[str, ...]:
    """Chroma cannot order strings, so list the ISO dates that lie just outside a date range's bound."""
    if (bound := widen_date_bound(comparison)) is None:
        return ()
    step = timedelta(days=-1 if is_lower_bound(comparison) else 1)
    days = ((bound + offset * step).date().isoformat() for offset in range(-2, _EXCLUDED_DAY_COUNT))
    return tuple(day for day in days if not comparison.matches({comparison.field: day}))


def _split_keys(native: Any) -> list[Any]:
    """Chroma takes one key in each dict."""
    return [{key: value} for key, value in native.items()] if isinstance(native, Mapping) else [native]


def _iter_bson_forms(value: Scalar) -> Iterator[Any]:
    """Yield the stored values that appear in a document's metadata as `value`."""
    yield value
    if isinstance(value, str) and _OBJECT_ID.fullmatch(value):
        from bson import ObjectId

        yield ObjectId(value)
    elif isinstance(value, str) and "T" in value:
        with suppress(ValueError):
            yield datetime.fromisoformat(value)
