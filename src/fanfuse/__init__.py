"""Query fan-out RAG: rewrite a question, search in parallel, fuse with RRF, answer with citations."""

from typing import TYPE_CHECKING

from fanfuse.errors import ConfigError, FanfuseError, InputError, LLMError, SearchError
from fanfuse.filters import Filter
from fanfuse.fusion.rrf import rrf
from fanfuse.lazy import create_lazy_getattr
from fanfuse.types import Failure, Hit, Passage, Query, RankedList, Route, Scope, Usage, Vote

if TYPE_CHECKING:
    from fanfuse.generation.answer import Answer, Citation, Claim, Context, Evidence
    from fanfuse.generation.answerer import Answerer
    from fanfuse.models.openai_chat import OpenAIChat
    from fanfuse.planning.plan import Plan, PlannedQuery
    from fanfuse.retrieval.fanout import Fanout
    from fanfuse.retrieval.result import Retrieval
    from fanfuse.search.protocols import FusionStage, QuerySource, RankingStage
    from fanfuse.search.state import SearchState

__all__ = [
    "Answer",
    "Answerer",
    "Citation",
    "Claim",
    "ConfigError",
    "Context",
    "Evidence",
    "Failure",
    "FanfuseError",
    "Fanout",
    "Filter",
    "FusionStage",
    "Hit",
    "InputError",
    "LLMError",
    "OpenAIChat",
    "Passage",
    "Plan",
    "PlannedQuery",
    "Query",
    "QuerySource",
    "RankedList",
    "RankingStage",
    "Retrieval",
    "Route",
    "Scope",
    "SearchError",
    "SearchState",
    "Usage",
    "Vote",
    "rrf",
]
__getattr__ = create_lazy_getattr(
    __name__,
    {
        "Answer": "generation.answer",
        "Answerer": "generation.answerer",
        "Citation": "generation.answer",
        "Claim": "generation.answer",
        "Context": "generation.answer",
        "Evidence": "generation.answer",
        "Fanout": "retrieval.fanout",
        "OpenAIChat": "models.openai_chat",
        "FusionStage": "search.protocols",
        "Plan": "planning.plan",
        "PlannedQuery": "planning.plan",
        "QuerySource": "search.protocols",
        "RankingStage": "search.protocols",
        "SearchState": "search.state",
        "Retrieval": "retrieval.result",
    },
)
