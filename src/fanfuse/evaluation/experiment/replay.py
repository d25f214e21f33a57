"""A stand-in LLM for code that needs one. `Fanout.retrieve(plan=...)` injects a plan without it."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from fanfuse.types import Message


@dataclass(frozen=True, slots=True)
class Replay:
    """An LLM for one question, which answers every request with that question's rewrites."""

    question: str
    rewrites: Sequence[str]
    max_parallel_requests = 1

    def __call__(self, messages: list[Message]) -> str:
        # JSON keeps a rewrite with line breaks whole. The question alone means "nothing to add".
        queries = [" ".join(query.split()) for query in self.rewrites or [self.question]]
        return json.dumps(queries, ensure_ascii=False).replace(
            "<", "\\u003c"
        )  # no tag opens a reasoning block
