"""`Answerer` over a `FanoutRetriever`, and neighbouring chunks from a docstore."""

import asyncio

import pytest
from llama_index.core import Document
from llama_index.core.node_parser import TokenTextSplitter

from fanfuse import Answerer
from fanfuse.llama_index import FanoutRetriever
from tests.conformance import llama_index_stores as stores
from tests.llama_index_adapter.fakes import ScriptedLLM, build_filters, build_index


@pytest.fixture(params=["sync", "async"])
def get_answer(request, monkeypatch):
    monkeypatch.setattr("fanfuse.generation.neighbors.TIMEOUT_SECONDS", 30)

    def get_answer(retriever, question, **arguments):
        answerer = Answerer(retriever, ScriptedLLM(lines=["Yes [1]."]), count_tokens=len)
        if request.param == "sync":
            return answerer.answer(question, **arguments)
        return asyncio.run(answerer.aanswer(question, **arguments))

    return get_answer


@pytest.mark.parametrize("arguments", [{"where": {"tenant": "a"}}, {"filters": build_filters(tenant="a")}])
def test_answerer_keeps_the_filter_of_for_request(arguments, get_answer):
    retriever = FanoutRetriever(build_index(), mode="fast").for_request(**arguments)
    answer = get_answer(retriever, "note", where={"shelf": 0})
    assert sorted(int(hit.passage.id) for hit in answer.retrieval.hits) == [0, 6, 12, 18, 24]


def build_chunks():
    """Five chunks of one document. Only the middle one contains the query word, "lamp"."""
    parts = [" ".join([word] * 8) + "." for word in ("one", "two", "lamp", "four", "five")]
    chunks = TokenTextSplitter(chunk_size=12, chunk_overlap=0, separator="\n")(
        [Document(text="\n".join(parts))]
    )
    for chunk in chunks:
        chunk.metadata = {"access": "secret" if "four" in chunk.text else "public"}
        chunk.excluded_embed_metadata_keys = ["access"]
    return chunks


def get_first_words(answer):
    return [hit.passage.text.split()[0] for hit in answer.sources]


def test_neighbors_fill_the_spare_budget_in_document_order(get_answer):
    retriever = FanoutRetriever(
        stores.build_index(nodes=build_chunks()), mode="fast", top_k=1, feedback=False
    )
    assert get_first_words(get_answer(retriever, "lamp")) == ["two", "lamp", "four"]


@pytest.mark.parametrize("source", ["where", "filters", "built_in", "node_ids"])
def test_neighbors_obey_every_filter(source, get_answer):
    chunks, public = build_chunks(), build_filters(access="public")
    index = stores.build_index(nodes=chunks)
    inner = index.as_retriever(filters=public if source == "built_in" else None)
    if source == "node_ids":
        inner = type(inner)(index, node_ids=[chunk.node_id for chunk in chunks[:3]])
    arguments = {"where": {"where": {"access": "public"}}, "filters": {"filters": public}}.get(source, {})
    retriever = FanoutRetriever(inner, mode="fast", top_k=1, feedback=False).for_request(**arguments)
    assert get_first_words(get_answer(retriever, "lamp")) == ["two", "lamp"]
