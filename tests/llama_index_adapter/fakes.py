"""LlamaIndex parts for the adapter's tests."""

import zlib

from llama_index.core import VectorStoreIndex
from llama_index.core.embeddings import BaseEmbedding
from llama_index.core.llms import CompletionResponse, CustomLLM, LLMMetadata
from llama_index.core.llms.callbacks import llm_completion_callback
from llama_index.core.retrievers import BaseRetriever
from llama_index.core.schema import NodeWithScore, TextNode
from llama_index.core.vector_stores import MetadataFilter, MetadataFilters
from pydantic import Field

PLAN = ["brass socket", "ring price", "shade holder", "return period", "one too many"]


class ScriptedLLM(CustomLLM):
    """Completes with fixed lines, and records its prompts."""

    lines: list = PLAN
    prompts: list = Field(default_factory=list)

    @property
    def metadata(self):
        return LLMMetadata()

    @llm_completion_callback()
    def complete(self, prompt, formatted=False, **kwargs):
        self.prompts.append(prompt)
        return CompletionResponse(text="\n".join(self.lines))

    @llm_completion_callback()
    def stream_complete(self, prompt, formatted=False, **kwargs):
        self.prompts.append(prompt)
        text = ""
        for line in self.lines:
            text += f"{line}\n"
            yield CompletionResponse(text=text, delta=f"{line}\n")


class HashEmbedding(BaseEmbedding):
    queries: list = Field(default_factory=list)

    def _get_text_embedding(self, text):
        return [byte + 1.0 for byte in zlib.crc32(text.encode()).to_bytes(4)]

    def _get_query_embedding(self, query):
        self.queries.append(query)
        return self._get_text_embedding(query)

    async def _aget_query_embedding(self, query):
        return self._get_query_embedding(query)


class FixedRetriever(BaseRetriever):
    def __init__(self, *nodes, **kwargs):
        self.nodes, self.queries = nodes or build_nodes(), []
        super().__init__(**kwargs)

    def _retrieve(self, query_bundle):
        self.queries.append(query_bundle.query_str)
        return [NodeWithScore(node=node) for node in self.nodes]


def build_nodes():
    return [
        TextNode(id_=str(n), text=f"note n{n}", metadata={"tenant": "ab"[n % 2], "shelf": n % 3})
        for n in range(30)
    ]


def build_index(**kwargs):
    return VectorStoreIndex(build_nodes(), embed_model=HashEmbedding(), **kwargs)


def build_filters(condition="and", **values):
    terms = [MetadataFilter(key=key, value=value) for key, value in values.items()]
    return MetadataFilters(filters=terms, condition=condition)


def get_ids(found):
    return [scored.node_id for scored in found]


def get_tenants(found):
    return {scored.metadata["tenant"] for scored in found}
