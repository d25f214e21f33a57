"""Every error the library raises on purpose.

FanfuseError
├── ConfigError   a setting, key, model name or option that no retry will fix
├── InputError    a question, history or file that cannot be used
├── SearchError   every search failed
└── LLMError      the LLM failed
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fanfuse.types import Failure


class FanfuseError(Exception):
    """The base of all fanfuse errors."""


class ConfigError(FanfuseError, ValueError):
    """A setting, key, model name or option that no retry will fix."""


class InputError(FanfuseError, ValueError):
    """A question, history or file that cannot be used."""


class SearchError(FanfuseError):
    """Every search failed; `failures` holds the causes."""

    def __init__(self, message: str, failures: Sequence[Failure] = ()) -> None:
        super().__init__(message)
        self.failures = list(failures)


class LLMError(FanfuseError):
    """The LLM failed. A retrieval survives this and lists it in `failures`; an answer cannot."""


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Turn a failed import inside the block into one that names the install command. The outermost wins."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"{error.name} is not installed. It comes with the '{extra}' extra: "
            f'pip install "fanfuse[{extra}]" (in a clone: pip install ".[{extra}]")',
            name=error.name,
        ) from error
