"""Reads an OpenSearch mapping: which fields can be searched, and which can be matched exactly."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from fanfuse.errors import ConfigError

KEYWORD_TYPES = frozenset({"keyword", "constant_keyword", "wildcard"})
INTEGER_TYPES = frozenset({"byte", "short", "integer", "long", "unsigned_long"})
FLOAT_TYPES = frozenset({"float", "double"})
_EXACT_TYPES = KEYWORD_TYPES | INTEGER_TYPES | FLOAT_TYPES | {"boolean"}

type _FieldMapping = Mapping[str, Any]


class IndexFields:
    """The fields of the indices behind one name, from the response of `get_mapping`."""

    def __init__(self, index: str, mappings: Mapping[str, Any]) -> None:
        self._index = index
        self._by_index = [dict(_flatten_mapping(entry["mappings"], "")) for entry in mappings.values()]
        self._nested_prefixes = tuple(f"{name}." for name in self.list_fields("nested"))

    def list_fields(self, field_type: str) -> list[str]:
        return sorted(
            {name for fields in self._by_index for name in fields if fields[name].get("type") == field_type}
        )

    def require_field(self, name: str) -> None:
        """OpenSearch answers a query on an unknown or nested field with no hits and no error."""
        if name.startswith(self._nested_prefixes):
            raise ConfigError(f"The field {name!r} is inside a nested object, which is not searched.")
        if not any(name in fields for fields in self._by_index):
            known = sorted({key for fields in self._by_index for key in fields})
            raise ConfigError(
                f"The OpenSearch index {self._index!r} has no field {name!r}. "
                f"Its fields are: {', '.join(known[:30]) or 'none yet'}."
            )

    def find_field(self, name: str, types: Collection[str], value_length: int = 0) -> str | None:
        """Return `name` or a sub-field that indexes whole values as one of `types` in every index.

        A term query on a text field matches single lower-case words: "acme" would match "Acme Rival".
        """
        indices = [fields for fields in self._by_index if name in fields]
        if not indices or name.startswith(self._nested_prefixes):
            return None
        for candidate in (name, *(f"{name}.{suffix}" for suffix in indices[0][name].get("fields", ()))):
            if all(_is_exact(fields.get(candidate, {}), types, value_length) for fields in indices):
                return candidate
        return None

    def has_length_limit(self, name: str) -> bool:
        """Whether `ignore_above` leaves long values of the field out of some index."""
        return any("ignore_above" in fields.get(name, ()) for fields in self._by_index)

    def require_exact_field(self, name: str, values: Sequence[Any]) -> str:
        self.require_field(name)
        length = max((len(str(value)) for value in values), default=0)
        if field := self.find_field(name, _EXACT_TYPES, length):
            return field
        raise ConfigError(
            f"The field {name!r} of the OpenSearch index {self._index!r} cannot be filtered exactly. "
            "Map it, or one sub-field of it in every index, as a keyword with no normalizer "
            f"and no ignore_above under {length}."
        )


def _flatten_mapping(mapping: _FieldMapping, prefix: str) -> Iterator[tuple[str, _FieldMapping]]:
    for name, field in {**mapping.get("properties", {}), **mapping.get("fields", {})}.items():
        yield prefix + name, field
        yield from _flatten_mapping(field, f"{prefix}{name}.")


def _is_exact(field: _FieldMapping, types: Collection[str], value_length: int) -> bool:
    return (
        field.get("type") in types
        and "normalizer" not in field
        and value_length <= field.get("ignore_above", value_length)
    )


def read_source_values(source: Any, path: str) -> list[Any]:
    """Return a field's values in a document, which may write "a.b" as one key, objects or lists."""
    if isinstance(source, list):
        return [value for item in source for value in read_source_values(item, path)]
    if not path:
        return [] if source is None else [source]
    if not isinstance(source, dict):
        return []
    return [
        value
        for key, item in source.items()
        if path == key or path.startswith(f"{key}.")
        for value in read_source_values(item, path[len(key) + 1 :])
    ]
