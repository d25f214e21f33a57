import pytest
from langchain_core.documents import Document
from langchain_core.runnables import RunnableLambda
from llama_index.core.schema import MetadataMode, TextNode

from fanfuse import Answerer, Fanout, Passage
from fanfuse.llama_index import FanoutRetriever
from tests.llama_index_adapter.fakes import FixedRetriever


def node(text, hidden=(), **metadata):
    return TextNode(text=text, metadata=metadata, excluded_llm_metadata_keys=list(hidden))


def get_answer_prompt(retrievers, question):
    prompts = []
    answerer = Answerer(Fanout(retrievers, mode="fast"), lambda messages: prompts.append(messages) or "Yes.")
    answerer.answer(question)
    return prompts[0][-1]["content"]


def test_an_answer_tells_records_apart_without_their_hidden_metadata():
    hidden = ["cost", "title"]
    store = FixedRetriever(
        node("L12-B7 socket ring", hidden, sku="L12-B7", cost="secret 1", title="secret 2", finish="brass"),
        node("L12-B7 shade holder", hidden, sku="L12-B7", cost="secret 3", title="secret 4"),
    )
    prompt = get_answer_prompt(store, "L12-B7")
    assert "secret" not in prompt
    assert prompt.count("one of several") == 2
    assert 'finish="brass"' in prompt


@pytest.mark.parametrize(
    "retriever",
    [
        RunnableLambda(lambda query: [Document("ring", metadata={"cost": 4})]),
        lambda query, k: [Passage("ring", metadata={"cost": 4})],
    ],
)
def test_metadata_from_outside_llama_index_is_kept_but_hidden(retriever):
    (found,) = FanoutRetriever(retriever, mode="fast").retrieve("ring")
    assert found.metadata["cost"] == 4
    assert found.get_content(MetadataMode.LLM) == found.get_content(MetadataMode.EMBED) == "ring"


@pytest.mark.parametrize("order", [1, -1])
def test_a_key_that_any_copy_hides_is_hidden(order):
    copies = [node("ring", hidden, title="secret", finish="brass") for hidden in ([], ["title"])]
    stores = [FixedRetriever(copy) for copy in copies[::order]]
    (found,) = FanoutRetriever(stores, mode="fast").retrieve("ring")
    assert found.get_content(MetadataMode.LLM) == "finish: brass\n\nring"
    assert "secret" not in get_answer_prompt(stores, "ring")
    assert copies[0].excluded_llm_metadata_keys == []
