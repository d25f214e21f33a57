"""The translator for Qdrant."""

from collections.abc import Sequence
from typing import Any

from fanfuse.errors import ConfigError
from fanfuse.filters import Comparison
from fanfuse.langchain.translators.base import (
    Connective,
    FilterTranslator,
    Superset,
    is_lower_bound,
    is_range,
    widen_date_bound,
)


class QdrantTranslator(FilterTranslator):
    def __init__(self, store: Any) -> None:
        from qdrant_client import models

        super().__init__(store)
        self._models: Any = models

    def translate_comparison(self, comparison: Comparison) -> Any:
        name = comparison.field
        # LangChain adds the last two to the metadata of each result. They are not in the payload.
        if '"' in name or "\\" in name or name in ("_id", "_collection_name"):
            return None
        paths = [[name], name.split(".")] if "." in name and all(name.split(".")) else [[name]]
        keys = [".".join([self.store.metadata_payload_key, *map(_quote_key, path)]) for path in paths]
        if not (is_range(comparison) and isinstance(comparison.value, str)):
            return self.join("$or", (self._translate_exactly(key, comparison) for key in keys))
        return Superset(
            self.join("$or", filter(None, (self._translate_date(key, comparison) for key in keys)))
        )

    def combine(self, connective: Connective, operands: Sequence[Any]) -> Any:
        return self._models.Filter(**{"must" if connective == "$and" else "should": list(operands)})

    def intersect(self, first: Any, second: Any) -> Any:
        if not (isinstance(first, self._models.Filter) and isinstance(second, self._models.Filter)):
            raise ConfigError(
                "Qdrant takes a qdrant_client.models.Filter as its filter. Pass a dict as where=."
            )
        return super().intersect(first, second)

    def _translate_exactly(self, key: str, comparison: Comparison) -> Any:
        models = self._models
        if is_range(comparison):
            bounds = models.Range(**{comparison.operator[1:]: comparison.value})
            return models.Filter(must=[models.FieldCondition(key=key, range=bounds)])
        strings = [value for value in comparison.values if isinstance(value, str)]
        conditions = [models.FieldCondition(key=key, match=models.MatchAny(any=strings))] if strings else []
        for value in comparison.values:
            if isinstance(value, bool):
                conditions.append(models.FieldCondition(key=key, match=models.MatchValue(value=value)))
            elif not isinstance(value, str):  # a match would tell 2 from 2.0
                conditions.append(models.FieldCondition(key=key, range=models.Range(gte=value, lte=value)))
        if not comparison.is_negated:
            return models.Filter(should=conditions)
        is_missing = models.IsEmptyCondition(is_empty=models.PayloadField(key=key))
        return models.Filter(must_not=[*conditions, is_missing])

    def _translate_date(self, key: str, comparison: Comparison) -> Any:
        """Qdrant orders strings only as dates, so exclude just the dates that are outside the range."""
        if (bound := widen_date_bound(comparison)) is None:
            return None
        models = self._models
        inside, outside = (
            models.FieldCondition(key=key, range=models.DatetimeRange(**{operator: bound}))
            for operator in (("gte", "lt") if is_lower_bound(comparison) else ("lte", "gt"))
        )
        is_missing = models.IsEmptyCondition(is_empty=models.PayloadField(key=key))
        return models.Filter(should=[inside, models.Filter(must_not=[outside, is_missing])])


def _quote_key(key: str) -> str:
    return key if key.isascii() and key.isidentifier() else f'"{key}"'
