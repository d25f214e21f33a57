"""The real LangChain, LlamaIndex and Haystack classes, built over plain functions.

A search is `search(query, k) -> list[Passage]`, and an LLM is either the framework's own object or
`complete(prompt) -> str`. Every search makes new documents, because LlamaIndex overwrites the scores
of the nodes that it is given.
"""

import os
from collections.abc import Callable, Sequence
from typing import Any

os.environ.setdefault("HAYSTACK_TELEMETRY_ENABLED", "False")  # Haystack reads this on import

import haystack
from haystack.components.joiners import DocumentJoiner
from haystack.components.query import QueryExpander
from haystack.components.retrievers import MultiQueryTextRetriever
from haystack.dataclasses import ChatMessage
from langchain_classic.retrievers import EnsembleRetriever, MultiQueryRetriever
from langchain_core.documents import Document
from langchain_core.retrievers import BaseRetriever as LangChainRetriever
from langchain_core.runnables import Runnable, RunnableLambda
from llama_index.core.llms import LLM, CompletionResponse, CustomLLM, LLMMetadata
from llama_index.core.retrievers import BaseRetriever as LlamaIndexRetriever
from llama_index.core.retrievers import QueryFusionRetriever
from llama_index.core.schema import NodeWithScore, QueryBundle, TextNode

from fanfuse import Passage

Search = Callable[[str, int], Sequence[Passage]]
Complete = Callable[[str], str]

LLAMA_INDEX_MODES = ("simple", "reciprocal_rerank", "relative_score", "dist_based_score")


class LangChainSearch(LangChainRetriever):
    search: Search
    k: int

    def _get_relevant_documents(self, query: str) -> list[Document]:
        # No score in the metadata: MultiQueryRetriever would take a passage with two scores for two.
        return [Document(p.text, id=p.id, metadata={"id": p.id}) for p in self.search(query, self.k)]


def build_ensemble(retrievers: Sequence[LangChainRetriever], c: int = 60) -> EnsembleRetriever:
    return EnsembleRetriever(retrievers=list(retrievers), c=c, id_key="id")


def build_multi_query(
    retriever: LangChainRetriever, llm: Runnable | Complete, *, include_original: bool = True
) -> MultiQueryRetriever:
    model = llm if isinstance(llm, Runnable) else RunnableLambda(lambda prompt: llm(prompt.to_string()))
    return MultiQueryRetriever.from_llm(retriever, model, include_original=include_original)


class LlamaIndexSearch(LlamaIndexRetriever):
    def __init__(self, search: Search, k: int) -> None:
        super().__init__()
        self._search, self._k = search, k

    def _retrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        # Fusion goes by text and metadata, so without the id two documents with one text would be merged.
        return [
            NodeWithScore(node=TextNode(text=p.text, id_=p.id, metadata={"id": p.id}), score=p.score)
            for p in self._search(query_bundle.query_str, self._k)
        ]


class _LlamaIndexLLM(CustomLLM):
    reply: Complete

    @property
    def metadata(self) -> LLMMetadata:
        return LLMMetadata()

    def complete(self, prompt: str, formatted: bool = False, **kwargs: Any) -> CompletionResponse:
        return CompletionResponse(text=self.reply(prompt))

    def stream_complete(self, prompt: str, formatted: bool = False, **kwargs: Any) -> Any:
        yield self.complete(prompt)


def build_query_fusion(
    retrievers: Sequence[LlamaIndexRetriever],
    llm: LLM | Complete,
    *,
    mode: str,
    rewrites: int,
    top_k: int,
    use_async: bool = True,
) -> QueryFusionRetriever:
    return QueryFusionRetriever(
        list(retrievers),
        llm if isinstance(llm, LLM) else _LlamaIndexLLM(reply=llm),
        mode=mode,
        num_queries=rewrites + 1,  # it counts the question
        similarity_top_k=top_k,
        use_async=use_async,
    )


@haystack.component
class HaystackSearch:
    def __init__(self, search: Search, k: int) -> None:
        self._search, self._k = search, k

    @haystack.component.output_types(documents=list[haystack.Document])
    def run(self, query: str) -> dict[str, list[haystack.Document]]:
        results = self._search(query, self._k)
        return {"documents": [haystack.Document(id=p.id, content=p.text, score=p.score) for p in results]}


class _HaystackLLM:
    def __init__(self, complete: Complete) -> None:
        self._complete = complete

    def run(self, messages: list[ChatMessage]) -> dict[str, list[ChatMessage]]:
        return {"replies": [ChatMessage.from_assistant(self._complete(messages[0].text))]}


def build_query_expansion(
    retrievers: Sequence[HaystackSearch],
    llm: Any,
    *,
    mode: str,
    rewrites: int,
    top_k: int,
    join_every_list: bool = False,
) -> Callable[[str], list[haystack.Document]]:
    """QueryExpander, a MultiQueryTextRetriever for each retriever, then DocumentJoiner.

    With `join_every_list`, the joiner gets one list for each query and retriever instead.
    """
    generator = llm if hasattr(llm, "run") else _HaystackLLM(llm)
    expander = QueryExpander(chat_generator=generator, n_expansions=rewrites)
    multi_queries = [MultiQueryTextRetriever(retriever=retriever) for retriever in retrievers]
    joiner = DocumentJoiner(join_mode=mode, top_k=top_k)

    def retrieve(question: str) -> list[haystack.Document]:
        queries = expander.run(query=question)["queries"] or [question]
        if join_every_list:
            results = [retriever.run(query=query) for query in queries for retriever in retrievers]
        else:
            results = [retriever.run(queries=queries) for retriever in multi_queries]
        return joiner.run(documents=[result["documents"] for result in results])["documents"]

    return retrieve
