"""Translates a `Filter` to the `MetadataFilters` that one vector store evaluates correctly.

The integrations differ in operators and nesting, and two of them write values into SQL. A condition that a
store cannot express safely is left out, so the store selects a superset and the core post-filters it.
"""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import batched, chain
from typing import Any, NamedTuple

from llama_index.core.vector_stores.types import (
    FilterCondition,
    FilterOperator,
    MetadataFilter,
    MetadataFilters,
)

from fanfuse.errors import ConfigError
from fanfuse.filters import And, Comparison, Filter, Or
from fanfuse.llama_index.compat import get_lancedb_column_prefix

type FilterTranslator = Callable[[Filter], MetadataFilters | None]
type _Term = MetadataFilter | MetadataFilters

OVERWRITTEN_FIELDS = frozenset({"doc_id", "document_id", "start_char_idx"})
"""Stores replace the first two with the node's `ref_doc_id`, and do not index the third."""

_FIELD_NAME = re.compile(r"\w[\w-]*")  # a dot, quote or bracket is path or SQL syntax
_SQL_SYNTAX = re.compile(r"['\\\0]|(?<!\w):\w")  # the last one is a bind parameter to SQLAlchemy
_ISO_DATE = re.compile(r"\d{4}-\d\d(-\d\d)?")
_MAX_EXACT_FLOAT = 2**53
_MAX_CHROMA_VALUES = 2_000
_MAX_CHROMA_OPERANDS = 100  # SQLite refuses an expression that is 1,000 levels deep
_MAX_OPENSEARCH_VALUES = 200  # each takes two of the cluster's 1,024 clauses
_MAX_OPENSEARCH_KEYWORD_CHARS = 128  # dynamic mapping ignores values above 256 UTF-16 code units


class Translation(NamedTuple):
    term: Any
    """Selects every node that the filter matches. None selects all nodes."""
    is_exact: bool = False
    """False if `term` may select other nodes too."""


_MATCH_ALL = Translation(None)


@dataclass(frozen=True, slots=True)
class Dialect:
    """How one store is given a `Filter`."""

    translate_comparison: Callable[[Comparison, Any], Translation]
    can_nest: bool = True
    interpolates_sql: bool = False
    has_filters: bool = True
    is_tested: bool = True

    def translate(self, where: Filter, store: Any) -> Translation:
        if isinstance(where, Comparison):
            return self._translate_leaf(where, store)
        assert isinstance(where, And | Or)
        parts = [self.translate(operand, store) for operand in where.operands]
        is_and = isinstance(where, And)
        usable = [
            part
            for part in parts
            if part.term is not None and (self.can_nest or isinstance(part.term, MetadataFilter))
        ]
        is_complete = len(usable) == len(parts)
        if not usable or not (is_and or is_complete):
            return _MATCH_ALL
        term = _join_terms([part.term for part in usable], "and" if is_and else "or")
        return Translation(term, is_complete and all(part.is_exact for part in parts))

    def _translate_leaf(self, where: Comparison, store: Any) -> Translation:
        if where.field in OVERWRITTEN_FIELDS or not _FIELD_NAME.fullmatch(where.field):
            return _MATCH_ALL
        if where.field == "ref_doc_id":  # stored as "None" for a node with no source document
            if not _is_equality(where):
                return _MATCH_ALL
            where = Comparison(where.field, "$in", (*where.values, "None"))
        is_unsafe = self.interpolates_sql and any(map(has_sql_syntax, where.values))
        if is_unsafe or _get_value_type(where) is None:
            return _MATCH_ALL
        return self.translate_comparison(where, store)


def has_sql_syntax(value: object) -> bool:
    return isinstance(value, str) and _SQL_SYNTAX.search(value) is not None


def to_metadata_filters(where: Filter) -> MetadataFilters:
    """Translate `where` literally, for a store that supports every operator and escapes its values."""
    if isinstance(where, Comparison):
        return MetadataFilters(filters=[_build_literal_term(where)])
    assert isinstance(where, And | Or)
    terms: list[_Term] = [
        _build_literal_term(operand) if isinstance(operand, Comparison) else to_metadata_filters(operand)
        for operand in where.operands
    ]
    return MetadataFilters(
        filters=terms, condition=FilterCondition("and" if isinstance(where, And) else "or")
    )


