"""Fan-out retrieval as a LlamaIndex retriever, and LlamaIndex objects as parts of a `Fanout`."""

from fanfuse.errors import require_extra

with require_extra("llama-index"):
    from fanfuse.adapters.results import record_retrievals
    from fanfuse.llama_index.convert import to_history as to_history
    from fanfuse.llama_index.convert import to_passage as to_passage
    from fanfuse.llama_index.filter_translators import register_filter_translator, to_metadata_filters
    from fanfuse.llama_index.llm import as_llm as as_llm
    from fanfuse.llama_index.reranker import as_reranker as as_reranker
    from fanfuse.llama_index.retriever import FanoutRetriever
    from fanfuse.llama_index.search import as_retriever as as_retriever
    from fanfuse.llama_index.tool import create_search_tool

__all__ = [
    "FanoutRetriever",
    "create_search_tool",
    "record_retrievals",
    "register_filter_translator",
    "to_metadata_filters",
]
