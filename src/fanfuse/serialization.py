"""Turns results into values that `json.dumps` accepts."""

import math
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any

from fanfuse.filters import Filter

MAX_DEPTH = 32


def to_json_safe(value: Any, _ancestors: tuple[int, ...] = ()) -> Any:
    """NaN and infinity become None; other objects, cycles and nesting past `MAX_DEPTH` become text."""
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if id(value) in _ancestors or len(_ancestors) >= MAX_DEPTH:
        return "..."
    ancestors = (*_ancestors, id(value))
    if isinstance(value, Filter):
        return value.to_dict()
    if is_dataclass(value):
        return {f.name: to_json_safe(getattr(value, f.name), ancestors) for f in fields(value) if f.repr}
    if isinstance(value, Mapping):
        return {str(key): to_json_safe(item, ancestors) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [to_json_safe(item, ancestors) for item in value]
    return to_json_safe(value.tolist(), ancestors) if hasattr(value, "tolist") else str(value)
