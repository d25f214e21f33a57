"""The base class of the translators that need a store's field types."""

import logging
import math
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from fanfuse.filters import Comparison, Filter
from fanfuse.langchain.translators.base import (
    FilterTranslator,
    Superset,
    is_lower_bound,
    is_range,
    widen_date_bound,
)
from fanfuse.runtime.redaction import describe_error

_SCHEMA_TTL_SECONDS = 60.0
_UNKNOWN_FIELD_TTL_SECONDS = 1.0

logger = logging.getLogger("fanfuse")


@dataclass(frozen=True, slots=True)
class Field:
    path: str
    """The field in the store's syntax."""
    value_type: type
    """`str`, `int`, `float`, `bool`, `datetime`, or `object` if it holds any type."""
    is_list: bool = False
    definition: Any = None
    """The store's own description of the field."""


class SchemaTranslator(FilterTranslator):
    """Pushes down comparisons whose values have their field's type. Any other is post-filtered."""

    def __init__(self, store: Any) -> None:
        super().__init__(store)
        self._fields: Mapping[str, Field] = {}
        self._refreshed_at = -math.inf

    def read_fields(self) -> Mapping[str, Field]:
        """Return the filterable fields by metadata name."""
        raise NotImplementedError

    def translate_typed(self, field: Field, comparison: Comparison) -> Any:
        """Like `translate_comparison`, for values that have the type of `field`."""
        raise NotImplementedError

    def get_field(self, name: str) -> Field | None:
        return self._fields.get(name)

    def has_stale_schema(self, where: Filter) -> bool:
        is_complete = all(self.get_field(comparison.field) for comparison in where.list_comparisons())
        ttl = _SCHEMA_TTL_SECONDS if is_complete else _UNKNOWN_FIELD_TTL_SECONDS
        return time.monotonic() - self._refreshed_at > ttl

    def refresh_schema(self) -> None:
        with self.handle_schema_errors():
            self._fields = self.read_fields()

    @contextmanager
    def handle_schema_errors(self) -> Iterator[None]:
        """Keep the last schema if reading fails. With none, every comparison is post-filtered."""
        try:
            yield
        except Exception as error:  # such as an API key that may search, but not read the schema
            logger.warning(
                "Cannot read the schema of %s: %s", type(self.store).__name__, describe_error(error)
            )
        self._refreshed_at = time.monotonic()

    def translate_comparison(self, comparison: Comparison) -> Any:
        field = self.get_field(comparison.field)
        if field is None:
            return None
        if field.value_type is object:
            return self.translate_typed(field, comparison)
        if field.value_type is datetime:
            if (bound := widen_date_bound(comparison)) is None:
                return None
            operator: Any = "$gte" if is_lower_bound(comparison) else "$lte"
            native = self.translate_typed(field, Comparison(comparison.field, operator, bound))
            return native if isinstance(native, Superset) else Superset(native)
        if not all(_has_type(value, field.value_type) for value in comparison.values):
            return None
        values = tuple(map(field.value_type, comparison.values))
        typed_value = values if isinstance(comparison.value, tuple) else values[0]
        if field.is_list and is_range(comparison):
            return None
        return self.translate_typed(field, Comparison(comparison.field, comparison.operator, typed_value))


def _has_type(value: Any, value_type: type) -> bool:
    if type(value) in (int, float) and value_type in (int, float):
        return value_type is float or bool(value.is_integer())
    return type(value) is value_type
