"""The questions of several data sets, each with the replies that the replayed LLM gives to it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, zip_longest

from benchmarks.quality.plans import PlanLine
from benchmarks.quality.testbed import REWRITES, Testbed
from benchmarks.speed.stores import RecordedSearch
from fanfuse.metadata import parse_date
from fanfuse.planning.plan import PlannedQuery
from fanfuse.planning.plan_lines import format_plan_line
from fanfuse.types import Message


@dataclass(frozen=True)
class Request:
    data_set: str
    question: str
    history: Sequence[Message] | None
    plan_lines: Sequence[str]
    rewrites: Sequence[str]
    peer_rewrites: Sequence[str]


type ReplyFormatter = Callable[[Request], str]


@dataclass(frozen=True)
class Workload:
    requests: Sequence[Request]
    """The data sets alternate, so any prefix has a similar share of each."""
    descriptions: Mapping[str, str | None]
    """By data set."""
    searches: Mapping[str, Mapping[str, RecordedSearch]] = field(repr=False)
    """By data set and retriever."""

    def take_first(self, count: int | None) -> Workload:
        return replace(self, requests=self.requests[:count])

    def format_replies(self, format_reply: ReplyFormatter) -> dict[str, str]:
        return {request.question: format_reply(request) for request in self.requests}


def build_workload(testbeds: Sequence[Testbed]) -> Workload:
    """Replies are looked up by the question's text, so a repeated text is left out."""
    requests: dict[str, Request] = {}
    for request in filter(None, chain.from_iterable(zip_longest(*map(_list_requests, testbeds)))):
        requests.setdefault(request.question, request)
    return Workload(
        list(requests.values()),
        {testbed.name: testbed.description for testbed in testbeds},
        {t.name: {name: RecordedSearch(search) for name, search in t.searches.items()} for t in testbeds},
    )


def format_plan(request: Request) -> str:
    return "\n".join(request.plan_lines)


def format_plan_with_paraphrases(request: Request) -> str:
    """The recorded plans have no paraphrases, so the generic rewrites fill the remaining lines."""
    lines = list(dict.fromkeys([*request.plan_lines, *request.rewrites]))
    return "\n".join(lines[: max(REWRITES, len(request.plan_lines))])


def format_peer_rewrites(request: Request) -> str:
    return "\n".join(request.peer_rewrites)


def _list_requests(testbed: Testbed) -> list[Request]:
    columns = (
        testbed.questions,
        testbed.replies,
        testbed.rewrites,
        testbed.long_rewrites or testbed.rewrites,
    )
    return [
        Request(
            testbed.name,
            question.text.strip(),
            question.history,
            reply.splitlines() if isinstance(reply, str) else list(map(_format_line, reply)),
            rewrites,
            peer_rewrites,
        )
        for question, reply, rewrites, peer_rewrites in zip(*columns, strict=True)
        if peer_rewrites
    ]


def _format_line(line: PlanLine) -> str:
    text = line.get("question") or line["query"]
    after, before = (parse_date(line.get(key)) for key in ("after", "before"))
    return format_plan_line(PlannedQuery(text, line.get("scope"), after, before))
