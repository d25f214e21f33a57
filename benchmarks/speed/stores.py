"""Real search results, recorded once and served after a sleep, in the form that each library takes."""

import asyncio
import json
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from benchmarks.peers import Search  # first, as it turns Haystack's telemetry off

# isort: split
import haystack
from langchain_core.documents import Document
from langchain_core.retrievers import BaseRetriever as LangChainRetriever
from llama_index.core.retrievers import BaseRetriever as LlamaIndexRetriever
from llama_index.core.schema import NodeWithScore, QueryBundle, TextNode
from llama_index.core.vector_stores import MetadataFilter, MetadataFilters

from fanfuse import Filter, Passage
from fanfuse.filters import And, intersect_filters
from fanfuse.llama_index import register_filter_translator

TENANT_FILTER = {"tenant": "acme", "access_level": {"$lte": 3}}
"""Every recorded passage matches it, so it adds the cost of the check and changes no result."""
_TENANT_METADATA = {"tenant": "acme", "access_level": 2}
_TENANT_CONDITIONS = intersect_filters(TENANT_FILTER).list_comparisons()


class RecordedSearch:
    """Records the results of `search`. A pickled copy has the results only, and fails on a new search."""

    def __init__(self, search: Search | None) -> None:
        self._search = search
        self._results: dict[tuple[str, int, str], Sequence[Passage]] = {}
        self._metadata: dict[str, dict[str, Any]] = {}

    def __call__(self, query: str, k: int, encoded_filter: str) -> Sequence[Passage]:
        key = query, k, encoded_filter
        if key not in self._results:
            if self._search is None:
                raise LookupError(f"The search {key} was not recorded.")
            passages = self._search(query, k, intersect_filters(json.loads(encoded_filter)))
            self._results[key] = list(map(self._add_metadata, passages))
        return self._results[key]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_search": None}

    def list_passages(self) -> Iterable[Passage]:
        return {passage.id: passage for results in self._results.values() for passage in results}.values()

    def _add_metadata(self, passage: Passage) -> Passage:
        metadata = {**passage.metadata, **_TENANT_METADATA, "id": passage.id}  # EnsembleRetriever's id_key
        return replace(passage, metadata=self._metadata.setdefault(passage.id, metadata))


@cache
def encode_filter(where: Filter | None) -> str:
    """Return `where` as JSON, without the conditions of `TENANT_FILTER`."""
    conjuncts = where.operands if isinstance(where, And) else [where]
    remainder = intersect_filters(*(c for c in conjuncts if c not in _TENANT_CONDITIONS))
    return json.dumps(remainder and remainder.to_dict())


_NO_FILTER = encode_filter(None)


class Store:
    """A sync and an async search that only sleep, so that no system is slowed by its retrievers."""

    def __init__(self, recording: RecordedSearch, latency_seconds: float) -> None:
        self.search_count = 0
        self._recording = recording
        self._latency_seconds = latency_seconds

    def __call__(self, query: str, k: int, where: Filter | None = None) -> Sequence[Passage]:
        return self.search(query, k, encode_filter(where))

    async def acall(self, query: str, k: int, where: Filter | None = None) -> Sequence[Passage]:
        return await self.asearch(query, k, encode_filter(where))

    def search(self, query: str, k: int, encoded_filter: str) -> Sequence[Passage]:
        self.search_count += 1
        if self._latency_seconds:
            time.sleep(self._latency_seconds)
        return self._recording(query, k, encoded_filter)

    async def asearch(self, query: str, k: int, encoded_filter: str) -> Sequence[Passage]:
        self.search_count += 1
        await asyncio.sleep(self._latency_seconds)
        return self._recording(query, k, encoded_filter)

    def build_converter(self, convert: Callable[[Passage], Any]) -> Callable[[Passage], Any]:
        """Convert the recorded passages in advance, as that work is the store's and not the caller's."""
        converted = {passage.id: convert(passage) for passage in self._recording.list_passages()}
        return lambda passage: converted.get(passage.id) or convert(passage)


class LangChainStore(LangChainRetriever):
    store: Any
    k: int
    accepts_feedback: bool = True
    convert: Callable[[Passage], Document]

    def __init__(self, store: Store, k: int) -> None:
        convert = store.build_converter(lambda p: Document(p.text, id=p.id, metadata=p.metadata))
        super().__init__(store=store, k=k, convert=convert)

    def _get_relevant_documents(self, query: str, where: Filter | None = None) -> list[Document]:
        return list(map(self.convert, self.store(query, self.k, where)))

    async def _aget_relevant_documents(self, query: str, where: Filter | None = None) -> list[Document]:
        return list(map(self.convert, await self.store.acall(query, self.k, where)))


class LlamaIndexStore(LlamaIndexRetriever):
    accepts_feedback = True

    def __init__(self, store: Store, k: int) -> None:
        super().__init__()
        self.similarity_top_k = k
        self.filters: MetadataFilters | None = None
        self._store = store
        self._convert = store.build_converter(lambda p: TextNode(text=p.text, id_=p.id, metadata=p.metadata))

    def _retrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        return self._to_nodes(self._store.search(*self._get_arguments(query_bundle)))

    async def _aretrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        return self._to_nodes(await self._store.asearch(*self._get_arguments(query_bundle)))

    def _get_arguments(self, query_bundle: QueryBundle) -> tuple[str, int, str]:
        encoded_filter = self.filters.filters[0].value if self.filters else _NO_FILTER
        return query_bundle.query_str, self.similarity_top_k, encoded_filter

    def _to_nodes(self, passages: Sequence[Passage]) -> list[NodeWithScore]:
        """The wrappers are new for each search, because LlamaIndex overwrites their scores."""
        return [NodeWithScore(node=self._convert(passage), score=passage.score) for passage in passages]


register_filter_translator(
    LlamaIndexStore,
    lambda where: MetadataFilters(filters=[MetadataFilter(key="where", value=encode_filter(where))]),
)


class HaystackStore:
    def __init__(self, store: Store, k: int) -> None:
        self._store, self._k = store, k

    async def run_async(self, query: str) -> dict[str, list[haystack.Document]]:
        passages = await self._store.acall(query, self._k)
        return {
            "documents": [
                haystack.Document(id=p.id, content=p.text, meta=p.metadata, score=p.score) for p in passages
            ]
        }
