"""The LlamaIndex adapter, over LlamaIndex retrievers."""

from functools import cache

from llama_index.core.retrievers import BaseRetriever
from llama_index.core.schema import NodeWithScore, TextNode

from benchmarks.soak.cases import Case, Outcome
from benchmarks.soak.entries import make_outcome
from fanfuse import Passage
from fanfuse.llama_index import FanoutRetriever, record_retrievals


class _Blocking(BaseRetriever):
    def __init__(self, store) -> None:
        super().__init__()
        self.store, self.similarity_top_k, self.filters = store, 2, None

    def _retrieve(self, query_bundle):
        return _to_nodes(self.store(query_bundle.query_str, self.similarity_top_k, filter=self._get_filter()))

    def _get_filter(self):
        return self.filters and {term.key: term.value for term in self.filters.filters}


class _Async(_Blocking):
    async def _aretrieve(self, query_bundle):
        query = query_bundle.query_str
        return _to_nodes(await self.store.acall(query, self.similarity_top_k, filter=self._get_filter()))


class Entry:
    stages = 1

    def __init__(self, stores, planner, writer, settings) -> None:
        retrievers = {s.name: kind(s) for kind, s in zip((_Blocking, _Async), stores, strict=True)}
        self._retriever = FanoutRetriever(retrievers, planner, **settings)

    def ask(self, case: Case) -> Outcome:
        with record_retrievals() as retrievals:
            nodes = self._configure_for_case(case).retrieve(case.question)
        return make_outcome(*retrievals, nodes)

    async def aask(self, case: Case) -> Outcome:
        with record_retrievals() as retrievals:
            nodes = await self._configure_for_case(case).aretrieve(case.question)
        return make_outcome(*retrievals, nodes)

    def _configure_for_case(self, case: Case) -> FanoutRetriever:
        return self._retriever.for_request(mode=case.mode, history=case.history, filter=case.filter)


def _to_nodes(passages) -> list[NodeWithScore]:
    return [NodeWithScore(node=_to_node(passage)) for passage in passages]


@cache
def _to_node(passage: Passage) -> TextNode:
    return TextNode(id_=passage.id, text=passage.text, metadata=passage.metadata)
