"""The peer setups that are measured."""

import json
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from benchmarks import peers
from benchmarks.peers import Complete, Search
from benchmarks.quality.testbed import REWRITES

PEER_WINDOW = 50
PEER_TOP_K = 20
"""The length of a peer's ranking, and so the input of a reranker."""

type Searches = Mapping[str, Search]
type Rank = Callable[[str], list[str]]


@dataclass(frozen=True)
class Peer:
    library: str
    setup: str
    build: Callable[[Searches, Complete], Rank]

    @property
    def label(self) -> str:
        return f"{self.library} {self.setup}"

    def format_reply(self, rewrites: Sequence[str]) -> str:
        """Return the reply from which this peer's parser reads `rewrites`."""
        return json.dumps({"queries": list(rewrites)}) if self.library == "Haystack" else "\n".join(rewrites)


def _build_langchain_retrievers(searches: Searches) -> list[peers.LangChainSearch]:
    return [peers.LangChainSearch(search=search, k=PEER_WINDOW) for search in searches.values()]


def _map_to_ids(retrieve: Callable[[str], Sequence]) -> Rank:
    return lambda question: [document.id for document in retrieve(question)[:PEER_TOP_K]]


def _build_multi_query(searches: Searches, llm: Complete) -> Rank:
    multi_queries = [peers.build_multi_query(inner, llm) for inner in _build_langchain_retrievers(searches)]
    return _map_to_ids(peers.build_ensemble(multi_queries).invoke)


def _build_rag_fusion(c: int, searches: Searches, llm: Complete) -> Rank:
    """The RAG-Fusion recipe: MultiQueryRetriever's rewrites, and EnsembleRetriever's RRF over all lists."""
    retrievers = _build_langchain_retrievers(searches)
    rewrite = peers.build_multi_query(retrievers[0], llm).llm_chain

    def retrieve(question: str) -> Sequence:
        queries = [question, *rewrite.invoke({"question": question})]
        lists = [retriever.invoke(query) for query in queries for retriever in retrievers]
        return peers.build_ensemble(retrievers * len(queries), c).weighted_reciprocal_rank(lists)

    return _map_to_ids(retrieve)


def _build_query_fusion(mode: str, searches: Searches, llm: Complete) -> Rank:
    retrievers = [peers.LlamaIndexSearch(search, PEER_WINDOW) for search in searches.values()]
    fusion = peers.build_query_fusion(
        retrievers, llm, mode=mode, rewrites=REWRITES, top_k=PEER_TOP_K, use_async=False
    )
    return lambda question: [node.node_id for node in fusion.retrieve(question)]


def _build_query_expansion(mode: str, searches: Searches, llm: Complete) -> Rank:
    logging.getLogger("haystack").setLevel(logging.ERROR)  # it warns of every question without rewrites
    retrievers = [peers.HaystackSearch(search, PEER_WINDOW) for search in searches.values()]
    return _map_to_ids(
        peers.build_query_expansion(
            retrievers, llm, mode=mode, rewrites=REWRITES, top_k=PEER_TOP_K, join_every_list=True
        )
    )


_LLAMA_INDEX_PEERS = {
    mode: Peer("LlamaIndex", f"QueryFusionRetriever `{mode}`", partial(_build_query_fusion, mode))
    for mode in peers.LLAMA_INDEX_MODES
}
REFERENCE_PEER = _LLAMA_INDEX_PEERS["dist_based_score"]
PEERS = (
    Peer("LangChain", "MultiQueryRetriever in EnsembleRetriever", _build_multi_query),
    *(Peer("LangChain", f"RAG-Fusion recipe, c={c}", partial(_build_rag_fusion, c)) for c in (60, 5)),
    *_LLAMA_INDEX_PEERS.values(),
    Peer(
        "Haystack",
        "QueryExpander + DocumentJoiner, RRF",
        partial(_build_query_expansion, "reciprocal_rank_fusion"),
    ),
)
