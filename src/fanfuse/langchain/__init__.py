"""Fan-out retrieval as a LangChain retriever, and LangChain objects as parts of a `Fanout`."""

from fanfuse.errors import require_extra

with require_extra("langchain"):
    from fanfuse.adapters.results import record_retrievals
    from fanfuse.langchain.convert import to_history as to_history
    from fanfuse.langchain.convert import to_passage as to_passage
    from fanfuse.langchain.llm import as_llm as as_llm
    from fanfuse.langchain.reranker import as_reranker as as_reranker
    from fanfuse.langchain.retriever import FanoutRetriever
    from fanfuse.langchain.search import as_retriever as as_retriever
    from fanfuse.langchain.tool import create_search_tool
    from fanfuse.langchain.translators.base import FilterTranslator, Superset
    from fanfuse.langchain.translators.registry import register_filter_translator

__all__ = [
    "FanoutRetriever",
    "FilterTranslator",
    "Superset",
    "create_search_tool",
    "record_retrievals",
    "register_filter_translator",
]
