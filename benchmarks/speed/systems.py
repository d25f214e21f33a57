"""The systems that are timed: fanfuse through each entry point, and each peer in its fastest form."""

import asyncio
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from benchmarks import peers

# isort: split
from haystack.components.generators.chat import OpenAIChatGenerator
from haystack.components.joiners import DocumentJoiner
from haystack.components.query import QueryExpander
from haystack.components.retrievers import MultiQueryTextRetriever
from haystack.utils import Secret
from langchain_openai import ChatOpenAI
from llama_index.llms.openai_like import OpenAILike

from benchmarks.quality.runs import CUTOFF
from benchmarks.quality.testbed import REWRITES, WINDOW
from benchmarks.speed.stores import HaystackStore, LangChainStore, LlamaIndexStore, Store
from benchmarks.speed.workload import (
    ReplyFormatter,
    Request,
    Workload,
    format_peer_rewrites,
    format_plan,
    format_plan_with_paraphrases,
)
from fanfuse import Fanout, OpenAIChat, langchain, llama_index

CORE, LANGCHAIN, LLAMA_INDEX, HAYSTACK = "core", "LangChain", "LlamaIndex", "Haystack"
ENTRY_POINTS = [
    (library, is_async) for library in (CORE, LANGCHAIN, LLAMA_INDEX) for is_async in (True, False)
]

_MODEL = _API_KEY = "replay"
_STORE_CLASSES = {LANGCHAIN: LangChainStore, LLAMA_INDEX: LlamaIndexStore, HAYSTACK: HaystackStore}
_REPLY_FORMATTERS = {"full": format_plan_with_paraphrases, "classic": format_peer_rewrites}

type Retrieve = Callable[[Request], Any]


@dataclass(frozen=True)
class Components:
    """The parts of a system for one data set, in its library's types."""

    retrievers: Mapping[str, Any]
    llm: Any
    description: str | None


@dataclass(frozen=True)
class System:
    name: str
    library: str
    build_for_set: Callable[[Components], Retrieve] = field(compare=False)
    is_async: bool = True
    is_peer: bool = False
    format_reply: ReplyFormatter = format_peer_rewrites

    @property
    def entry_point(self) -> str:
        return f"{self.library}, {'async' if self.is_async else 'sync'}"

    def build(self, workload: Workload, llm: Any, search_seconds: float) -> tuple[Retrieve, list[Store]]:
        """Return a function that serves a request of any data set, and the stores that it searches."""
        by_set, stores = {}, []
        for data_set, searches in workload.searches.items():
            retrievers = {name: Store(search, search_seconds) for name, search in searches.items()}
            stores += retrievers.values()
            if store_class := _STORE_CLASSES.get(self.library):
                retrievers = {name: store_class(store, WINDOW) for name, store in retrievers.items()}
            by_set[data_set] = self.build_for_set(
                Components(retrievers, llm, workload.descriptions[data_set])
            )
        return lambda request: by_set[request.data_set](request), stores


def create_client(library: str, url: str) -> Any:
    """Return the library's own client for an OpenAI-compatible endpoint."""
    if library == LANGCHAIN:
        return ChatOpenAI(model=_MODEL, base_url=url, api_key=_API_KEY)
    if library == LLAMA_INDEX:
        return OpenAILike(
            model=_MODEL, api_base=url, api_key=_API_KEY, is_chat_model=True, context_window=128_000
        )
    if library == HAYSTACK:
        return OpenAIChatGenerator(Secret.from_token(_API_KEY), _MODEL, api_base_url=url)
    return OpenAIChat(_MODEL, url)


def define_fanfuse(mode: str, library: str = CORE, is_async: bool = True, where: Any = None) -> System:
    """`classic` does the work of a peer: it gets the peers' rewrites, their list length and no history."""

    def build(components: Components) -> Retrieve:
        settings = {"mode": mode, "top_k": CUTOFF, "description": components.description, "timeout": 600}
        settings |= {"plan_cache_size": 0} | ({"window": WINDOW} if mode == "classic" else {})
        parts = {"retrievers": components.retrievers, "llm": components.llm}
        if library == LANGCHAIN:
            retriever = langchain.FanoutRetriever(**parts, **settings)
            call = retriever.ainvoke if is_async else retriever.invoke
        elif library == LLAMA_INDEX:
            call = partial(_call_llama_index, llama_index.FanoutRetriever(**parts, **settings), is_async)
        else:
            fanout = Fanout(**parts, **settings)
            call = fanout.aretrieve if is_async else fanout.retrieve
        call = call if where is None else partial(call, where=where)
        if mode == "classic":
            return lambda request: call(request.question)
        return lambda request: call(request.question, history=request.history)

    format_reply = _REPLY_FORMATTERS.get(mode, format_plan)
    return System(f"fanfuse `{mode}`", library, build, is_async, format_reply=format_reply)


def define_query_fusion(mode: str, is_async: bool = True, *, use_async: bool = True) -> System:
    def build(components: Components) -> Retrieve:
        retriever = peers.build_query_fusion(
            components.retrievers.values(),
            components.llm,
            mode=mode,
            rewrites=REWRITES,
            top_k=CUTOFF,
            use_async=use_async,
        )
        call = retriever.aretrieve if is_async else retriever.retrieve
        return lambda request: call(request.question)

    return System("QueryFusionRetriever", LLAMA_INDEX, build, is_async, is_peer=True)


def define_multi_query(is_async: bool = True) -> System:
    def build(components: Components) -> Retrieve:
        first, *others = components.retrievers.values()
        inner = peers.build_ensemble([first, *others]) if others else first
        retriever = peers.build_multi_query(inner, components.llm)
        call = retriever.ainvoke if is_async else retriever.invoke
        return lambda request: call(request.question)

    return System("MultiQueryRetriever", LANGCHAIN, build, is_async, is_peer=True)


def _call_llama_index(retriever: Any, is_async: bool, question: str, **arguments: Any) -> Any:
    if any(arguments.values()):
        retriever = retriever.for_request(**arguments)
    return retriever.aretrieve(question) if is_async else retriever.retrieve(question)


def _build_query_expansion(components: Components) -> Retrieve:
    expander = QueryExpander(chat_generator=components.llm, n_expansions=REWRITES)
    multi_queries = [
        MultiQueryTextRetriever(retriever=retriever, max_workers=REWRITES + 1)
        for retriever in components.retrievers.values()
    ]
    joiner = DocumentJoiner(join_mode="distribution_based_rank_fusion", top_k=CUTOFF)

    async def retrieve(request: Request) -> Any:
        queries = (await expander.run_async(query=request.question))["queries"]
        results = await asyncio.gather(*(retriever.run_async(queries=queries) for retriever in multi_queries))
        return joiner.run(documents=[result["documents"] for result in results])["documents"]

    return retrieve


def _format_json_rewrites(request: Request) -> str:
    return json.dumps({"queries": request.peer_rewrites}, ensure_ascii=False)


PEERS = (
    define_query_fusion("dist_based_score"),
    define_multi_query(),
    System(
        "QueryExpander", HAYSTACK, _build_query_expansion, is_peer=True, format_reply=_format_json_rewrites
    ),
)
