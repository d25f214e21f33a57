"""LlamaIndex's real vector stores, and its BM25 retriever."""

from llama_index.core import StorageContext, VectorStoreIndex
from llama_index.core.embeddings import BaseEmbedding
from llama_index.core.schema import TextNode

from tests.conformance.corpus import DIMENSIONS, PASSAGES, embed_text
from tests.conformance.registry import Store
from tests.support.opensearch_server import get_opensearch_url
from tests.support.postgres_server import get_postgres_url


class WordCountEmbedding(BaseEmbedding):
    def _get_text_embedding(self, text):
        return embed_text(text)

    def _get_query_embedding(self, query):
        return embed_text(query)

    async def _aget_query_embedding(self, query):
        return embed_text(query)


def build_nodes(passages=PASSAGES):
    return [
        TextNode(
            id_=passage.id,
            text=passage.text,
            metadata=dict(passage.metadata),
            excluded_embed_metadata_keys=list(passage.metadata),
        )
        for passage in passages
    ]


def build_index(store=None, nodes=None):
    storage = StorageContext.from_defaults(vector_store=store)
    return VectorStoreIndex(nodes or build_nodes(), embed_model=WordCountEmbedding(), storage_context=storage)


def create_chroma(directory):
    import chromadb
    from llama_index.vector_stores.chroma import ChromaVectorStore

    client = chromadb.PersistentClient(directory, chromadb.Settings(anonymized_telemetry=False))
    # The default graph is approximate, and misses some of these nearly equal vectors.
    hnsw = {"max_neighbors": 200, "ef_search": 200, "ef_construction": 200}
    return ChromaVectorStore(client.create_collection("conformance", configuration={"hnsw": hnsw}))


def create_faiss(directory):
    import faiss
    from llama_index.vector_stores.faiss import FaissVectorStore

    return FaissVectorStore(faiss.IndexFlatIP(DIMENSIONS))


def create_qdrant(directory):
    from llama_index.vector_stores.qdrant import QdrantVectorStore
    from qdrant_client import QdrantClient

    return QdrantVectorStore("conformance", QdrantClient(":memory:"))


def create_lancedb(directory):
    from llama_index.vector_stores.lancedb import LanceDBVectorStore

    return LanceDBVectorStore(str(directory))


def create_pgvector(directory):
    from llama_index.vector_stores.postgres import PGVectorStore

    url = get_postgres_url()
    return PGVectorStore(url, url, table_name=directory.name.replace("-", "_"), embed_dim=DIMENSIONS)


def build_opensearch_retriever(directory):
    """The server has no k-NN plugin, so the integration runs in its text search mode."""
    from llama_index.vector_stores.opensearch import OpensearchVectorClient, OpensearchVectorStore

    index = {"mappings": {"properties": {"embedding": {"type": "float", "index": False}}}}
    client = OpensearchVectorClient(
        get_opensearch_url(), directory.name, DIMENSIONS, idx_conf=index, timeout=120
    )
    return build_index(OpensearchVectorStore(client)).as_retriever(vector_store_query_mode="text_search")


def build_bm25_retriever(directory):
    from llama_index.retrievers.bm25 import BM25Retriever

    return BM25Retriever.from_defaults(nodes=build_nodes())


def describe_store(name, create_store, has_pushdown=True):
    return Store(
        f"llama-{name}", lambda directory: build_index(create_store(directory)), "llama_index", has_pushdown
    )


STORES = [
    describe_store("simple", lambda directory: None),
    describe_store("chroma", create_chroma),
    describe_store("faiss", create_faiss, has_pushdown=False),
    describe_store("qdrant", create_qdrant),
    describe_store("lancedb", create_lancedb),
    describe_store("pgvector", create_pgvector),
    Store("llama-opensearch", build_opensearch_retriever, "llama_index"),
    Store("llama-bm25", build_bm25_retriever, "llama_index", has_pushdown=False),
]
