"""The LangChain adapter, over LangChain retrievers."""

from typing import Any

from langchain_core.documents import Document
from langchain_core.retrievers import BaseRetriever

from benchmarks.soak.cases import Case, Outcome
from benchmarks.soak.entries import make_outcome
from fanfuse.langchain import FanoutRetriever, record_retrievals


class _Blocking(BaseRetriever):
    store: Any

    def _get_relevant_documents(self, query, *, run_manager, k=4, filter=None):
        return _to_documents(self.store(query, k, filter=filter))


class _Async(_Blocking):
    async def _aget_relevant_documents(self, query, *, run_manager, k=4, filter=None):
        return _to_documents(await self.store.acall(query, k, filter=filter))


class Entry:
    stages = 1

    def __init__(self, stores, planner, writer, settings) -> None:
        retrievers = {s.name: kind(store=s) for kind, s in zip((_Blocking, _Async), stores, strict=True)}
        self._retriever = FanoutRetriever(retrievers=retrievers, llm=planner, **settings)

    def ask(self, case: Case) -> Outcome:
        with record_retrievals() as retrievals:
            documents = self._retriever.invoke(case.question, **_build_arguments(case))
        return make_outcome(*retrievals, documents)

    async def aask(self, case: Case) -> Outcome:
        with record_retrievals() as retrievals:
            documents = await self._retriever.ainvoke(case.question, **_build_arguments(case))
        return make_outcome(*retrievals, documents)


def _build_arguments(case: Case) -> dict:
    return {"mode": case.mode, "history": case.history, "filter": case.filter}


def _to_documents(passages) -> list[Document]:
    return [Document(passage.text, id=passage.id, metadata=passage.metadata) for passage in passages]
