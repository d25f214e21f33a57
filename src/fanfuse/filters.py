"""Metadata filters as data: parsing, intersection and evaluation."""

import dataclasses
import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from enum import Enum
from numbers import Integral, Number
from typing import Any, Literal, cast
from uuid import UUID

from fanfuse.errors import ConfigError
from fanfuse.limits import MAX_FILTER_CONDITIONS, MAX_FILTER_DEPTH, MAX_FILTER_VALUES

type Scalar = str | int | float | bool
type Operator = Literal["$eq", "$ne", "$in", "$nin", "$gt", "$gte", "$lt", "$lte"]
type Where = Filter | Mapping[str, Any] | None

_RANGE_OPERATORS: Mapping[str, Callable[[Any, Any], bool]] = {
    "$gt": operator.gt,
    "$gte": operator.ge,
    "$lt": operator.lt,
    "$lte": operator.le,
}
_OPERATORS = ("$eq", "$ne", "$in", "$nin", *_RANGE_OPERATORS)
_COLLECTIONS = (list, tuple, set, frozenset)
_PLAIN_TYPES = frozenset({str, int})  # without bool, as a set would merge True with 1


class Filter(ABC):
    """An immutable condition on a passage's metadata: a `Comparison`, an `And` or an `Or`."""

    @abstractmethod
    def matches(self, metadata: Mapping[str, Any]) -> bool:
        """Whether `metadata` satisfies the filter. A missing field satisfies no comparison."""

    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """The filter in the syntax of `where`, with one key in each dict and explicit operators."""

    @abstractmethod
    def list_comparisons(self) -> list[Comparison]:
        """The leaves of the filter, from left to right."""

    def __repr__(self) -> str:
        return f"Filter({self.to_dict()!r})"


@dataclass(frozen=True, repr=False)
class Comparison(Filter):
    """`field operator value`. For `$in` and `$nin`, `value` is a tuple.

    Strings, numbers and booleans never equal or order against each other. A list in the metadata matches
    if any element does, and for `$ne` and `$nin` if all do.
    """

    field: str
    operator: Operator
    value: Any
    _keys: frozenset[object] = dataclasses.field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "_keys", frozenset(map(_get_equality_key, self.values)))

    @property
    def values(self) -> tuple[Scalar, ...]:
        """The operands of any operator, as a tuple."""
        return self.value if isinstance(self.value, tuple) else (self.value,)

    @property
    def is_negated(self) -> bool:
        return self.operator in ("$ne", "$nin")

    def matches(self, metadata: Mapping[str, Any]) -> bool:
        actual = metadata.get(self.field)
        if type(actual) is str or type(actual) is int:
            return actual in self._keys if self.operator in ("$eq", "$in") else self._test(actual)
        elements = read_field_values(metadata, self.field)
        return bool(elements) and (all if self.is_negated else any)(map(self._test, elements))

    def to_dict(self) -> dict[str, Any]:
        return {self.field: {self.operator: list(self.value) if type(self.value) is tuple else self.value}}

    def list_comparisons(self) -> list[Comparison]:
        return [self]

    def _test(self, actual: Scalar) -> bool:
        if (compare := _RANGE_OPERATORS.get(self.operator)) is None:
            return (_get_equality_key(actual) in self._keys) != self.is_negated
        is_comparable = type(actual) is not bool and (type(actual) is str) == (type(self.value) is str)
        return is_comparable and compare(actual, self.value)


@dataclass(frozen=True, repr=False)
class _Compound(Filter):
    operands: tuple[Filter, ...]

    def to_dict(self) -> dict[str, Any]:
        return {f"${type(self).__name__.lower()}": [operand.to_dict() for operand in self.operands]}

    def list_comparisons(self) -> list[Comparison]:
        return [comparison for operand in self.operands for comparison in operand.list_comparisons()]


class And(_Compound):
    """Two or more `operands`, which must all match."""

    def matches(self, metadata: Mapping[str, Any]) -> bool:
        for operand in self.operands:  # noqa: SIM110 - all() over a generator doubles the time per passage
            if not operand.matches(metadata):
                return False
        return True


class Or(_Compound):
    """Two or more `operands`, of which one must match."""

    def matches(self, metadata: Mapping[str, Any]) -> bool:
        return any(operand.matches(metadata) for operand in self.operands)


def intersect_filters(*filters: Where) -> Filter | None:
    """Parse each of `filters` and join them with `$and`. None and `{}` restrict nothing."""
    parsed = [
        _Parser().parse(where, "where", 1)
        for where in filters
        if where is not None and not (isinstance(where, Mapping) and not where)
    ]
    if len(parsed) == 1:
        return parsed[0]
    return _combine(And, parsed) if parsed else None


