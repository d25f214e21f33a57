"""The translator for Weaviate."""

import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from importlib import import_module
from typing import Any

from fanfuse.errors import ConfigError
from fanfuse.filters import Comparison
from fanfuse.langchain.compat import get_weaviate_collection
from fanfuse.langchain.translators.base import Connective, Superset, is_range
from fanfuse.langchain.translators.schema import Field, SchemaTranslator

_VALUE_TYPES = {"text": str, "int": int, "number": float, "boolean": bool, "date": datetime}
_RANGE_METHODS = {
    "$gt": "greater_than",
    "$gte": "greater_or_equal",
    "$lt": "less_than",
    "$lte": "less_or_equal",
}
# Weaviate rejects a text filter that has only stop words. These are its "en" preset.
_STOP_WORD = re.compile(
    "an?|and|are|as|at|be|but|by|for|if|in|into|is|it|not?|of|on|or|such|that|the|their|then|there|these|they"
    "|this|to|was|will|with"
)


class WeaviateTranslator(SchemaTranslator):
    option = "filters"
    extra_options = (
        "tenant",
        "alpha",
        "query_properties",
        "return_properties",
        "return_uuids",
        "target_vector",
    )
    max_values = 1_000

    def __init__(self, store: Any) -> None:
        super().__init__(store)
        self._filters = import_module("weaviate.classes.query").Filter

    def read_fields(self) -> Mapping[str, Field]:
        if (collection := get_weaviate_collection(self.store)) is None:
            return {}
        fields = {}
        for definition in collection.config.get().properties:
            type_name = definition.data_type.value
            if definition.index_filterable and (value_type := _VALUE_TYPES.get(type_name.removesuffix("[]"))):
                fields[definition.name] = Field(
                    definition.name, value_type, type_name.endswith("[]"), definition
                )
        return fields

    def translate_typed(self, field: Field, comparison: Comparison) -> Any:
        """Text is compared by tokens, so its equality is a superset and nothing else can be pushed down."""
        values, is_text = comparison.values, field.value_type is str
        if comparison.is_negated or (is_text and (is_range(comparison) or not all(map(_has_token, values)))):
            return None
        if is_range(comparison):
            return getattr(self._filters.by_property(field.path), _RANGE_METHODS[comparison.operator])(
                values[0]
            )
        native = self.join("$or", (self._filters.by_property(field.path).equal(value) for value in values))
        return Superset(native) if is_text else native

    def combine(self, connective: Connective, operands: Sequence[Any]) -> Any:
        return (self._filters.all_of if connective == "$and" else self._filters.any_of)(list(operands))

    def intersect(self, first: Any, second: Any) -> Any:
        if isinstance(first, Mapping) or isinstance(second, Mapping):
            raise ConfigError(
                "Weaviate takes a weaviate.classes.query.Filter as its filters. Pass a dict as where=."
            )
        return super().intersect(first, second)


def _has_token(value: object) -> bool:
    return not all(map(_STOP_WORD.fullmatch, re.findall(r"[^\W_]+", str(value).lower())))
