"""LlamaIndex's own `MetadataFilters` as a search option: parsing, intersection and the check of results."""

from collections.abc import Mapping
from typing import Any

from llama_index.core.vector_stores.types import FilterCondition, MetadataFilter, MetadataFilters
from llama_index.core.vector_stores.types import FilterOperator as Operator
from llama_index.core.vector_stores.utils import build_metadata_filter_fn
from pydantic import ValidationError

from fanfuse.errors import ConfigError
from fanfuse.filters import read_field_values
from fanfuse.llama_index.filter_translators import has_sql_syntax

_EQUALITY_OPERATORS = (Operator.EQ, Operator.NE, Operator.IN, Operator.NIN)
_RANGE_OPERATORS = (Operator.GT, Operator.GTE, Operator.LT, Operator.LTE)
_LIST_OPERATORS = (Operator.CONTAINS, Operator.ANY, Operator.ALL, Operator.IS_EMPTY)


def parse_native_filters(options: Mapping[str, Any], *, is_sql: bool = False) -> MetadataFilters | None:
    """`filters` is LlamaIndex's name for the option, and `filter` the one that other retrievers share."""
    combined = None
    for name, value in options.items():
        if name not in ("filter", "filters"):
            raise ConfigError(f"a LlamaIndex retriever takes only filters or filter, not {name!r}.")
        combined = intersect_metadata_filters(combined, _parse_option(value, is_sql))
    return combined


def intersect_metadata_filters(*operands: MetadataFilters | None) -> MetadataFilters | None:
    """Join with `and`. The result is nested only where it must be, because some stores refuse nesting."""
    given = [filters for filters in operands if filters and filters.filters]
    if len(given) < 2:
        return given[0] if given else None
    return MetadataFilters(
        filters=[term for each in given for term in (each.filters if _is_conjunction(each) else [each])]
    )


def _is_conjunction(filters: MetadataFilters) -> bool:
    if filters.condition == FilterCondition.OR:
        return len(filters.filters) == 1
    return filters.condition in (FilterCondition.AND, None)


def _parse_option(value: Any, is_sql: bool) -> MetadataFilters | None:
    if value is None or isinstance(value, MetadataFilters):
        return value
    if isinstance(value, MetadataFilter):
        return MetadataFilters(filters=[value])
    if not isinstance(value, Mapping):
        raise ConfigError(f"a filter must be MetadataFilters or a dict, not {type(value).__name__}.")
    return MetadataFilters(filters=[_parse_entry(key, expected, is_sql) for key, expected in value.items()])


def _parse_entry(key: str, expected: Any, is_sql: bool) -> MetadataFilter:
    error = ConfigError(f"the filter on {key!r} needs text, a number or a list of them.")
    is_list = isinstance(expected, list | tuple | set)
    if expected is None or (is_list and not expected):
        raise error  # some stores read these as no condition
    if is_sql and any(map(has_sql_syntax, [key, *(expected if is_list else [expected])])):
        raise ConfigError(f"its store would read the filter on {key!r} as SQL. Pass it as where= instead.")
    try:
        if is_list:
            return MetadataFilter(key=key, value=list(expected), operator=Operator.IN)
        return MetadataFilter(key=key, value=expected)
    except ValidationError as cause:
        raise error from cause


def evaluate_filters(
    filters: MetadataFilters | MetadataFilter, metadata: Mapping[str, Any], *, trusts_store: bool = False
) -> bool | None:
    """Whether `metadata` matches, or None where stores differ.

    With `trusts_store`, that includes a missing field, a list, a value of another type and text matching.
    """
    if isinstance(filters, MetadataFilter):
        is_undecided = trusts_store and not _is_unambiguous(filters, metadata.get(filters.key))
        return None if is_undecided else _evaluate_term(filters, metadata)
    results = {evaluate_filters(term, metadata, trusts_store=trusts_store) for term in filters.filters}
    if filters.condition == FilterCondition.NOT:  # "none of them" to some stores, "not all" to others
        return not results.pop() if results in ({True}, {False}) else None
    deciding = filters.condition == FilterCondition.OR
    return deciding if deciding in results else None if None in results or not results else not deciding


def _is_unambiguous(term: MetadataFilter, actual: object) -> bool:
    operands = term.value if isinstance(term.value, list) else [term.value]
    is_supported = term.operator in _EQUALITY_OPERATORS or (
        term.operator in _RANGE_OPERATORS and type(actual) is int
    )
    return is_supported and type(actual) in (str, int) and all(type(v) is type(actual) for v in operands)


def _evaluate_term(term: MetadataFilter, metadata: Mapping[str, Any]) -> bool:
    """Apply LlamaIndex's reference implementation, to each element if the field holds a list."""
    values: list[Any] = read_field_values(metadata, term.key)
    if term.key in ("doc_id", "document_id"):  # stores index the node's ref_doc_id under these names
        values += read_field_values(metadata, "ref_doc_id")
    if term.operator in _LIST_OPERATORS and term.key in metadata:
        values = [metadata[term.key]]
    matches = build_metadata_filter_fn(lambda value: {term.key: value}, MetadataFilters(filters=[term]))
    try:
        combine = all if term.operator in (Operator.NE, Operator.NIN) else any
        return combine(map(matches, values or [None]))
    except TypeError:  # the value cannot be compared with the operand
        return False
