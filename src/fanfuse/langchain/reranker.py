"""Wraps a LangChain document compressor as a fanfuse reranker."""

from typing import Any

from langchain_core.callbacks import Callbacks
from langchain_core.documents import BaseDocumentCompressor, Document
from langchain_core.runnables import ensure_config

from fanfuse.adapters.wrapper import ComponentWrapper, index_reranked_passages
from fanfuse.errors import ConfigError
from fanfuse.langchain.convert import to_document, to_passage
from fanfuse.langchain.runnables import overrides_method
from fanfuse.types import Passage, Reranker


def as_reranker(compressor: Any) -> Reranker:
    if not isinstance(compressor, BaseDocumentCompressor):
        raise ConfigError(f"A {type(compressor).__name__} is not a document compressor.")
    return _CompressorWrapper(compressor, is_async=overrides_method(compressor, "acompress_documents"))


class _CompressorWrapper(ComponentWrapper):
    def __call__(self, question: str, passages: list[Passage]) -> list[tuple[int, Passage]]:
        documents = self.wrapped.compress_documents(*_build_arguments(question, passages))
        return index_reranked_passages(map(to_passage, documents))

    async def _acall(self, question: str, passages: list[Passage]) -> list[tuple[int, Passage]]:
        documents = await self.wrapped.acompress_documents(*_build_arguments(question, passages))
        return index_reranked_passages(map(to_passage, documents))


def _build_arguments(question: str, passages: list[Passage]) -> tuple[list[Document], str, Callbacks]:
    documents = [to_document(passage, {"rank": rank}) for rank, passage in enumerate(passages, 1)]
    return documents, question, ensure_config().get("callbacks")
