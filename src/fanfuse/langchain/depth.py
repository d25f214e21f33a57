"""Sets the number of results of a retriever that takes no argument for it."""

from typing import Any

from pydantic import BaseModel

from fanfuse.langchain.composition import AnyRunnable
from fanfuse.langchain.runnables import get_vector_store, is_instance_of

DEPTH_NAMES = ("k", "top_k")
_DEFAULT_FETCH_K = 20
_MAX_BEDROCK_RESULTS = 100


def has_depth_field(retriever: AnyRunnable) -> bool:
    return _get_depth_field(retriever) is not None


def copy_with_depth(retriever: AnyRunnable, k: int) -> AnyRunnable:
    """Return a copy that searches `k` deep, or `retriever` itself if none of its fields sets that."""
    if not isinstance(retriever, BaseModel):
        return retriever
    fields = vars(retriever)
    if name := _get_depth_field(retriever):
        return retriever if fields[name] == k else retriever.model_copy(update={name: k})
    if isinstance(fields.get("search_kwargs"), dict) and get_vector_store(retriever) is not None:
        arguments = {**fields["search_kwargs"], "k": k}
        if fields.get("search_type") == "mmr":
            raise_mmr_depth(arguments)
        return retriever.model_copy(update={"search_kwargs": arguments})
    if is_instance_of(retriever, {"langchain_aws.AmazonKnowledgeBasesRetriever"}):
        return retriever.model_copy(
            update={"retrieval_config": _set_bedrock_depth(fields["retrieval_config"], k)}
        )
    return retriever


def raise_mmr_depth(arguments: dict[str, Any]) -> None:
    """MMR selects from `fetch_k` candidates, so it returns no more than that."""
    if (arguments.get("fetch_k") or _DEFAULT_FETCH_K) < arguments["k"]:
        arguments["fetch_k"] = 2 * arguments["k"]


def _get_depth_field(retriever: AnyRunnable) -> str | None:
    fields = vars(retriever) if isinstance(retriever, BaseModel) else {}
    return next((name for name in DEPTH_NAMES if type(fields.get(name)) is int), None)


def _set_bedrock_depth(config: Any, k: int) -> dict[str, Any]:
    config = (
        config.model_dump(exclude_none=True, by_alias=True) if isinstance(config, BaseModel) else config or {}
    )
    name = (
        "managedSearchConfiguration"
        if "managedSearchConfiguration" in config
        else "vectorSearchConfiguration"
    )
    return {**config, name: {**config.get(name, {}), "numberOfResults": min(k, _MAX_BEDROCK_RESULTS)}}
