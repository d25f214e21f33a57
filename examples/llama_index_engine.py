"""Answers a follow-up about one product line of the sample shop with a query engine.

Needs fanfuse[llama-index,cli], llama-index-retrievers-bm25 and llama-index-llms-openai-like:

    python examples/llama_index_engine.py MODEL [--base-url URL]
"""

import argparse
import os
from pathlib import Path

from llama_index.core.llms import ChatMessage
from llama_index.core.query_engine import RetrieverQueryEngine
from llama_index.core.schema import TextNode
from llama_index.llms.openai_like import OpenAILike
from llama_index.retrievers.bm25 import BM25Retriever

from fanfuse.documents import read_passages
from fanfuse.llama_index import FanoutRetriever, record_retrievals


def main():
    parser = argparse.ArgumentParser(description="Answer a follow-up about the sample shop.")
    parser.add_argument("model")
    parser.add_argument("--base-url", help="an OpenAI-compatible endpoint")
    args = parser.parse_args()
    api_key = os.getenv("OPENAI_API_KEY", "none")
    llm = OpenAILike(model=args.model, api_base=args.base_url, api_key=api_key, is_chat_model=True)

    passages = read_passages([Path(__file__).parent / "shop"])
    nodes = [TextNode(text=passage.text, id_=passage.id, metadata=passage.metadata) for passage in passages]
    shared = FanoutRetriever([BM25Retriever.from_defaults(nodes=nodes)], llm, similarity_top_k=4)

    # A server does the rest for each request.
    retriever = shared.for_request(
        where={"product_line": "Mica"},
        history=[ChatMessage("What is the L12-B7?"), ChatMessage("A brass ring.", role="assistant")],
    )
    with record_retrievals() as retrievals:
        print(RetrieverQueryEngine.from_args(retriever, llm).query("What does it cost?"))
    print(f"\n{retrievals[0].explain()}")


if __name__ == "__main__":
    main()
