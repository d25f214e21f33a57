"""The results of packing and of answering."""

import json
from dataclasses import dataclass, field
from typing import Any, Literal

from fanfuse.retrieval.result import Retrieval
from fanfuse.serialization import to_json_safe
from fanfuse.types import Hit, Passage, Usage

type Status = Literal["answered", "partial", "not_found", "chat"]


@dataclass(frozen=True, slots=True)
class Citation:
    """A number in the answer, and the passage that it stands for."""

    number: int
    passage: Passage


@dataclass(frozen=True, slots=True)
class Evidence:
    """The part of a source that matches a claim. `quote` is `passage.text[start:end]`."""

    number: int
    passage: Passage
    quote: str
    start: int
    end: int


@dataclass(frozen=True, slots=True)
class Claim:
    """One sentence of an answer. `text` is `answer.text[start:end]`."""

    text: str
    start: int
    end: int
    evidence: list[Evidence] = field(default_factory=list)
    """Best first, and empty if no source matches. It is found by word overlap, so it is not proof."""
    unsupported: list[str] = field(default_factory=list)
    """The numbers, codes and quotations in `text` that appear in no source."""
    citations: list[Citation] = field(default_factory=list)
    """The sources that the LLM itself cited in this sentence."""
    unquoted: list[str] = field(default_factory=list)
    """The numbers, codes and quotations that are in a source, but in no quote or label of `evidence`."""


@dataclass(frozen=True, slots=True)
class _PackedPrompt:
    """An Answer is no Context, so that `isinstance` tells the two events apart."""

    retrieval: Retrieval
    sources: list[Hit] = field(default_factory=list)
    """The hits in the prompt, in its order. `[n]` in the answer stands for `sources[n - 1]`."""
    left_out: list[Hit] = field(default_factory=list)
    """The hits that did not fit the budget."""
    shortened: list[int] = field(default_factory=list)
    """The numbers of the sources of which only a part fits."""
    prompt_tokens: int = 0
    """The size of the whole prompt, as counted for the budget."""
    notes: list[str] = field(default_factory=list)
    """What the budget cost, in words."""
    excerpts: list[str] = field(default_factory=list, repr=False)
    """For each source, the part of its text that is in the prompt. It is not in the JSON."""

    def to_dict(self) -> dict[str, Any]:
        values: dict[str, Any] = to_json_safe(self)
        return values

    def to_json(self, indent: int | None = None) -> str:
        return json.dumps(self.to_dict(), indent=indent)


@dataclass(frozen=True, slots=True)
class Context(_PackedPrompt):
    """What the LLM is given to answer from."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Answer(_PackedPrompt):
    """The LLM's whole answer, and the context that it was written from."""

    text: str
    status: Status = "answered"
    claims: list[Claim] = field(default_factory=list)
    """The sentences of `text`, each with its evidence."""
    citations: list[Citation] = field(default_factory=list)
    """Each cited source once, in order of first mention."""
    unmatched: list[int] = field(default_factory=list)
    """Numbers that the LLM cited but that match no source."""
    usage: Usage = field(default_factory=Usage)
    """Of the plan and all rounds of the answer together."""
    timings: dict[str, float] = field(default_factory=dict)
    """Seconds for retrieve, pack, generate and attribute; from the question to first_token, and total."""
