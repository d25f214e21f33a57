"""LLMs, embedders and rerankers."""

from typing import TYPE_CHECKING

from fanfuse.lazy import create_lazy_getattr

if TYPE_CHECKING:
    from fanfuse.models.local_embedder import LocalEmbedder
    from fanfuse.models.local_llm import LocalLLM
    from fanfuse.models.local_reranker import LocalReranker
    from fanfuse.models.openai_chat import OpenAIChat

__all__ = ["LocalEmbedder", "LocalLLM", "LocalReranker", "OpenAIChat"]
__getattr__ = create_lazy_getattr(
    __name__,
    {
        "LocalEmbedder": "local_embedder",
        "LocalLLM": "local_llm",
        "LocalReranker": "local_reranker",
        "OpenAIChat": "openai_chat",
    },
)
