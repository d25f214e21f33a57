"""Translators for the two pgvector stores of langchain-postgres. Both bind values as SQL parameters."""

import json
import re
from typing import Any

from fanfuse.filters import Comparison, Scalar
from fanfuse.langchain.compat import get_pgvectorstore_table
from fanfuse.langchain.translators.base import (
    FilterTranslator,
    Superset,
    group_by_type,
    is_lower_bound,
    is_range,
    widen_date_bound,
)

_IDENTIFIER = re.compile(r"[A-Za-z_]\w*", re.ASCII)  # the stores write field names into SQL
_JSON_LOOKALIKE = re.compile(r"true|false|-?\d[\d.eE+-]*|[\[{].*", re.DOTALL)
_PLAIN_TEXT = re.compile(r"[\w .:/@-]*", re.ASCII)  # text that is the same inside a JSON string
_ANY_JSON_ARRAY = "[%"
_MAX_PER_VALUE_CONDITIONS = 16


class PGVectorTranslator(FilterTranslator):
    """`$eq` and ranges compare JSON values and the elements of arrays. `$in` and `$nin` compare text."""

    def translate_comparison(self, comparison: Comparison) -> Any:
        name, values = comparison.field, comparison.values
        if not _IDENTIFIER.fullmatch(name):
            return None
        if is_range(comparison):
            return comparison.to_dict()
        if comparison.is_negated:
            return _translate_negation(comparison)
        equalities = self.join("$or", ({name: {"$eq": value}} for value in values))
        if len(values) <= _MAX_PER_VALUE_CONDITIONS or not all(isinstance(value, str) for value in values):
            return equalities
        # One comparison of text rejects most rows, which then need no comparison for each value.
        candidates = {"$or": [{name: {"$in": list(values)}}, {name: {"$like": _ANY_JSON_ARRAY}}]}
        return {"$and": [candidates, equalities]}


class PGVectorStoreTranslator(FilterTranslator):
    """A field is a column of its own, or a key of the JSON column, which is compared as text."""

    def translate_comparison(self, comparison: Comparison) -> Any:
        name, table = comparison.field, get_pgvectorstore_table(self.store)
        if table is None or not _IDENTIFIER.fullmatch(name):
            return None
        if name in table.metadata_columns:
            # The store does not quote the name, and `user` is an SQL function.
            return self._translate_for_column(comparison) if name.islower() and name != "user" else None
        other_columns = (table.id_column, table.content_column, table.embedding_column)
        if table.metadata_json_column is None or name in other_columns:
            return None
        return self._translate_for_json(comparison)

    def _translate_for_column(self, comparison: Comparison) -> Any:
        name, values = comparison.field, comparison.values
        if len(group_by_type(values)) > 1 or (is_range(comparison) and isinstance(comparison.value, str)):
            return None
        if isinstance(comparison.value, tuple) and isinstance(values[0], bool):
            operator, connective = ("$ne", "$and") if comparison.is_negated else ("$eq", "$or")
            return {connective: [{name: {operator: value}} for value in values]}
        return comparison.to_dict()

    def _translate_for_json(self, comparison: Comparison) -> Any:
        name, values = comparison.field, comparison.values
        any_array = {name: {"$like": _ANY_JSON_ARRAY}}
        if comparison.is_negated:
            return _translate_negation(comparison)
        if is_range(comparison):
            if not isinstance(comparison.value, str):
                return {name: {comparison.operator: float(comparison.value)}}
            if (bound := widen_date_bound(comparison)) is None:  # the collation decides the order of text
                return None
            operator = "$gte" if is_lower_bound(comparison) else "$lte"
            return Superset({"$or": [{name: {operator: bound.date().isoformat()}}, any_array]})
        scalars = {name: {"$in": [text for value in values for text in _list_json_texts(value)]}}
        if len(values) <= _MAX_PER_VALUE_CONDITIONS and all(map(_is_plain_text, values)):
            patterns = ('[%"{}"%'.format(str(value).replace("_", r"\_")) for value in values)
            return {"$or": [scalars, *({name: {"$like": pattern}} for pattern in patterns)]}
        return Superset({"$or": [scalars, any_array]})


def _translate_negation(comparison: Comparison) -> Superset:
    """Compare as text, so exclude only the strings that no other JSON value is written as."""
    texts = [v for v in comparison.values if isinstance(v, str) and not _JSON_LOOKALIKE.fullmatch(v)]
    return Superset({comparison.field: {"$nin": texts}} if texts else None)


def _is_plain_text(value: Scalar) -> bool:
    return (
        isinstance(value, str) and bool(_PLAIN_TEXT.fullmatch(value)) and not _JSON_LOOKALIKE.fullmatch(value)
    )


def _list_json_texts(value: Scalar) -> list[str]:
    if isinstance(value, str):
        return [value]
    if isinstance(value, bool) or not value.is_integer():
        return [json.dumps(value)]
    return [json.dumps(int(value)), json.dumps(float(value))]