def _build_term(key: str, operator: str, value: Any) -> MetadataFilter:
    # Validation would refuse booleans, which the stores accept.
    return MetadataFilter.model_construct(key=key, operator=FilterOperator[operator], value=value)


def _build_literal_term(where: Comparison) -> MetadataFilter:
    value = list(where.value) if isinstance(where.value, tuple) else where.value
    return _build_term(where.field, where.operator[1:].upper(), value)


def _join_terms(terms: Sequence[_Term], condition: str) -> _Term:
    if len(terms) == 1:
        return terms[0]
    return MetadataFilters(filters=list(terms), condition=FilterCondition(condition))


def _is_equality(where: Comparison) -> bool:
    return where.operator in ("$eq", "$in")


def _get_value_type(where: Comparison) -> type | None:
    """`str`, `bool`, or `float` for any numbers. None for no values, mixed types or huge integers."""
    types = {
        float if type(value) is int and abs(value) < _MAX_EXACT_FLOAT else type(value)
        for value in where.values
    }
    return types.pop() if len(types) == 1 and int not in types else None


def _translate_for_chroma(where: Comparison, store: Any) -> Translation:
    is_number = _get_value_type(where) is float
    if where.is_negated:  # it also selects the nodes that lack the field
        return _MATCH_ALL if is_number else Translation(_build_literal_term(where))
    if _is_equality(where):
        return _translate_chroma_equality(where) if len(where.values) <= _MAX_CHROMA_VALUES else _MATCH_ALL
    if not is_number:
        return _MATCH_ALL
    if where.value == int(where.value):
        return Translation(_build_literal_term(where), is_exact=True)
    return Translation(_build_rounded_range(where))  # Chroma truncates a fraction to compare it with an int


def _translate_chroma_equality(where: Comparison) -> Translation:
    """`$in` needs values of one type, and only `$contains` looks inside a list."""
    values: Any = where.values
    groups = [list(values)]
    if _get_value_type(where) is float:
        groups = [[int(value) for value in values if value == int(value)], list(map(float, values))]
    terms = [_build_term(where.field, "IN", group) for group in groups if group]
    # The integration has no such operator, but passes on the value of a term that has none.
    terms += [
        MetadataFilter.model_construct(key=where.field, operator=None, value={"$contains": value})
        for value in chain(*groups)
    ]
    batches = batched(terms, _MAX_CHROMA_OPERANDS, strict=False)
    return Translation(_join_terms([_join_terms(batch, "or") for batch in batches], "or"), is_exact=True)


def _build_rounded_range(where: Comparison) -> _Term:
    """Inclusive integer bounds around a numeric equality or range."""
    values: Any = where.values
    low = _build_term(where.field, "GTE", math.floor(min(values)))
    high = _build_term(where.field, "LTE", math.ceil(max(values)))
    if _is_equality(where):
        return _join_terms([low, high], "and")
    return low if where.operator in ("$gt", "$gte") else high


def _translate_for_qdrant(where: Comparison, store: Any) -> Translation:
    value_type = _get_value_type(where)
    if _is_equality(where) and value_type is not str:
        # A float is sent as a range, which matches both 7 and 7.0.
        values = where.values if value_type is bool else map(float, where.values)
        return Translation(_join_terms([_build_term(where.field, "EQ", v) for v in values], "or"), True)
    if where.is_negated:  # a list matches if any one element differs
        return Translation(_build_literal_term(where)) if value_type is str else _MATCH_ALL
    is_supported = _is_equality(where) or value_type is float
    return Translation(_build_literal_term(where), is_exact=True) if is_supported else _MATCH_ALL


def _translate_for_lancedb(where: Comparison, store: Any) -> Translation:
    """A column has one type, and a comparison with another type or an unknown column is an SQL error."""
    columns = {column.name: str(column.type) for column in store.table.schema.field("metadata").type}
    column_type = {"string": str, "bool": bool, "int64": float, "double": float}.get(
        columns.get(where.field, "")
    )
    if where.is_negated or column_type is not _get_value_type(where) or not where.field.isidentifier():
        return _MATCH_ALL  # `!=` is sent as NOT LIKE, and there is no `nin`
    if columns[where.field] == "int64" and any(type(value) is float for value in where.values):
        return _MATCH_ALL if _is_equality(where) else _add_prefix(_build_rounded_range(where), store, False)
    return _add_prefix(_build_literal_term(where), store, True)


