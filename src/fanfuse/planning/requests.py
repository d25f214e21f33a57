"""Sends the LLM requests for one plan and assembles the plan from their replies."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from fanfuse.history import format_transcript
from fanfuse.planning.plan import Plan, PlannedQuery
from fanfuse.planning.reply_parser import ReplyParser, get_planned_query_key
from fanfuse.planning.small_talk import may_be_small_talk
from fanfuse.runtime.job import Job, JobEvent
from fanfuse.runtime.llm_errors import raise_if_llm_misconfigured
from fanfuse.runtime.redaction import describe_error
from fanfuse.runtime.runner import Runner
from fanfuse.types import LLM, Failure, Message, Usage

_USAGE_TIMEOUT_SECONDS = 0.1
"""How long to wait after the last query for the end of the stream, which reports the token usage."""


@dataclass(eq=False)
class _Reply:
    parser: ReplyParser
    queries: list[PlannedQuery] = field(default_factory=list)
    end_time: float = math.inf
    """When the reply ended, or when it counts as ended."""
    failure: Failure | None = None


class PlanRequests:
    """`query_count` is divided evenly among the requests."""

    def __init__(
        self,
        runner: Runner,
        llm: LLM,
        requests: Sequence[list[Message]],
        question: str,
        history: Sequence[Message],
        query_count: int,
        deadline: float | None,
    ) -> None:
        self._runner = runner
        self._question = question
        self._is_follow_up = bool(history)
        self._replies: dict[Job, _Reply] = {}
        for index, messages in enumerate(requests):
            limit = len(range(index, query_count, len(requests)))
            parser = ReplyParser(question, limit, format_transcript(history))
            # Only one request retries, so that a rate limit does not multiply the retries.
            job = Job("plan", llm, (messages,), deadline=deadline, reader=parser, may_retry=index == 0)
            self._replies[runner.start(job)] = _Reply(parser)

    @property
    def usage(self) -> Usage:
        return sum((job.get_llm_usage() for job in self._replies), Usage())

    @property
    def failures(self) -> list[Failure]:
        return list(dict.fromkeys(reply.failure for reply in self._replies.values() if reply.failure))

    @property
    def queries(self) -> list[PlannedQuery]:
        """The distinct queries that have arrived."""
        queries = (query for reply in self._replies.values() for query in reply.queries)
        return list({get_planned_query_key(query): query for query in queries}.values())

    @property
    def end_time(self) -> float:
        return max(reply.end_time for reply in self._replies.values())

    def handle_event(self, event: JobEvent) -> None:
        if (reply := self._replies.get(event.job)) is None:
            return
        reply.queries += event.items
        is_full = len(reply.queries) >= reply.parser.limit
        if event.done or is_full:
            reply.end_time = min(
                reply.end_time, time.monotonic() + (0 if event.done else _USAGE_TIMEOUT_SECONDS)
            )
        if event.error is not None and not is_full:
            raise_if_llm_misconfigured(event.error)
            timed_out = isinstance(event.error, TimeoutError)
            reply.failure = Failure("plan", describe_error(event.error), timed_out=timed_out)

    def build_plan(self, *extra_failures: Failure) -> Plan:
        queries, failures = self.queries, [*self.failures, *extra_failures]
        parser = next(iter(self._replies.values())).parser
        if parser.has_no_search_marker and not queries and not failures:
            if may_be_small_talk(self._question):
                return Plan(
                    needs_search=False, notes=["The planner saw small talk, so nothing was retrieved."]
                )
            return Plan(
                notes=["The planner replied NONE, but the message was searched as it is not small talk."]
            )
        if not (queries or failures or parser.opened_with_question):
            failures = [Failure("plan", "the LLM's reply held no query")]
        standalone = None
        if self._is_follow_up and (parser.opened_with_question or queries):
            standalone = self._question if parser.opened_with_question else queries[0].text
        return Plan(queries, standalone, failures=failures)

    def close(self) -> None:
        for job in self._replies:
            self._runner.cancel(job)
