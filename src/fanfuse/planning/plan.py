"""The sub-queries for one question, as written by the LLM or injected by the caller."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

from fanfuse.errors import ConfigError
from fanfuse.limits import MAX_QUERY_CHARS
from fanfuse.types import Failure


@dataclass(frozen=True, slots=True)
class PlannedQuery:
    """One line of a plan: what to search for, and optionally where."""

    text: str
    scope: str | None = None
    """The name of a document or source to search in."""
    after: date | None = None
    """The first publication date to include."""
    before: date | None = None
    """The last publication date to include."""
    retrievers: Sequence[str] | None = None
    """The only retrievers that may receive `text`. None means all."""

    def __post_init__(self) -> None:
        if not isinstance(self.text, str) or not self.text.strip() or len(self.text) > MAX_QUERY_CHARS:
            raise ConfigError(
                f"A planned query needs a text of 1 to {MAX_QUERY_CHARS:,} characters, not {self.text!r:.80}."
            )
        for name, value, expected in (
            ("scope", self.scope, str),
            ("after", self.after, date),
            ("before", self.before, date),
        ):
            if not isinstance(value, expected | None):
                raise ConfigError(
                    f"A planned query's {name} must be a {expected.__name__}, not {value!r:.80}."
                )


@dataclass(frozen=True, slots=True, init=False)
class Plan:
    """The sub-queries for a question. A str in `queries` is converted to a `PlannedQuery`."""

    queries: tuple[PlannedQuery, ...]
    standalone: str | None
    """For a follow-up, the question in words that need no history."""
    needs_search: bool
    """False for small talk."""
    failures: Sequence[Failure]
    notes: Sequence[str]
    is_generated: bool
    """Whether an LLM wrote this injected plan, so that its scopes are checked against the conversation."""

    def __init__(
        self,
        queries: Sequence[PlannedQuery | str] = (),
        standalone: str | None = None,
        needs_search: bool = True,
        failures: Sequence[Failure] = (),
        notes: Sequence[str] = (),
        is_generated: bool = False,
    ) -> None:
        if isinstance(queries, str):
            raise ConfigError("A plan's queries must be a list, not one str.")
        planned = tuple(
            query if isinstance(query, PlannedQuery) else PlannedQuery(query) for query in queries
        )
        values = (planned, standalone, needs_search, tuple(failures), tuple(notes), is_generated)
        for name, value in zip(self.__dataclass_fields__, values, strict=True):
            object.__setattr__(self, name, value)
