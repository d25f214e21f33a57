"""Wraps a LlamaIndex node postprocessor as a fanfuse reranker."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from llama_index.core.postprocessor.types import BaseNodePostprocessor
from llama_index.core.schema import NodeWithScore, QueryBundle

from fanfuse.adapters.wrapper import index_reranked_passages
from fanfuse.errors import ConfigError
from fanfuse.llama_index.concurrency import overrides_method
from fanfuse.llama_index.convert import to_node, to_nodes, to_passages
from fanfuse.types import Passage, Reranker

type _IndexedPassages = list[tuple[int, Passage]]


def as_reranker(postprocessor: Any) -> Reranker:
    if not isinstance(postprocessor, BaseNodePostprocessor):
        raise ConfigError(f"A {type(postprocessor).__name__} is not a node postprocessor.")
    return _PostprocessorWrapper(postprocessor)


class _PostprocessorWrapper:
    def __init__(self, postprocessor: BaseNodePostprocessor) -> None:
        self.wrapped = postprocessor
        if overrides_method(postprocessor, BaseNodePostprocessor, "_apostprocess_nodes"):
            self.acall = self._acall

    def __call__(self, question: str, passages: list[Passage]) -> _IndexedPassages:
        nodes = self.wrapped.postprocess_nodes(_to_ranked_nodes(passages), QueryBundle(question))
        return _match_results(passages, nodes)

    async def _acall(self, question: str, passages: list[Passage]) -> _IndexedPassages:
        nodes = await self.wrapped.apostprocess_nodes(_to_ranked_nodes(passages), QueryBundle(question))
        return _match_results(passages, nodes)


def _to_ranked_nodes(passages: list[Passage]) -> list[NodeWithScore]:
    """A postprocessor may rebuild a node and change its text, so each carries its rank in its metadata."""
    return to_nodes([(passage, {"rank": rank}) for rank, passage in enumerate(passages, 1)])


def _match_results(passages: list[Passage], nodes: Iterable[NodeWithScore]) -> _IndexedPassages:
    pairs = []
    for index, returned in index_reranked_passages(to_passages(nodes)):
        # The original keeps its id and hidden keys, which a rebuilt node has lost.
        passage = replace(
            passages[index], text=returned.text, metadata=returned.metadata, score=returned.score
        )
        if passage.text != passages[index].text:  # the store's node still has the unredacted text
            passage = replace(passage, native=to_node(passage, {}))
        pairs.append((index, passage))
    return pairs
