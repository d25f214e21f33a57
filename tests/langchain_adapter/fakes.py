"""LangChain parts for the adapter's tests."""

import asyncio
from typing import Any

from langchain_core.documents import Document
from langchain_core.embeddings import DeterministicFakeEmbedding
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.retrievers import BaseRetriever
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler
from langchain_core.vectorstores import InMemoryVectorStore
from pydantic import Field

PLAN = ["brass socket", "ring price", "shade holder", "return period", "one too many"]


class Planner(BaseChatModel):
    """Streams fixed lines, and records its prompts."""

    lines: Any = PLAN
    prompts: list = Field(default_factory=list)

    @property
    def _llm_type(self):
        return "planner"

    def _generate(self, messages, stop=None, run_manager=None, **kwargs):
        self.prompts.append(messages)
        return ChatResult(generations=[ChatGeneration(message=AIMessage("\n".join(self.lines)))])

    def _stream(self, messages, stop=None, run_manager=None, **kwargs):
        self.prompts.append(messages)
        for line in self.lines:
            yield ChatGenerationChunk(message=AIMessageChunk(f"{line}\n"))


class AsyncPlanner(Planner):
    delay: float = 0.001

    async def _astream(self, messages, stop=None, run_manager=None, **kwargs):
        self.prompts.append(messages)
        for line in self.lines:
            await asyncio.sleep(self.delay)
            yield ChatGenerationChunk(message=AIMessageChunk(f"{line}\n"))


class StaticRetriever(BaseRetriever):
    """Takes no keyword arguments, and keeps its depth in a field, as BM25Retriever does."""

    documents: list = Field(default_factory=lambda: [Document(f"text {n}", id=str(n)) for n in range(40)])
    k: int = 4
    calls: list = Field(default_factory=list)

    def _get_relevant_documents(self, query, *, run_manager):
        self.calls.append((query, self.k))
        return self.documents[: self.k]


class HangingRetriever(BaseRetriever):
    def _get_relevant_documents(self, query, *, run_manager):
        raise NotImplementedError

    async def _aget_relevant_documents(self, query, *, run_manager):
        await asyncio.Event().wait()


def build_tenant_store():
    documents = [
        Document(f"note {n}", id=str(n), metadata={"tenant": "ab"[n % 2], "public": n % 3 == 0})
        for n in range(30)
    ]
    return InMemoryVectorStore.from_documents(documents, DeterministicFakeEmbedding(size=8))


def match_tenant(name):
    return lambda document: document.metadata["tenant"] == name


def collect_tenants(documents):
    return {document.metadata["tenant"] for document in documents}


class Trace(RunCollectorCallbackHandler):
    def list_runs(self, run_type=None):
        runs = list(self.traced_runs)
        for run in runs:
            runs += run.child_runs
        return [run for run in runs if run_type in (None, run.run_type)]

    def is_closed(self):
        return bool(self.traced_runs) and all(run.end_time for run in self.list_runs())