def _add_prefix(term: Any, store: Any, is_exact: bool) -> Translation:
    term.key = get_lancedb_column_prefix(store, term.key) + term.key
    return Translation(term, is_exact)


def _translate_for_postgres(where: Comparison, store: Any) -> Translation:
    """The integration's `==` casts the field to a float whenever the value looks like a number."""
    field, value_type = where.field, _get_value_type(where)
    if where.is_negated:
        return _MATCH_ALL
    if _is_equality(where) and value_type is str:  # `?|` matches a string, or any string in a list
        return Translation(_build_term(field, "ANY", list(where.values)), is_exact=True)
    if _is_equality(where):
        spellings = [
            str(spelling).lower()
            for value in where.values
            for spelling in ([value] if value_type is bool else _list_number_spellings(value))
        ]
        is_list = _build_term(field, "TEXT_MATCH", "[")
        return Translation(_join_terms([_build_term(field, "IN", spellings), is_list], "or"))
    if value_type is float:
        return Translation(_build_literal_term(where), is_exact=True)
    # The database's collation orders ISO dates as Python does, but not other strings.
    return Translation(_build_literal_term(where), True) if _ISO_DATE.fullmatch(where.value) else _MATCH_ALL


def _list_number_spellings(value: Any) -> list[float]:
    return [int(value), float(value)] if value == int(value) else [value]


def _translate_for_opensearch(where: Comparison, store: Any) -> Translation:
    """The mapping is unknown, so a string is looked up in both the field and its keyword sub-field."""
    value_type = _get_value_type(where)
    if value_type is float and not where.is_negated:  # an integer field truncates, and a float one rounds
        return Translation(_build_rounded_range(where))
    is_too_large = len(where.values) > _MAX_OPENSEARCH_VALUES or any(
        len(str(value)) > _MAX_OPENSEARCH_KEYWORD_CHARS for value in where.values
    )
    if is_too_large or not _is_equality(where):
        return _MATCH_ALL
    keys = (where.field, f"{where.field}.keyword")  # `all` is the one operator that leaves the key as it is
    terms = [_build_term(key, "ALL", [value]) for key in keys for value in where.values]
    return Translation(_join_terms(terms, "or"))


def _translate_for_any_store(where: Comparison, store: Any) -> Translation:
    value_type = _get_value_type(where)
    if where.is_negated or value_type is bool or (value_type is str and not _is_equality(where)):
        return _MATCH_ALL
    has_quote = any('"' in value for value in where.values if isinstance(value, str))
    return _MATCH_ALL if has_quote else Translation(_build_literal_term(where))


def _translate_nothing(where: Comparison, store: Any) -> Translation:
    return _MATCH_ALL


_UNTESTED_DIALECT = Dialect(_translate_for_any_store, can_nest=False, interpolates_sql=True, is_tested=False)
_DIALECTS = {
    "ChromaVectorStore": Dialect(_translate_for_chroma),
    "FaissVectorStore": Dialect(_translate_nothing, has_filters=False),
    "LanceDBVectorStore": Dialect(_translate_for_lancedb, can_nest=False, interpolates_sql=True),
    "OpensearchVectorStore": Dialect(_translate_for_opensearch),
    "PGVectorStore": Dialect(_translate_for_postgres, interpolates_sql=True),
    "QdrantVectorStore": Dialect(_translate_for_qdrant),
    "SimpleVectorStore": Dialect(_translate_nothing),  # it is given node ids instead
}
_registered: dict[type, FilterTranslator] = {}


def register_filter_translator(store_class: type, translator: FilterTranslator) -> None:
    """Use `translator(where)` for a vector store class, or a retriever class with a `filters` attribute.

    It returns `MetadataFilters` that select exactly what `where` matches, or None to have it post-filtered.
    """
    if not isinstance(store_class, type) or not callable(translator):
        raise ConfigError("register_filter_translator takes a class and a function of a Filter.")
    _registered[store_class] = translator


def find_registered_translator(store: object) -> FilterTranslator | None:
    return next((_registered[base] for base in type(store).__mro__ if base in _registered), None)


def find_dialect(store: object) -> Dialect:
    names = (base.__name__ for base in type(store).__mro__ if base.__module__.startswith("llama_index."))
    return next((_DIALECTS[name] for name in names if name in _DIALECTS), _UNTESTED_DIALECT)
