"""Checks on numeric arguments."""

import math
from numbers import Integral, Real

from fanfuse.errors import ConfigError

MAX_SECONDS = 86_400


def check_count(name: str, value: object, minimum: int, maximum: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or not minimum <= int(value) <= maximum:
        raise ConfigError(f"{name} must be a whole number from {minimum} to {maximum:,}, not {value!r}.")


def check_seconds(name: str, value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) <= MAX_SECONDS:
        raise ConfigError(f"{name} must be over 0 and up to {MAX_SECONDS:,} s, not {value!r}.")


def check_non_negative(name: str, value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        raise ConfigError(f"{name} must be a finite number of at minimum 0, not {value!r}.")
