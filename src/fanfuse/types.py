"""The values that flow through plan, search, fuse, pack and answer."""

from collections.abc import AsyncIterable, Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import Any, Literal

from fanfuse.filters import Filter

type Message = dict[str, str]
"""A chat message: `{"role": ..., "content": ...}`."""

type Reply = str | Iterable[str] | AsyncIterable[str]
type LLM = Callable[[list[Message]], Reply | Awaitable[Reply]]
type Prompt = str | Callable[[str, list[Message], int], list[Message]]
"""A template, or a function of the question, the history and the number of queries."""

type QueryKind = Literal["original", "rewrite", "merged", "feedback", "custom"]
type Mode = Literal["auto", "full", "fast", "classic"]
type Stage = Literal["plan", "search", "rerank"]

DERIVED_RETRIEVER = "fanfuse"
"""The `retriever` of a list that was derived from other lists. Its `provenance` says how."""
FILE_LABEL = "file_label"
"""The metadata key that distinguishes equal pages of two manuals. It is searched and shown to the LLM."""


class Provenance(StrEnum):
    """How a ranked list was produced."""

    SEARCH = auto()
    QUESTION_TITLE = auto()
    """A passage whose title is in the question."""
    TITLE_LINK = auto()
    """Passages whose titles are in a top passage."""
    CENTROID = auto()
    """The top passages, by similarity to their centroid."""
    SCOPE = auto()
    """Passages inside a scope, or the best passage of each scope."""
    DOCUMENT = auto()
    """Passages from the document of a better passage, or next to one."""


@dataclass(frozen=True, slots=True)
class Passage:
    """A text that a retriever returned. Only `text` is required."""

    text: str
    id: str | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict, hash=False)
    score: float | None = None
    native: Any = field(default=None, repr=False, compare=False)
    """The original Document or node, so that an adapter can return it with all its fields."""
    hidden_keys: Sequence[str] = field(default=(), repr=False, compare=False)
    """The metadata that its store keeps out of prompts."""

    def __post_init__(self) -> None:
        if self.metadata is None:
            object.__setattr__(self, "metadata", {})


type Retriever = Callable[..., Iterable[Passage] | Awaitable[Iterable[Passage]]]
"""`retriever(query, k, **options)`, sync or async, best first."""

type Reranking = Iterable[float] | Iterable[Passage] | Iterable[tuple[int, Passage]]
type Reranker = Callable[[str, list[Passage]], Reranking | Awaitable[Reranking]]
"""`reranker(question, passages)`: one score per passage, or the passages to keep, best first."""


@dataclass(frozen=True, slots=True)
class Query:
    """One text to search."""

    text: str
    kind: QueryKind = "custom"
    where: Filter | None = None
    """The filter that it is searched with, which includes the request's."""
    scope: str | None = field(default=None, compare=False, kw_only=True)
    """The `Scope.text` that narrowed `where`."""
    weight: float = field(default=1.0, repr=False, compare=False)
    """Multiplies the RRF weight of its lists."""
    retrievers: Sequence[str] | None = field(default=None, repr=False, compare=False)
    """The only retrievers that may receive `text`. None means all."""


@dataclass(frozen=True, slots=True)
class Scope:
    """A document, source or range of dates that a query was limited to."""

    text: str
    """The name as the plan gives it or, without a name, the dates."""
    where: Filter | None = None
    """The filter that it resolved to, without the request's. None if nothing matched."""


@dataclass(frozen=True, slots=True, eq=False)
class RankedList:
    """What one retriever returned for one query, and its RRF weight."""

    query: Query
    retriever: str
    candidates: Mapping[int, Passage]
    """By candidate id, best first."""
    weight: float = 1.0
    provenance: Provenance = Provenance.SEARCH
    points: Sequence[float] | None = None
    """One for each candidate, instead of the points that follow from its rank and `weight`."""

    @property
    def passages(self) -> list[Passage]:
        return list(self.candidates.values())


@dataclass(slots=True)  # not frozen, which would triple the cost of the many that a result holds
class Vote:
    """One list's support for a hit. A hit's score is the sum of its votes' `points`."""

    query: str
    kind: QueryKind
    retriever: str
    rank: int
    weight: float
    score: float | None
    """The retriever's own score."""
    points: float
    provenance: Provenance = Provenance.SEARCH
    where: Filter | None = field(default=None, repr=False)
    """The filter of the query."""


@dataclass(frozen=True, slots=True)
class Hit:
    """A fused passage, with the votes and rules that determined its rank."""

    passage: Passage
    score: float
    votes: Sequence[Vote]
    pinned: str | None = None
    """The code in the question that identifies this passage."""
    ambiguous: Mapping[str, Any] | None = None
    """Set when several passages share that code: the values that distinguish this one."""
    covers: Sequence[str] = ()
    """The parts of a compound question for which this is the best passage."""
    near_copies: Sequence[Passage] = ()
    """Near-duplicates of this passage, which were moved behind the distinct hits."""
    rerank_score: float | None = None
    candidate_id: int = field(default=-1, repr=False)
    """The passage's index in the request's candidate pool."""
    duplicate_of: int | None = field(default=None, repr=False)
    """The candidate id of the hit that has this passage in its `near_copies`."""

    @property
    def protected(self) -> bool:
        """Whether the top-k cut, the reranker and the token budget drop other hits first."""
        return self.pinned is not None or bool(self.covers)


@dataclass(frozen=True, slots=True)
class Failure:
    """Something that failed or timed out, and so is missing from a result."""

    stage: Stage
    message: str
    retriever: str | None = None
    query: str | None = None
    timed_out: bool = False

    def __str__(self) -> str:
        location = f"{self.stage} in {self.retriever}" if self.retriever else self.stage
        return f"{location}: {self.message}"


@dataclass(frozen=True, slots=True)
class Usage:
    """LLM requests and tokens."""

    requests: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    estimated: bool = False
    """True when some request reported no count, as with a stream that was closed early."""

    def __add__(self, other: Usage) -> Usage:
        return Usage(
            self.requests + other.requests,
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.estimated or other.estimated,
        )


@dataclass(frozen=True, slots=True)
class Route:
    """A router's choice for one question. What it leaves out stays as configured."""

    mode: Mode | None = None
    retrievers: Sequence[str] | None = None


type Router = Callable[[str], Route | Mode | Awaitable[Route | Mode | None] | None]
