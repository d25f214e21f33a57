"""LangChain's vector stores, on their real embedded engines and on a real PostgreSQL."""

from langchain_core.documents import Document
from langchain_core.embeddings import Embeddings

from tests.conformance.corpus import DIMENSIONS, PASSAGES, embed_text
from tests.conformance.registry import Store


class HashedEmbeddings(Embeddings):
    def embed_query(self, text):
        return embed_text(text)

    def embed_documents(self, texts):
        return list(map(embed_text, texts))


def build_documents(passages):
    return [Document(passage.text, id=passage.id, metadata=dict(passage.metadata)) for passage in passages]


def build_in_memory(directory, passages=PASSAGES):
    from langchain_core.vectorstores import InMemoryVectorStore

    return InMemoryVectorStore.from_documents(build_documents(passages), HashedEmbeddings())


def build_chroma(directory, passages=PASSAGES):
    from chromadb import Settings
    from langchain_chroma import Chroma

    return Chroma.from_documents(
        build_documents(passages),
        HashedEmbeddings(),
        persist_directory=str(directory),
        client_settings=Settings(anonymized_telemetry=False, is_persistent=True),
    )


def build_faiss(directory, passages=PASSAGES):
    from langchain_community.vectorstores import FAISS

    return FAISS.from_documents(build_documents(passages), HashedEmbeddings())


def build_qdrant(directory, passages=PASSAGES):
    from langchain_qdrant import QdrantVectorStore

    return QdrantVectorStore.from_documents(
        build_documents(passages), HashedEmbeddings(), location=":memory:"
    )


def build_lancedb(directory, passages=PASSAGES):
    from langchain_community.vectorstores import LanceDB

    store = LanceDB(embedding=HashedEmbeddings(), uri=str(directory))
    store.add_documents(build_documents(passages))
    return store


def build_milvus(directory, passages=PASSAGES, enable_dynamic_field=True):
    from langchain_milvus import Milvus

    return Milvus.from_documents(
        build_documents(passages),
        HashedEmbeddings(),
        connection_args={"uri": str(directory / "milvus.db")},
        index_params={"index_type": "FLAT", "metric_type": "L2"},
        enable_dynamic_field=enable_dynamic_field,
    )


def build_pgvector(directory, passages=PASSAGES):
    from langchain_postgres import PGVector

    from tests.support.postgres_server import get_postgres_url

    store = PGVector(HashedEmbeddings(), connection=get_postgres_url(), collection_name=directory.name)
    store.add_texts([p.text for p in passages], [dict(p.metadata) for p in passages])
    return store


def build_pgvectorstore(directory, passages=PASSAGES, columns=(("tenant", "TEXT"), ("year", "INTEGER"))):
    from langchain_postgres import Column, PGEngine, PGVectorStore

    from tests.support.postgres_server import get_postgres_url

    engine = PGEngine.from_connection_string(get_postgres_url())
    engine.init_vectorstore_table(directory.name, DIMENSIONS, metadata_columns=[Column(*c) for c in columns])
    store = PGVectorStore.create_sync(
        engine, HashedEmbeddings(), directory.name, metadata_columns=[name for name, _ in columns]
    )
    store.add_documents(build_documents(passages))
    return store


def build_bm25(directory):
    from langchain_community.retrievers import BM25Retriever

    # Every passage has the query's word, so its IDF is at the floor. BM25Plus keeps that positive.
    from rank_bm25 import BM25Plus

    documents = build_documents(PASSAGES)
    return BM25Retriever(vectorizer=BM25Plus([d.page_content.split() for d in documents]), docs=documents)


STORES = [
    Store("langchain-in-memory", build_in_memory, "langchain"),
    Store("langchain-chroma", build_chroma, "langchain"),
    Store("langchain-faiss", build_faiss, "langchain"),
    Store("langchain-qdrant", build_qdrant, "langchain"),
    Store("langchain-lancedb", build_lancedb, "langchain"),
    Store("langchain-milvus", build_milvus, "langchain"),
    Store("langchain-pgvector", build_pgvector, "langchain"),
    Store("langchain-pgvectorstore", build_pgvectorstore, "langchain"),
    Store("langchain-bm25", build_bm25, "langchain", has_pushdown=False),
]
