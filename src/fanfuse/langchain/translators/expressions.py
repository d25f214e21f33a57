"""Translators for the stores that take an expression as text: LanceDB, Milvus and Azure AI Search.

Field names come from the store's schema or are quoted, and every value is written as an escaped literal.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from types import NoneType
from typing import Any

from fanfuse.errors import ConfigError
from fanfuse.filters import Comparison
from fanfuse.langchain.compat import get_milvus_text_field
from fanfuse.langchain.translators.base import RANGE_SYMBOLS, Connective, Superset, group_by_type, is_range
from fanfuse.langchain.translators.schema import Field, SchemaTranslator

_MAX_AZURE_EQUALITIES = 16
_MAX_MILVUS_EQUALITIES = 256  # Milvus Lite fails on `in` if a row holds an array
_ARROW_TYPES = {"string": str, "large_string": str, "int64": int, "double": float, "bool": bool}
_MILVUS_TYPES = {"VARCHAR": str, "INT64": int, "INT32": int, "DOUBLE": float, "BOOL": bool, "JSON": object}
_MILVUS_KEYWORDS = {
    "and",
    "or",
    "not",
    "in",
    "like",
    "exists",
    "is",
    "null",
    "true",
    "false",
    "iso",
    "interval",
}
_AZURE_TYPES = {
    "Edm.String": str,
    "Edm.Int32": int,
    "Edm.Int64": int,
    "Edm.Double": float,
    "Edm.Boolean": bool,
    "Edm.DateTimeOffset": datetime,
}
_AZURE_OPERATORS = {"$gt": "gt", "$gte": "ge", "$lt": "lt", "$lte": "le"}
_AZURE_DELIMITERS = "|,;~^"


class _ExpressionTranslator(SchemaTranslator):
    has_checkable_filters = False

    def combine(self, connective: Connective, operands: Sequence[Any]) -> str:
        return f" {connective[1:]} ".join(f"({operand})" for operand in operands)

    def intersect(self, first: Any, second: Any) -> Any:
        if not (isinstance(first, str) and isinstance(second, str)):
            raise ConfigError(f"The store takes a str as its {self.option}. Pass a dict as where=.")
        return super().intersect(first, second)


class LanceDBTranslator(_ExpressionTranslator):
    extra_options = ("prefilter", "metrics", "query_type", "name")

    def read_fields(self) -> Mapping[str, Field]:
        table = self.store.get_table()
        if table is None or "metadata" not in table.schema.names:
            return {}
        return dict(_iter_arrow_fields(table.schema.field("metadata").type, []))

    def translate_typed(self, field: Field, comparison: Comparison) -> Any:
        literals = ", ".join(map(_format_sql_literal, comparison.values))
        if is_range(comparison):
            return f"{field.path} {RANGE_SYMBOLS[comparison.operator]} {literals}"
        if field.is_list:
            contains = f"array_has_any({field.path}, [{literals}])"
            return Superset(f"NOT {contains}") if comparison.is_negated else contains
        negation = f"IS NOT NULL AND {field.path} NOT " if comparison.is_negated else ""
        return f"{field.path} {negation}IN ({literals})"

    def intersect(self, first: Any, second: Any) -> Any:
        return super().intersect(
            *(_format_lance_dict(f) if isinstance(f, dict) else f for f in (first, second))
        )

    def can_prefilter(self, search_type: str, arguments: Mapping[str, Any]) -> bool:
        """MMR drops `prefilter`, and `name` selects a table with a schema of its own."""
        return search_type != "mmr" and arguments.get("prefilter", True) and not arguments.get("name")

    def prepare_search(self, search_type: str, arguments: dict[str, Any]) -> Any:
        if arguments.get("filter"):
            arguments.setdefault("prefilter", True)
        return self.store


class MilvusTranslator(_ExpressionTranslator):
    option = "expr"
    extra_options = ("partition_names", "ranker_type", "ranker_params", "reranker", "fetch_k")
    _has_dynamic_fields = False

    def read_fields(self) -> Mapping[str, Field]:
        text_field = get_milvus_text_field(self.store)
        if text_field is None or not self.store.client.has_collection(self.store.collection_name):
            return {}
        schema = self.store.client.describe_collection(self.store.collection_name)
        self._has_dynamic_fields = schema["enable_dynamic_field"]
        return {
            field["name"]: Field(field["name"], _MILVUS_TYPES.get(field["type"].name, NoneType))
            for field in schema["fields"]
            if field["name"] != text_field
        }

    def get_field(self, name: str) -> Field | None:
        if not (name.isascii() and name.isidentifier()) or name.lower() in _MILVUS_KEYWORDS:
            return None
        return super().get_field(name) or (Field(name, object) if self._has_dynamic_fields else None)

    def translate_typed(self, field: Field, comparison: Comparison) -> Any:
        path, is_json = field.path, field.value_type is object
        if is_range(comparison):
            return f"{path} {RANGE_SYMBOLS[comparison.operator]} {_format_json(comparison.value)}"
        if not is_json:
            membership = f"{path} in {_format_json(comparison.values)}"
            return Superset(f"not ({membership})") if comparison.is_negated else membership
        if comparison.is_negated:  # a comparison with a value of another type is null, as is its negation
            return None
        groups = group_by_type(comparison.values)
        if len(comparison.values) <= _MAX_MILVUS_EQUALITIES:
            operands = [f"{path} == {_format_json(value)}" for value in comparison.values]
        else:
            operands = [f"{path} in {_format_json(group)}" for group in groups]
        native = self.join(
            "$or", [*operands, *(f"json_contains_any({path}, {_format_json(g)})" for g in groups)]
        )
        return (
            Superset(native) if any(value in (0, 1) for value in comparison.values) else native
        )  # 1 == true

    def prepare_search(self, search_type: str, arguments: dict[str, Any]) -> Any:
        if search_type != "mmr" and len(getattr(self.store, "vector_fields", ())) > 1:
            arguments["fetch_k"] = max(arguments.get("fetch_k") or 0, arguments["k"])  # for each vector field
        return self.store


class AzureSearchTranslator(_ExpressionTranslator):
    """Only the filterable fields in the store's `fields` argument can be pushed down."""

    option = "filters"

    def read_fields(self) -> Mapping[str, Field]:
        fields = {}
        for field in self.store.fields:
            type_name = getattr(field.type, "value", field.type)
            element_type = type_name.removeprefix("Collection(").removesuffix(")")
            if field.filterable and element_type in _AZURE_TYPES:
                fields[field.name] = Field(field.name, _AZURE_TYPES[element_type], element_type != type_name)
        return fields

    def translate_typed(self, field: Field, comparison: Comparison) -> Any:
        path, values = field.path, comparison.values
        subject = "item" if field.is_list else path
        unused = (mark for mark in _AZURE_DELIMITERS if not any(mark in str(value) for value in values))
        if is_range(comparison):
            test = (
                f"{subject} {_AZURE_OPERATORS[comparison.operator]} {_format_sql_literal(comparison.value)}"
            )
        elif len(values) <= _MAX_AZURE_EQUALITIES:
            test = " or ".join(f"{subject} eq {_format_sql_literal(value)}" for value in values)
        elif field.value_type is str and all(values) and (delimiter := next(unused, None)):
            joined = _format_sql_literal(delimiter.join(map(str, values)))
            test = f"search.in({subject}, {joined}, '{delimiter}')"
        else:
            return None
        if field.is_list:
            test = f"{path}/any(item: {test})"
        is_present = f"{path}/any()" if field.is_list else f"{path} ne null"
        return f"{is_present} and not ({test})" if comparison.is_negated else test


def _format_sql_literal(value: Any) -> str:
    """Format `value` for SQL or OData, in which a doubled quote is the only escape."""
    if isinstance(value, str):
        return "'" + value.replace("'", "''") + "'"
    return f"{value:%Y-%m-%dT%H:%M:%SZ}" if isinstance(value, datetime) else json.dumps(value)


def _format_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _format_lance_dict(native: Mapping[str, Any]) -> str:
    return " AND ".join(f"{key} = {_format_sql_literal(str(value))}" for key, value in native.items())


def _iter_arrow_fields(struct: Any, parents: list[str]) -> Iterator[tuple[str, Field]]:
    for field in getattr(struct, "fields", ()):
        if "`" in field.name or "." in field.name:
            continue
        names = [*parents, field.name]
        element_type = getattr(field.type, "value_type", field.type)
        if value_type := _ARROW_TYPES.get(str(element_type)):
            path = ".".join(["metadata", *(f"`{name}`" for name in names)])
            yield ".".join(names), Field(path, value_type, hasattr(field.type, "value_field"))
        yield from _iter_arrow_fields(field.type, names)
