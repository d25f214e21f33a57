"""Applies a request's filters to one retriever: pushdown where possible, and a check of every result.

A retriever opts in to pushdown by naming a `where` parameter. These optional attributes refine that:

- `can_push_down(where)` returns False if only a part of `where`, or none, reaches the store.
- `list_native_filters(options)` returns the mappings and functions that results must satisfy.
- `has_fixed_depth` is True if the retriever cannot be asked for more results.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from fanfuse.errors import ConfigError
from fanfuse.filters import And, Comparison, Filter, Or, intersect_filters, matches_all, read_field_values
from fanfuse.search.retrievers import has_parameter
from fanfuse.types import Passage, Retriever

NATIVE_FILTER_OPTIONS = ("filter", "filters", "pre_filter", "where")
RECALL_WARNING = "which may have cost recall"
_MIN_POST_FILTER_DEPTH = 100
POST_FILTER_FACTOR = 5


@dataclass(frozen=True, slots=True)
class FilteredResults:
    passages: list[Passage]
    recall_note: str | None = None
    """Set if matching passages may be missing from `passages`."""


class FilteredSearch:
    """The arguments of a search under one filter, and the check of its results."""

    def __init__(
        self, name: str, retriever: Retriever, where: Filter | None, options: Mapping[str, Any], window: int
    ) -> None:
        self.options = dict(options)
        self._name = name
        self._window = window
        self._has_fixed_depth = getattr(retriever, "has_fixed_depth", False)
        bound = retriever.keywords if isinstance(retriever, partial) else {}
        accepts_where = "where" not in options and (where is not None or "where" in bound)
        accepts_where = accepts_where and has_parameter(retriever, "where")
        if accepts_where and "where" in bound:
            with suppress(ConfigError):  # a bound value in the store's own syntax stays as it is
                where = intersect_filters(bound["where"], where)
                bound = {key: value for key, value in bound.items() if key != "where"}
        self.is_pushed_down = accepts_where and "where" not in bound
        if self.is_pushed_down:
            self.options["where"] = where
            if where is not None and hasattr(retriever, "can_push_down"):
                self.is_pushed_down = retriever.can_push_down(where)
        self._where = where
        is_exact = where is None or self.is_pushed_down
        self.depth = window if is_exact else max(_MIN_POST_FILTER_DEPTH, POST_FILTER_FACTOR * window)
        for key, value in bound.items():  # any of them may be what keeps documents out of a search
            if value is not None and options.get(key, value) is not value and options[key] != value:
                raise ConfigError(
                    f"The option {key!r} would replace the {key} that is bound to the retriever {name!r}. "
                    "Pass the call's condition as where=, which is intersected with it."
                )
        native_filters = getattr(retriever, "list_native_filters", list_native_filters)({**options, **bound})
        self._native_conditions = [
            condition
            for native in native_filters
            for condition in ([native] if callable(native) else _parse_conjuncts(native))
            if condition is not None
        ]

    def check_results(self, passages: list[Passage]) -> FilteredResults:
        """Drop each passage that fails a filter, and cut the rest to the window."""
        kept = passages
        if self._where is not None and not matches_all(self._where, [p.metadata for p in passages]):
            matches = self._where.matches
            kept = [passage for passage in kept if matches(passage.metadata)]
        for condition in self._native_conditions:
            verdicts = {id(passage): _evaluate_native(condition, passage) for passage in passages}
            # A native filter may test a field that the store has and does not return. That cannot be checked.
            if any(verdict is not None for verdict in verdicts.values()):
                kept = [passage for passage in kept if verdicts[id(passage)]]
        if len(kept) == len(passages) or len(kept) >= self._window:
            return FilteredResults(kept[: self._window])
        return FilteredResults(kept, self._describe_recall_loss(passages))

    def _describe_recall_loss(self, passages: Sequence[Passage]) -> str | None:
        fields = [comparison.field for comparison in self._where.list_comparisons()] if self._where else []
        for field in fields:
            if not any(field in p.metadata or field.partition(".")[0] in p.metadata for p in passages):
                return f"No result of {self._name!r} has the metadata field {field!r} that the filter tests."
        if self._where is None or self.is_pushed_down:
            return (
                f"{self._name!r} returned passages whose metadata fails the filter. They were dropped, "
                f"{RECALL_WARNING}."
            )
        if len(passages) < self.depth and not self._has_fixed_depth:
            return None  # the retriever had no more results
        return (
            f"{self._name!r} cannot apply the filter, so its top {len(passages)} results were post-filtered, "
            f"{RECALL_WARNING}. Raise window, or use a store that filters."
        )


def list_native_filters(options: Mapping[str, Any]) -> list[Any]:
    """Return the values of the options that conventionally hold a store's own filter."""
    return [options[key] for key in NATIVE_FILTER_OPTIONS if options.get(key) is not None]


class _PredicateArgument(dict[str, Any]):
    """Stores call a filter function with the metadata or with a document, so this serves as both."""

    def __init__(self, passage: Passage) -> None:
        super().__init__(passage.metadata)
        self.id = passage.id
        self.metadata = passage.metadata
        self.text = self.page_content = passage.text


def _evaluate_native(condition: Filter | Callable[[Any], object], passage: Passage) -> bool | None:
    """Return None if the passage fails only because it lacks the metadata that `condition` tests."""
    if isinstance(condition, Comparison):
        if condition.matches(passage.metadata):
            return True
        # In most stores' own syntax, `$ne` and `$nin` match a missing field.
        return False if read_field_values(passage.metadata, condition.field) else condition.is_negated or None
    if isinstance(condition, And | Or):
        verdicts = [_evaluate_native(operand, passage) for operand in condition.operands]
        if (all if isinstance(condition, And) else any)(verdicts):
            return True
        return False if False in verdicts else None
    assert callable(condition)
    try:
        return bool(condition(_PredicateArgument(passage))) or (False if passage.metadata else None)
    except KeyError:
        return None


def _parse_conjuncts(native: Any) -> Iterable[Filter | None]:
    """Parse the conditions of a native mapping that are in the syntax of `where`, and skip the others."""
    if not isinstance(native, Mapping):
        yield native if isinstance(native, Filter) else None
        return
    for key, value in native.items():
        if key == "$and" and isinstance(value, list | tuple):
            for operand in value:
                yield from _parse_conjuncts(operand)
            continue
        is_membership = isinstance(value, list | tuple | set | frozenset) and key != "$or"
        with suppress(ConfigError):
            yield intersect_filters({key: {"$in": value} if is_membership else value})
