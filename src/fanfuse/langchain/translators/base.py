"""The base class of the translators, and the rule that a translation never excludes a matching passage."""

import asyncio
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, ClassVar, Literal, cast

from fanfuse.filters import And, Comparison, Filter, Or, Scalar

type Connective = Literal["$and", "$or"]

NO_MATCH = object()
"""The translation of a filter that nothing satisfies. The store is then not searched."""
RANGE_SYMBOLS = {"$gt": ">", "$gte": ">=", "$lt": "<", "$lte": "<="}

_MAX_EXACT_INTEGER = 2**53
_UNPORTABLE_CHARACTERS = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff]")
_ISO_DATE = re.compile(r"[1-8]\d{3}-\d\d-\d\d", re.ASCII)


@dataclass(frozen=True, slots=True)
class Superset:
    """A native filter that selects every matching passage, and possibly others."""

    native: Any


@dataclass(frozen=True, slots=True)
class Translation:
    native: Any
    """The filter in the store's syntax, `NO_MATCH`, or None if no part of it can be pushed down."""
    is_exact: bool


class FilterTranslator:
    """Translates `where` for one vector store. A subclass implements `translate_comparison`."""

    option: ClassVar[str] = "filter"
    """The keyword argument of the store's searches that takes the filter."""
    extra_options: ClassVar[Collection[str]] = ()
    """Other arguments that the store reads from `**kwargs`."""
    has_checkable_filters: ClassVar[bool] = True
    """Whether the keys of a native dict filter are metadata names, so that results can be checked."""
    max_values: ClassVar[int] = 10_000
    """A longer `$in` or `$nin` is post-filtered."""

    def __init__(self, store: Any) -> None:
        self.store = store

    def translate_comparison(self, comparison: Comparison) -> Any:
        """Return the native filter, a `Superset` of it, or None if the store cannot express it."""
        raise NotImplementedError

    def combine(self, connective: Connective, operands: Sequence[Any]) -> Any:
        """Join two or more native filters."""
        return {connective: list(operands)}

    def intersect(self, first: Any, second: Any) -> Any:
        """Join two native filters, either of which may be the user's own."""
        return self.combine("$and", [first, second])

    def list_options(self, search_type: str) -> Collection[str]:
        return (self.option, *self.extra_options)

    def can_prefilter(self, search_type: str, arguments: Mapping[str, Any]) -> bool:
        """Whether this search applies the filter before it selects its top `k`."""
        return True

    def prepare_search(self, search_type: str, arguments: dict[str, Any]) -> Any:
        """Adjust `arguments` so that the search returns `arguments["k"]` results, and return the store."""
        return self.store

    def has_stale_schema(self, where: Filter) -> bool:
        return False

    def refresh_schema(self) -> None:
        """Read what `translate_comparison` needs from the store. Only this method may block."""

    async def arefresh_schema(self) -> None:
        await asyncio.to_thread(self.refresh_schema)

    def translate(self, where: Filter) -> Translation:
        if isinstance(where, Comparison):
            return self._translate_leaf(where)
        parts = [self.translate(operand) for operand in cast(And | Or, where).operands]
        natives = [part.native for part in parts if part.native is not None and part.native is not NO_MATCH]
        is_exact = all(part.is_exact for part in parts)
        if isinstance(where, And):
            if any(part.native is NO_MATCH for part in parts):
                return Translation(NO_MATCH, True)
            return Translation(self.join("$and", natives), is_exact)
        if any(part.native is None for part in parts):
            return Translation(None, False)
        return Translation(self.join("$or", natives) if natives else NO_MATCH, is_exact)

    def join(self, connective: Connective, operands: Iterable[Any]) -> Any:
        """Join any number of native filters. No operand gives None."""
        listed = list(operands)
        return self.combine(connective, listed) if len(listed) > 1 else next(iter(listed), None)

    def _translate_leaf(self, comparison: Comparison) -> Translation:
        values = comparison.values
        if not values:
            return Translation(None, False) if comparison.is_negated else Translation(NO_MATCH, True)
        if len(values) > self.max_values or not all(map(_is_portable, (comparison.field, *values))):
            return Translation(None, False)
        native = self.translate_comparison(comparison)
        if isinstance(native, Superset):
            return Translation(native.native, False)
        return Translation(native, native is not None)


def is_range(comparison: Comparison) -> bool:
    return comparison.operator in RANGE_SYMBOLS


def is_lower_bound(comparison: Comparison) -> bool:
    return comparison.operator in ("$gt", "$gte")


def group_by_type(values: Iterable[Any]) -> list[list[Any]]:
    """Split `values` into lists of one type each, as most stores require. 2.0 counts as the integer 2."""
    groups: dict[type, list[Any]] = {}
    for value in values:
        value = int(value) if isinstance(value, float) and value.is_integer() else value
        groups.setdefault(type(value), []).append(value)
    return list(groups.values())


def widen_date_bound(comparison: Comparison) -> datetime | None:
    """Convert a range's ISO date to an inclusive bound on instants that holds in every time zone."""
    value = comparison.value
    if not (is_range(comparison) and isinstance(value, str) and _ISO_DATE.match(value)):
        return None
    try:
        day = datetime.fromisoformat(value[:10]).replace(tzinfo=UTC)
    except ValueError:
        return None
    return day + timedelta(days=-1 if is_lower_bound(comparison) else 2)


def _is_portable(value: Scalar) -> bool:
    """Whether every store's parser reads `value` unchanged."""
    if isinstance(value, str):
        return not _UNPORTABLE_CHARACTERS.search(value)
    return abs(value) <= _MAX_EXACT_INTEGER
