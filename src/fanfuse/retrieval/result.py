"""The result of a retrieval."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from fanfuse.planning.plan import Plan
from fanfuse.retrieval.explanation import Explanation, build_explanation
from fanfuse.serialization import to_json_safe
from fanfuse.types import Failure, Hit, Mode, Passage, Query, RankedList, Scope, Usage


@dataclass(frozen=True, slots=True)
class Retrieval:
    """The hits for a question, with the queries, failures and costs behind them."""

    question: str
    hits: list[Hit]
    queries: list[Query] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)
    """What failed or timed out; empty when the result is complete."""
    standalone: str | None = None
    """A follow-up in words that need no history."""
    skipped_llm: str | None = None
    """Why the plan was not awaited, if the skip rule matched."""
    scopes: list[Scope] = field(default_factory=list)
    """The documents, sources and ranges of dates that queries were limited to."""
    notes: list[str] = field(default_factory=list)
    mode: Mode = "auto"
    rrf_k: float = 60
    searches: int = 0
    usage: Usage = field(default_factory=Usage)
    timings: dict[str, float] = field(default_factory=dict)
    """Seconds for plan, search, fuse, rerank and in total. Planning and searching overlap."""
    plan: Plan = field(default_factory=Plan, repr=False)
    lists: list[RankedList] = field(default_factory=list, repr=False, compare=False)
    """Every list that was fused. Like `plan` and `candidates`, it is not in the JSON."""
    candidates: Sequence[Passage] = field(default=(), repr=False, compare=False)
    """Every retrieved passage, indexed by candidate id."""

    def explain(self) -> Explanation:
        """Describe the votes behind each hit. A notebook renders the text as a table."""
        summary = [f"mode {self.mode}; a vote is worth weight / ({self.rrf_k:g} + rank)", *self.notes]
        if self.skipped_llm:
            summary.append(f"The LLM was not awaited: {self.skipped_llm}")
        summary += (
            f"Scope “{scope.text}”: {scope.where.to_dict() if scope.where else 'nothing matched'}"
            for scope in self.scopes
        )
        summary += (f"Failed: {failure}" for failure in self.failures)
        return build_explanation(self.question, summary, self.queries, self.hits)

    def to_dict(self) -> dict[str, Any]:
        values: dict[str, Any] = to_json_safe(self)
        return values

    def to_json(self, indent: int | None = None) -> str:
        return json.dumps(self.to_dict(), indent=indent)

    def _repr_html_(self) -> str:
        return self.explain()._repr_html_()
