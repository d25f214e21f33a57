"""The questions of a soak, and the fault that each one meets."""

import itertools
import random
import re
from collections.abc import Iterator
from dataclasses import dataclass

from fanfuse import Retrieval

ENTRIES = ("core", "answerer", "langchain", "llama_index", "server")
TENANTS = ("north", "south", "east", "west")
STORES = ("keyword", "vector")
_PLANNING_MODES = ("auto", "full", "classic")
MODES = (*_PLANNING_MODES, "fast")

LLM_FAULTS = ("429", "500", "cut", "drip", "silence")
LONG_429 = "429long"
"""Its Retry-After lies beyond the deadline."""
BLOCKED_STORE = "dead"
"""The blocking store never returns."""
FAULTS = (*LLM_FAULTS, "store hangs", "store fails", "both stores fail", "cancel")
_HEALTHY_PER_ROUND = 15
_LABEL = re.compile(r"case(\d+)x(\w+)")


@dataclass(frozen=True)
class Case:
    case_id: int
    entry: str
    is_async: bool
    fault: str | None = None
    mode: str = "full"
    tenant: str = TENANTS[0]
    store: str = STORES[0]
    """The one that a store's fault hits."""
    is_follow_up: bool = False
    is_popular: bool = False
    """All tenants ask a popular question in the same words, so it meets the plan cache."""
    cancel_after: float = 0.0
    """As a share of the deadline."""

    @property
    def has_llm_fault(self) -> bool:
        return self.fault in (*LLM_FAULTS, LONG_429)

    @property
    def has_answer_fault(self) -> bool:
        return self.has_llm_fault and self.entry in ("answerer", "server")

    @property
    def broken_stores(self) -> set[str]:
        if self.fault == "both stores fail":
            return set(STORES)
        return {self.store} if self.fault in ("store hangs", "store fails", BLOCKED_STORE) else set()

    @property
    def label(self) -> str:
        """A word of the question that tells the endpoint what to do, and that its rewrites repeat."""
        if self.has_llm_fault:
            return f"case{self.case_id}x{self.fault}"
        return f"case{self.case_id // 100}xpopular" if self.is_popular else f"case{self.case_id}xplain"

    @property
    def question(self) -> str:
        return f"Which shade fits the {self.label} lamp?"

    @property
    def history(self) -> list[dict[str, str]]:
        turns = [{"role": "user", "content": "I need a part."}, {"role": "assistant", "content": "Which?"}]
        return turns if self.is_follow_up else []

    @property
    def filter(self) -> dict[str, str]:
        return {"tenant": self.tenant}

    def __str__(self) -> str:
        driver = "async" if self.is_async else "sync"
        return f"#{self.case_id} ({self.entry}, {driver}, {self.mode}, {self.fault or 'no fault'})"


@dataclass
class Outcome:
    retrieval: Retrieval | None = None
    tenants: frozenset[str] = frozenset()
    """Of the passages, documents or nodes that the caller was handed."""
    error: BaseException | None = None
    was_cancelled: bool = False
    overrun: float = 0.0
    """Seconds past the deadline or the cancellation."""


def parse_label(text: str) -> re.Match[str]:
    """The label, in which group 1 is the number and group 2 the LLM's fault."""
    label = _LABEL.search(text)
    assert label, "the prompt lacks the question"
    return label


def list_entry_points() -> list[tuple[str, bool]]:
    return list(itertools.product(ENTRIES, (False, True)))


def generate_cases(seed: int) -> Iterator[Case]:
    """Endless shuffled rounds, in each of which every entry point gets every fault."""
    rng = random.Random(seed)
    case_ids = itertools.count()
    one_round = list(itertools.product(list_entry_points(), (*FAULTS, *[None] * _HEALTHY_PER_ROUND)))
    while True:
        for (entry, is_async), fault in rng.sample(one_round, len(one_round)):
            can_cancel = is_async or entry not in ("langchain", "llama_index")  # their sync calls only block
            yield Case(
                next(case_ids),
                entry,
                is_async,
                fault if can_cancel or fault != "cancel" else None,
                mode=rng.choice(_PLANNING_MODES if fault in LLM_FAULTS else MODES),
                tenant=rng.choice(TENANTS),
                store=rng.choice(STORES),
                is_follow_up=rng.random() < 0.25,
                is_popular=rng.random() < 0.3,
                cancel_after=rng.uniform(0, 0.4),
            )
