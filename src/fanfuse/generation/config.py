"""The arguments and the shared state of an `Answerer`."""

from dataclasses import dataclass

from fanfuse.generation.sources import SourceFormatter
from fanfuse.generation.tokens import Tokenizer
from fanfuse.retrieval.fanout import Fanout
from fanfuse.types import LLM


@dataclass(slots=True)
class ModelState:
    """What an `Answerer` has learned about its LLM from earlier replies."""

    tokenizer: Tokenizer
    omits_opening_tag: bool | None = None


@dataclass(frozen=True, slots=True)
class AnswerConfig:
    """The arguments of an `Answerer`, for one request."""

    fanout: Fanout
    llm: LLM
    max_context_tokens: int | None
    instructions: str | None
    timeout: float | None
    nothing_found: str
    max_rounds: int
    formatter: SourceFormatter
    model: ModelState
