"""Every setting of a retrieval, and the modes, which are named sets of defaults."""

from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from typing import TYPE_CHECKING, Any, TypedDict, cast

from fanfuse.arguments import check_count, check_non_negative, check_seconds
from fanfuse.errors import ConfigError
from fanfuse.filters import Where, intersect_filters
from fanfuse.limits import MAX_QUERY_CHARS
from fanfuse.types import Mode, Prompt, Reranker, Router

if TYPE_CHECKING:
    from fanfuse.planning.plan import Plan
    from fanfuse.search.protocols import FusionStage, QuerySource, RankingStage
else:  # these modules import this one, and `Settings.__annotations__` is evaluated at run time
    Plan = FusionStage = QuerySource = RankingStage = Any


class Settings(TypedDict, total=False):
    """The keyword arguments of `Fanout` and of both adapters."""

    mode: Mode
    where: Where
    top_k: int
    num_queries: int
    window: int
    rrf_k: float
    weights: Mapping[str, float] | Sequence[float] | None
    timeout: float | None
    max_concurrency: int
    router: Router | None

    description: str | None
    scopes: bool
    paraphrases: bool
    plan: Plan | None
    prompt: Prompt | None
    llm_requests: int
    short_follow_ups: bool
    plan_cache_size: int
    skip_llm: bool

    scope_fields: Sequence[str] | None
    document_field: str | None
    date_field: str | None

    merged_query: bool
    feedback: bool
    follow_names: bool
    adaptive_weights: bool
    document_prior: bool
    score_weight: float

    pin_identifiers: bool
    id_fields: Sequence[str]
    cover_parts: bool
    demote_near_copies: bool
    reranker: Reranker | Any
    rerank_depth: int

    query_sources: Sequence[QuerySource]
    fusion_stages: Sequence[FusionStage]
    ranking_stages: Sequence[RankingStage]


_CLASSIC: Settings = {
    "where": None,
    "top_k": 8,
    "num_queries": 4,
    "window": 20,
    "rrf_k": 60,
    "weights": None,
    "timeout": 30.0,
    "max_concurrency": 8,
    "router": None,
    "description": None,
    "scopes": False,
    "paraphrases": True,
    "plan": None,
    "prompt": None,
    "llm_requests": 1,
    "short_follow_ups": False,
    "plan_cache_size": 0,
    "skip_llm": False,
    "scope_fields": None,
    "document_field": None,
    "date_field": None,
    "merged_query": False,
    "feedback": False,
    "follow_names": False,
    "adaptive_weights": False,
    "document_prior": False,
    "score_weight": 0.0,
    "pin_identifiers": False,
    "id_fields": (),
    "cover_parts": False,
    "demote_near_copies": False,
    "reranker": None,
    "rerank_depth": 20,
    "query_sources": (),
    "fusion_stages": (),
    "ranking_stages": (),
}
_FULL: Settings = _CLASSIC | {
    "window": 40,
    "rrf_k": 5,
    "scopes": True,
    "plan_cache_size": 1024,
    "merged_query": True,
    "feedback": True,
    "follow_names": True,
    "adaptive_weights": True,
    "document_prior": True,
    "score_weight": 0.75,
    "pin_identifiers": True,
    "cover_parts": True,
    "demote_near_copies": True,
}
MODES: Mapping[str, Settings] = {
    "auto": _FULL | {"skip_llm": True, "paraphrases": False, "short_follow_ups": True},
    "full": _FULL,
    "fast": _FULL | {"num_queries": 0},
    "classic": _CLASSIC,
}

_EXTENSION_METHODS = {
    "query_sources": "propose_queries",
    "fusion_stages": "adjust_lists",
    "ranking_stages": "rank_hits",
}
_COUNT_RANGES = {
    "top_k": (1, 100_000),
    "num_queries": (0, 64),
    "window": (1, 100_000),
    "max_concurrency": (1, 1_000),
    "llm_requests": (1, 4),
    "plan_cache_size": (0, 10_000_000),
    "rerank_depth": (1, 100_000),
}


