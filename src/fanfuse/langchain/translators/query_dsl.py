"""Translators for the stores that take query DSL: Elasticsearch and OpenSearch."""

import inspect
from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import datetime
from functools import partial
from typing import Any

from fanfuse.errors import ConfigError
from fanfuse.filters import Comparison
from fanfuse.langchain.compat import get_elasticsearch_index_name
from fanfuse.langchain.translators.base import Connective, Superset, is_lower_bound, is_range
from fanfuse.langchain.translators.schema import Field, SchemaTranslator

_DEFAULT_NUM_CANDIDATES = 50
_VALUE_TYPES = {
    "keyword": str,
    "boolean": bool,
    "date": datetime,
    **dict.fromkeys(("long", "integer"), int),
    **dict.fromkeys(("double", "float"), float),
}
_OTHER_OPENSEARCH_FILTERS = (
    "boolean_filter",
    "efficient_filter",
    "lucene_filter",
    "pre_filter",
    "post_filter",
)
_OPENSEARCH_FILTERS_BY_SEARCH = {
    "approximate_search": ("filter", "boolean_filter", "efficient_filter", "lucene_filter"),
    "hybrid_search": ("post_filter",),
}


class _QueryDSLTranslator(SchemaTranslator):
    has_checkable_filters = False

    def get_index_name(self) -> str | None:
        raise NotImplementedError

    def read_fields(self) -> Mapping[str, Field]:
        index_name = self.get_index_name()
        return _parse_mappings(self.store.client.indices.get_mapping(index=index_name)) if index_name else {}

    def translate_typed(self, field: Field, comparison: Comparison) -> Any:
        path, values = field.path, list(comparison.values)
        is_number = field.value_type in (int, float)  # indexed truncated or rounded, so bounds are inclusive
        if field.value_type is datetime:
            bounds = {comparison.operator[1:]: int(comparison.value.timestamp()), "format": "epoch_second"}
            return {"range": {path: bounds}}
        if is_range(comparison):
            operator = (
                ("$gte" if is_lower_bound(comparison) else "$lte") if is_number else comparison.operator
            )
            native = {"range": {path: {operator[1:]: comparison.value}}}
            return native if operator == comparison.operator else Superset(native)
        max_length = field.definition.get("ignore_above")
        if max_length is not None and any(len(str(value).encode()) > max_length for value in values):
            return None
        if not comparison.is_negated:
            return {"terms": {path: values}}
        exists = {"exists": {"field": f"metadata.{comparison.field}"}}
        return (
            Superset(exists)
            if is_number
            else {"bool": {"filter": exists, "must_not": {"terms": {path: values}}}}
        )

    def combine(self, connective: Connective, operands: Sequence[Any]) -> Any:
        if connective == "$and":
            return {"bool": {"filter": list(operands)}}
        return {"bool": {"should": list(operands), "minimum_should_match": 1}}


class ElasticsearchTranslator(_QueryDSLTranslator):
    def get_index_name(self) -> str | None:
        return get_elasticsearch_index_name(self.store)

    async def arefresh_schema(self) -> None:
        if not inspect.iscoroutinefunction(self.store.client.close):
            await super().arefresh_schema()
            return
        with self.handle_schema_errors():
            if index_name := self.get_index_name():
                self._fields = _parse_mappings(await self.store.client.indices.get_mapping(index=index_name))

    def intersect(self, first: Any, second: Any) -> Any:
        return [*_to_list(first), *_to_list(second)]

    def list_options(self, search_type: str) -> Collection[str]:
        return () if search_type == "mmr" else (self.option,)  # MMR accepts `filter` and drops it

    def prepare_search(self, search_type: str, arguments: dict[str, Any]) -> Any:
        if arguments.get("filter"):
            arguments["filter"] = _to_list(arguments["filter"])
        if arguments["k"] > min(arguments.get("fetch_k") or _DEFAULT_NUM_CANDIDATES, _DEFAULT_NUM_CANDIDATES):
            arguments["custom_query"] = partial(_raise_num_candidates, arguments.get("custom_query"))
        return self.store


class OpenSearchTranslator(_QueryDSLTranslator):
    extra_options = (*_OTHER_OPENSEARCH_FILTERS, "vector_field", "text_field", "metadata_field", "index_name")

    def get_index_name(self) -> str | None:
        return self.store.index_name  # type: ignore[no-any-return]

    def can_prefilter(self, search_type: str, arguments: Mapping[str, Any]) -> bool:
        """The store ignores `filter` beside these arguments, and other engines filter after the top `k`."""
        conflicts = (*_OTHER_OPENSEARCH_FILTERS, "search_type", "metadata_field", "index_name")
        return self.store.engine in ("faiss", "lucene") and not any(map(arguments.get, conflicts))

    def prepare_search(self, search_type: str, arguments: dict[str, Any]) -> Any:
        """Each kind of search reads one filter argument and ignores the others."""
        given = [name for name in (self.option, *_OTHER_OPENSEARCH_FILTERS) if arguments.get(name)]
        kind = arguments.get("search_type", "approximate_search")
        applicable = _OPENSEARCH_FILTERS_BY_SEARCH.get(kind, ("pre_filter",))
        if len(given) > 1 or not set(given) <= set(applicable):
            raise ConfigError(
                f"OpenSearchVectorSearch would ignore part of {given}: {kind} takes one of {applicable}. "
                "Pass the condition as where=."
            )
        return self.store


def _parse_mappings(response: Any) -> dict[str, Field]:
    """Behind an alias, a field must have the same mapping in every index."""
    first, *others = (
        dict(_iter_fields(response[index]["mappings"].get("properties", {}).get("metadata", {}), ""))
        for index in response
    )
    return {name: field for name, field in first.items() if all(other.get(name) == field for other in others)}


def _iter_fields(mapping: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Field]]:
    if mapping.get("type", "object") != "object":
        return
    for key, definition in mapping.get("properties", {}).items():
        name = prefix + key
        subfields = {f"{name}.{subkey}": value for subkey, value in definition.get("fields", {}).items()}
        for path, variant in {name: definition, **subfields}.items():
            value_type = _VALUE_TYPES.get(variant.get("type"))
            if value_type and variant.get("index", True) and "normalizer" not in variant:
                yield name, Field(f"metadata.{path}", value_type, definition=variant)
                break
        yield from _iter_fields(definition, f"{name}.")


def _to_list(native: Any) -> list[Any]:
    return native if isinstance(native, list) else [native]


def _raise_num_candidates(custom_query: Any, body: dict[str, Any], query: str | None) -> Any:
    """Elasticsearch rejects a kNN search whose `k` is above its `num_candidates`."""
    nodes: list[Any] = [body]
    for node in nodes:
        if isinstance(node, dict):
            if "num_candidates" in node and "k" in node:
                node["num_candidates"] = max(node["num_candidates"], node["k"])
            else:
                nodes += node.values()
        elif isinstance(node, list):
            nodes += node
    return custom_query(body, query) if custom_query else body
