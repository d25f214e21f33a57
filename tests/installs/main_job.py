"""Runs the main job with one extra, in an environment that has only that: main_job.py EXTRA LLM_URL SHOP."""

import asyncio
import importlib
import sys
from importlib.resources import files

from fanfuse import Answerer, Fanout, OpenAIChat, Passage

extra, url, shop = sys.argv[1:]
llm = OpenAIChat("mock", base_url=url)
QUESTION = "What does the L12-B7 cost?"
TEXT = "The L12-B7 costs 4.50 euros."


def check_base():
    assert files("fanfuse").joinpath("py.typed").is_file()
    for module, extra_name in [
        ("langchain", "langchain"),
        ("llama_index", "llama-index"),
        ("evaluation", "eval"),
        ("server", "server"),
    ]:
        try:
            importlib.import_module(f"fanfuse.{module}")
        except ImportError as error:
            assert f"fanfuse[{extra_name}]" in str(error)
        else:
            raise AssertionError(f"{module} imported without its extra")
    return lambda query, k: [Passage(TEXT)]


def check_langchain():
    from langchain_core.documents import Document
    from langchain_core.language_models import FakeListChatModel
    from langchain_core.retrievers import BaseRetriever

    from fanfuse.langchain import FanoutRetriever

    class Tenants(BaseRetriever):
        def _get_relevant_documents(self, query, *, run_manager, tenant=None):
            return [
                Document(text) for owner, text in [("a", TEXT), ("b", "Other")] if tenant in (owner, None)
            ]

    fanout_retriever = FanoutRetriever(retrievers=[Tenants()], llm=FakeListChatModel(responses=["price"]))
    for results in (
        fanout_retriever.invoke(QUESTION, tenant="a"),
        asyncio.run(fanout_retriever.ainvoke(QUESTION, tenant="a")),
    ):
        assert [(d.page_content, d.metadata["fanfuse"]["failures"]) for d in results] == [(TEXT, [])]
    return Tenants()


def check_llama_index():
    from llama_index.core import MockEmbedding, VectorStoreIndex
    from llama_index.core.llms import MockLLM
    from llama_index.core.schema import TextNode
    from llama_index.core.vector_stores import MetadataFilter, MetadataFilters

    from fanfuse.llama_index import FanoutRetriever

    nodes = [TextNode(text=TEXT, metadata={"tenant": "a"}), TextNode(text="Other", metadata={"tenant": "b"})]
    retriever = VectorStoreIndex(nodes, embed_model=MockEmbedding(embed_dim=8)).as_retriever()
    filters = MetadataFilters(filters=[MetadataFilter(key="tenant", value="a")])
    fanout_retriever = FanoutRetriever([retriever], MockLLM(max_tokens=3)).for_request(filters=filters)
    for results in (fanout_retriever.retrieve(QUESTION), asyncio.run(fanout_retriever.aretrieve(QUESTION))):
        assert [(node.text, node.metadata["fanfuse"]["failures"]) for node in results] == [(TEXT, [])]
    return retriever


def check_opensearch():
    from opensearchpy import OpenSearch

    from fanfuse.stores import OpenSearchKeyword

    client = OpenSearch(sys.stdin.read())
    client.index(index="parts", id="1", body={"text": TEXT}, refresh=True)
    return OpenSearchKeyword(client, "parts")


def check_cli():
    from fanfuse.cli import main
    from fanfuse.documents import read_passages
    from fanfuse.stores import KeywordSearch

    assert main(["ask", QUESTION, shop, "--model", "mock", "--base-url", url]) == 0
    return KeywordSearch(read_passages([shop]))


def check_evaluation():
    from fanfuse.cli import main

    arguments = ["--questions", f"{shop}-questions.csv", "--rewrites", f"{shop}-rewrites.jsonl"]
    assert main(["eval", shop, *arguments, "--id-field", "sku", "--report", "report.html"]) == 0
    return check_cli()


def check_server():
    import subprocess
    from pathlib import Path

    from docx import Document
    from openai import OpenAI

    document = Document()
    table = document.add_table(3, 2)
    for index, text in enumerate(["Part", "Price", "K40-C2", "9 euros", "L12-B7", "4.50 euros"]):
        table.cell(*divmod(index, 2)).text = text
    document.save("prices.docx")
    command = [Path(sys.executable).with_name("fanfuse"), "serve", "prices.docx", "--port", "0"]
    command += ["--model", "mock", "--base-url", url]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            base_url, key = [process.stdout.readline().split()[-1] for _ in range(3)][1:]
            turns = [("user", "Do you sell the L12-B7?"), ("assistant", "Yes."), ("user", "And its price?")]
            messages = [{"role": role, "content": content} for role, content in turns]
            client = OpenAI(base_url=base_url, api_key=key)
            [claim] = client.chat.completions.create(model="fanfuse", messages=messages).fanfuse["claims"]
            assert "L12-B7" in claim["evidence"][0]["quote"]
            assert "4.50" in claim["evidence"][0]["quote"]
        finally:
            process.terminate()
    return check_cli()


def check_local():
    from fanfuse.models import LocalLLM, LocalReranker
    from fanfuse.stores import VectorSearch

    small = LocalLLM("HuggingFaceTB/SmolLM2-135M-Instruct")
    assert next(iter(small([{"role": "user", "content": "Say hello."}])))
    right, wrong = LocalReranker()(QUESTION, [Passage(TEXT), Passage("It rains.")])
    assert right > wrong
    return VectorSearch([Passage(TEXT), Passage("It rains.")])


CHECKS = {
    "": check_base,
    "langchain": check_langchain,
    "llama-index": check_llama_index,
    "opensearch": check_opensearch,
    "cli": check_cli,
    "eval": check_evaluation,
    "server": check_server,
    "local": check_local,
}

answerer = Answerer(Fanout(CHECKS[extra](), llm, mode="full"), llm)
for answer in (answerer.answer(QUESTION), asyncio.run(answerer.aanswer(QUESTION))):
    assert answer.retrieval.failures == []
    assert any("4.50" in source.passage.text for source in answer.sources)
    assert len(answer.citations) == 1