def resolve_settings(given: Settings, retrievers: Sequence[str]) -> Settings:
    """Validate `given`, and fill in its mode's defaults and a weight for each of `retrievers`."""
    for name in given.keys() - Settings.__annotations__.keys():
        raise ConfigError(f"Unknown setting {name!r}. {_suggest_name(name, list(Settings.__annotations__))}")
    mode = given.get("mode", "auto")
    if not isinstance(mode, str) or mode not in MODES:
        raise ConfigError(f"Unknown mode {mode!r}. {_suggest_name(str(mode), list(MODES))}")
    settings = MODES[mode] | given | {"mode": mode}
    _validate_settings(cast(dict[str, Any], settings), given)
    settings["where"] = intersect_filters(settings["where"])
    if "window" not in given:
        settings["window"] = max(settings["window"], settings["top_k"])
    if settings["plan"] is not None and "skip_llm" not in given:
        settings["skip_llm"] = False
    if mode == "fast":
        settings["num_queries"] = 0
    settings["weights"] = _resolve_weights(settings["weights"], retrievers)
    return settings


def get_fusion_depth(settings: Settings) -> int:
    """Return the number of hits that fusion passes to the reranker or the result."""
    return max(settings["top_k"], 0 if settings["reranker"] is None else settings["rerank_depth"])


def check_retriever_names(names: Sequence[str], known: Sequence[str], context: str) -> None:
    for name in names:
        if name not in known:
            raise ConfigError(
                f"{context} names the unknown retriever {name!r}. {_suggest_name(str(name), known)}"
            )


def _validate_settings(settings: dict[str, Any], given: Settings) -> None:
    for name in given:
        value = settings[name]
        if name in _COUNT_RANGES:
            check_count(name, value, *_COUNT_RANGES[name])
        elif Settings.__annotations__[name] is bool and not isinstance(value, bool):
            raise ConfigError(f"{name} must be True or False, not {value!r}.")
        elif (method := _EXTENSION_METHODS.get(name)) and not (
            isinstance(value, list | tuple) and all(hasattr(item, method) for item in value)
        ):
            raise ConfigError(f"{name} must be a list of objects with a {method} method, not {value!r:.80}.")
    check_non_negative("rrf_k", settings["rrf_k"])
    check_non_negative("score_weight", settings["score_weight"])
    if settings["score_weight"] > 1:
        raise ConfigError(f"score_weight must be from 0 to 1, not {settings['score_weight']!r}.")
    if settings["timeout"] is not None:
        check_seconds("timeout", settings["timeout"])
    for name, example in (("id_fields", "sku"), ("scope_fields", "title")):
        fields = () if name == "scope_fields" and settings[name] is None else settings[name]
        if not isinstance(fields, list | tuple) or not all(map(_is_field_name, fields)):
            raise ConfigError(
                f'{name} must be a list of metadata names, such as ["{example}"], not {fields!r}.'
            )
    for name in ("document_field", "date_field"):
        if settings[name] is not None and not _is_field_name(settings[name]):
            raise ConfigError(f"{name} must be one metadata name, not {settings[name]!r:.80}.")
    if not (
        settings["prompt"] is None or isinstance(settings["prompt"], str) or callable(settings["prompt"])
    ):
        raise ConfigError(f"prompt must be a str or a function, not {type(settings['prompt']).__name__}.")
    description = settings["description"]
    if description is not None and not (isinstance(description, str) and len(description) <= MAX_QUERY_CHARS):
        raise ConfigError(f"description must be a str of at most {MAX_QUERY_CHARS:,} characters.")
    if not (settings["router"] is None or callable(settings["router"])):
        raise ConfigError(f"router must be a function, not {type(settings['router']).__name__}.")


def _is_field_name(value: object) -> bool:
    return isinstance(value, str) and value != "" and not value.startswith("$")


def _resolve_weights(
    weights: Mapping[str, float] | Sequence[float] | None, retrievers: Sequence[str]
) -> dict[str, float]:
    if isinstance(weights, list | tuple) and len(weights) == len(retrievers):
        weights = dict(zip(retrievers, weights, strict=True))
    if weights is not None and not isinstance(weights, Mapping):
        raise ConfigError(f"weights must map names to numbers, or list one for each of {list(retrievers)}.")
    check_retriever_names(list(weights or ()), retrievers, "weights")
    by_name = dict.fromkeys(retrievers, 1.0) | dict(weights or {})
    for name, weight in by_name.items():
        check_non_negative(f"The weight of {name!r}", weight)
    if not any(by_name.values()):
        raise ConfigError("At least one retriever needs a weight above 0.")
    return by_name


def _suggest_name(name: str, known: Sequence[str]) -> str:
    close = get_close_matches(name, known, n=1)
    return f"Did you mean {close[0]!r}?" if close else f"Choose from: {', '.join(known)}."
