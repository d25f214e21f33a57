"""Parses JSON within the nesting limit."""

import json
from typing import Any

from fanfuse.errors import InputError
from fanfuse.serialization import MAX_DEPTH


def parse_json(text: str, first_line: int = 1) -> Any:
    """Parse `text`, which starts at line `first_line` of its file."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        line = first_line + getattr(error, "lineno", 1) - 1
        cause = getattr(error, "msg", "too deeply nested, or too long a number")
        raise InputError(f"line {line} is not JSON ({cause}).") from None
    if text.count("{") + text.count("[") > MAX_DEPTH and _is_too_deep(value):
        raise InputError(
            f"the value at line {first_line} is nested deeper than the limit of {MAX_DEPTH} levels."
        )
    return value


def _is_too_deep(value: Any) -> bool:
    level: list[Any] = [[value]]
    for _ in range(MAX_DEPTH + 1):
        children = (
            child for parent in level for child in (parent.values() if type(parent) is dict else parent)
        )
        if not (level := [child for child in children if isinstance(child, dict | list)]):
            return False
    return True