def matches_all(where: Filter, records: Sequence[Mapping[str, Any]]) -> bool:
    """Whether the metadata of every record satisfies `where`. Each distinct value is tested once."""
    for condition in where.operands if type(where) is And else (where,):
        if type(condition) is Comparison:
            values: list[Any] = [metadata.get(condition.field) for metadata in records]
            is_plain = _PLAIN_TYPES.issuperset(map(type, values))
            if is_plain and all(map(condition._test, set(values))):
                continue
        if not all(map(condition.matches, records)):
            return False
    return True


def read_field_values(metadata: Mapping[str, Any], name: str) -> list[Scalar]:
    """Return the scalars under `name`. A dotted name that is no key is a path into nested mappings."""
    actual: Any = metadata.get(name)
    if actual is None and "." in name:
        actual = metadata
        for key in name.split("."):
            actual = actual.get(key) if isinstance(actual, Mapping) else None
    if hasattr(actual, "tolist"):
        actual = actual.tolist()
    elements = map(_to_scalar, actual if isinstance(actual, _COLLECTIONS) else (actual,))
    return [element for element in elements if element is not None]


class _Parser:
    def __init__(self) -> None:
        self._condition_count = self._value_count = 0

    def parse(self, where: object, path: str, depth: int) -> Filter:
        if isinstance(where, Filter):
            return where
        if depth > MAX_FILTER_DEPTH:
            raise ConfigError(f"where is nested deeper than the limit of {MAX_FILTER_DEPTH} levels.")
        if not isinstance(where, Mapping) or not where:
            raise ConfigError(
                f'{path} must be a dict with a condition, such as {{"tenant": "acme"}}, not {where!r:.80}.'
            )
        return _combine(And, [self._parse_entry(key, value, path, depth) for key, value in where.items()])

    def _parse_entry(self, key: object, value: object, path: str, depth: int) -> Filter:
        if not isinstance(key, str) or not key or (key[0] == "$" and key not in ("$and", "$or")):
            raise ConfigError(f"{path} has the key {key!r:.80}; use a field name, '$and' or '$or'.")
        path = f"{path}[{key!r:.80}]"
        if key in ("$and", "$or"):
            if not isinstance(value, list | tuple) or not value:
                raise ConfigError(f"{path} must be a list of at least one filter, not {value!r:.80}.")
            operands = [self.parse(item, f"{path}[{index}]", depth + 1) for index, item in enumerate(value)]
            return _combine(And if key == "$and" else Or, operands)
        conditions = value if isinstance(value, Mapping) else {"$eq": value}
        if not conditions:
            raise ConfigError(f"{path} is an empty dict; give a value or an operator.")
        return _combine(And, [self._parse_comparison(key, *item, path) for item in conditions.items()])

    def _parse_comparison(self, name: str, operator: object, value: object, path: str) -> Comparison:
        if operator not in _OPERATORS:
            raise ConfigError(
                f"{path} has the operator {operator!r:.80}; use one of {', '.join(_OPERATORS)}."
            )
        is_membership = operator in ("$in", "$nin")
        if is_membership != isinstance(value, _COLLECTIONS):
            expected = "a list" if is_membership else 'one value (for several, use {"$in": [...]})'
            raise ConfigError(f"{path}: {operator} takes {expected}, not {value!r:.80}.")
        values = list(cast(Iterable[object], value)) if is_membership else [value]
        self._condition_count += 1
        self._value_count += len(values)
        if self._condition_count > MAX_FILTER_CONDITIONS or self._value_count > MAX_FILTER_VALUES:
            raise ConfigError(
                f"where is over the limit of {MAX_FILTER_CONDITIONS:,} conditions "
                f"or {MAX_FILTER_VALUES:,} values."
            )
        scalars = tuple(map(_to_scalar, values))
        for given, scalar in zip(values, scalars, strict=True):
            is_unordered = operator in _RANGE_OPERATORS and isinstance(scalar, bool)
            if scalar is None or is_unordered or scalar in (math.inf, -math.inf):
                raise ConfigError(f"{path}: {operator} cannot compare with {given!r:.80}.")
        return Comparison(name, cast(Operator, operator), scalars if is_membership else scalars[0])


def _combine(kind: type[And | Or], operands: Iterable[Filter]) -> Filter:
    flattened = dict.fromkeys(
        inner
        for operand in operands
        for inner in (operand.operands if isinstance(operand, kind) else [operand])
    )
    return kind(tuple(flattened)) if len(flattened) > 1 else next(iter(flattened))


def _to_scalar(value: Any) -> Scalar | None:
    """Convert to a built-in scalar. Dates become ISO strings; NaN and other types become None."""
    if type(value) is str or type(value) is int:
        return value
    if isinstance(value, Enum):
        value = value.value
    elif getattr(value, "shape", None) == ():  # a NumPy scalar
        value = value.item()
    if isinstance(value, bool):
        return value
    if isinstance(value, str | UUID):
        return str(value)
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, Integral):
        return int(value)
    if isinstance(value, Number) and not isinstance(value, complex) and value == value:
        return float(cast(float, value))
    return None


def _get_equality_key(value: Scalar) -> object:
    return (value,) if isinstance(value, bool) else value  # in Python, True == 1
