"""Answers a follow-up about the sample shop with an LCEL chain.

Needs fanfuse[langchain,cli,local] and langchain-openai:

    python examples/langchain_chain.py MODEL [--base-url URL]
"""

import argparse
import os
from pathlib import Path

from langchain_core.documents import Document
from langchain_core.embeddings import Embeddings
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnablePassthrough
from langchain_core.vectorstores import InMemoryVectorStore
from langchain_openai import ChatOpenAI

from fanfuse.documents import read_passages
from fanfuse.langchain import FanoutRetriever, record_retrievals
from fanfuse.models import LocalEmbedder
from fanfuse.stores import KeywordSearch

PROMPT = ChatPromptTemplate(
    [
        ("system", "Answer from these passages:\n{context}"),
        ("placeholder", "{history}"),
        ("human", "{question}"),
    ]
)


class LocalEmbeddings(Embeddings):
    def __init__(self):
        self.embedder = LocalEmbedder()

    def embed_documents(self, texts):
        return self.embedder(texts).tolist()

    def embed_query(self, text):
        return self.embedder.embed_queries([text])[0].tolist()


def format_context(documents):
    return "\n\n".join(document.page_content for document in documents)


def main():
    parser = argparse.ArgumentParser(description="Answer a follow-up about the sample shop.")
    parser.add_argument("model")
    parser.add_argument("--base-url", help="an OpenAI-compatible endpoint")
    args = parser.parse_args()
    llm = ChatOpenAI(model=args.model, base_url=args.base_url, api_key=os.getenv("OPENAI_API_KEY", "none"))

    passages = read_passages([Path(__file__).parent / "shop"])
    documents = [Document(passage.text, id=passage.id, metadata=passage.metadata) for passage in passages]
    store = InMemoryVectorStore.from_documents(documents, LocalEmbeddings())
    retriever = FanoutRetriever(
        retrievers={"vector": store.as_retriever(), "keyword": KeywordSearch(passages)}, llm=llm, k=4
    )
    chain = RunnablePassthrough.assign(context=retriever | format_context) | PROMPT | llm | StrOutputParser()

    history = [("human", "What is the L12-B7?"), ("ai", "A brass ring for E14 sockets.")]
    with record_retrievals() as retrievals:
        for piece in chain.stream(
            {"question": "What does it cost, and can I return it?", "history": history}
        ):
            print(piece, end="", flush=True)
    print(f"\n\n{retrievals[0].explain()}")


if __name__ == "__main__":
    main()
