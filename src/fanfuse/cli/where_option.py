"""Parses the values of `--where`."""

import json
import re
from collections.abc import Iterable
from typing import Any

from fanfuse.errors import ConfigError
from fanfuse.filters import Filter, intersect_filters

_EQUALITY = re.compile(r"""([^=!<>~{}\[\]"']+)=([^=]+)""")
_NUMBER = re.compile(r"-?(?:0|[1-9]\d{0,17})(?:\.\d+)?", re.ASCII)
_JSON_EXAMPLE = """'{"page": {"$gte": 3}}'"""


def parse_where_options(texts: Iterable[str]) -> Filter | None:
    """Intersect filters given as JSON or as `field=value`."""
    return intersect_filters(*(_parse_where(text.strip()) for text in texts))


def _parse_where(text: str) -> dict[str, Any]:
    if text.startswith("{"):
        try:
            where: dict[str, Any] = json.loads(text, object_pairs_hook=_build_object)
        except (ValueError, RecursionError) as error:
            raise ConfigError(
                f"--where {text!r:.200} is not a valid JSON filter: {error}. "
                f"In a shell, put it in single quotes: {_JSON_EXAMPLE}."
            ) from None
        return where
    if not (match := _EQUALITY.fullmatch(text)) or match[2].startswith(("<", ">", "~")):
        raise ConfigError(
            f"--where {text!r:.200} must be one FIELD=VALUE, or JSON such as {_JSON_EXAMPLE}. "
            "Repeat --where for several conditions."
        )
    field, value = match[1].strip(), match[2].strip()
    if len(value) > 1 and value[0] == value[-1] and value[0] in "\"'":
        return {field: value[1:-1]}
    # The text has no type: a page number is stored as a number, and a CSV cell as a string.
    is_literal = value in ("true", "false") or _NUMBER.fullmatch(value)
    return {field: {"$in": [value, json.loads(value)]} if is_literal else value}


def _build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result: dict[str, Any] = {}
    for key, value in pairs:
        if key in result:  # json.loads would keep only the last condition
            raise ValueError(f"the key {key!r:.80} occurs twice in one object; use $and or $in")
        result[key] = value
    return result
