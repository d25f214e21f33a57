"""Evaluates a comparison on one metadata field for all passages at once."""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fanfuse.filters import Comparison, Scalar


class FieldIndex:
    """A dictionary-encoded column. `column` has the field's scalars for each passage."""

    def __init__(self, column: Iterable[Sequence[Scalar]]) -> None:
        self._value_ids: dict[Any, int] = {}
        value_ids, value_counts = array("i"), array("i")
        for values in column:
            value_counts.append(len(values))
            for value in values:
                value_ids.append(self._value_ids.setdefault(_get_key(value), len(self._value_ids)))
        self._entry_value_ids = np.array(value_ids, dtype=np.intp)
        self._entry_rows = np.repeat(np.arange(len(value_counts)), value_counts)
        self._has_value = np.array(value_counts) > 0

    def compute_mask(self, comparison: Comparison) -> NDArray[np.bool_]:
        """Return `comparison.matches` of each passage."""
        is_selected = np.zeros(len(self._value_ids), dtype=bool)
        is_selected[self._find_value_ids(comparison)] = True
        mask = np.zeros_like(self._has_value)
        mask[self._entry_rows[is_selected[self._entry_value_ids]]] = True
        return self._has_value & ~mask if comparison.is_negated else mask

    def _find_value_ids(self, comparison: Comparison) -> list[int] | NDArray[np.intp]:
        if comparison.operator in ("$eq", "$ne", "$in", "$nin"):
            keys = map(_get_key, comparison.values)
            return [self._value_ids[key] for key in keys if key in self._value_ids]
        values, value_ids = self._sorted_values[isinstance(comparison.value, str)]
        bisect = bisect_right if comparison.operator in ("$gt", "$lte") else bisect_left
        boundary = bisect(values, comparison.value)
        return value_ids[boundary:] if comparison.operator in ("$gt", "$gte") else value_ids[:boundary]

    @cached_property
    def _sorted_values(self) -> list[tuple[list[Any], NDArray[np.intp]]]:
        """The distinct numbers, then the distinct strings, each in order and with their ids."""
        groups = (
            sorted(key for key in self._value_ids if isinstance(key, kind)) for kind in (int | float, str)
        )
        return [(keys, np.array([self._value_ids[key] for key in keys], dtype=np.intp)) for keys in groups]


def _get_key(value: Scalar) -> object:
    return (value,) if isinstance(value, bool) else value  # a filter tells True from 1
