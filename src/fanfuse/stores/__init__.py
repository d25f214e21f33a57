"""Ready-made retrievers."""

from typing import TYPE_CHECKING

from fanfuse.lazy import create_lazy_getattr

if TYPE_CHECKING:
    from fanfuse.stores.keyword import KeywordSearch
    from fanfuse.stores.opensearch import OpenSearchKeyword
    from fanfuse.stores.vector import VectorSearch

__all__ = ["KeywordSearch", "OpenSearchKeyword", "VectorSearch"]
__getattr__ = create_lazy_getattr(
    __name__, {"KeywordSearch": "keyword", "OpenSearchKeyword": "opensearch", "VectorSearch": "vector"}
)
