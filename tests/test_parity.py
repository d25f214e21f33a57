"""The core and both adapters rank the same input identically."""

import asyncio
import random
from collections import deque

import pytest
from langchain_core.documents import Document
from langchain_core.messages import AIMessage, HumanMessage, SystemMessageChunk
from langchain_core.runnables import RunnableLambda
from llama_index.core.llms import ChatMessage
from llama_index.core.retrievers import BaseRetriever
from llama_index.core.schema import NodeWithScore, TextNode

from fanfuse import Answerer, ConfigError, Fanout, Passage, Query, langchain, llama_index
from fanfuse.settings import MODES, Settings
from tests.langchain_adapter import fakes as langchain_fakes
from tests.llama_index_adapter import fakes as llama_fakes
from tests.support.fakes import ScriptedLLM

PLAN = langchain_fakes.PLAN
QUESTION = "What does the L12-B7 cost, and can I return it?"
WORDS = [word for line in PLAN for word in line.split()]
CORPUS = [
    (str(n), f"L12-B{n} {' '.join(random.Random(n).sample(WORDS, 5))}", {"sku": f"L12-B{n}"})
    for n in range(40)
]


def get_ranking(store, query):
    chosen = random.Random(f"{store} {query}").sample(CORPUS, 20)
    return [(id_, text, metadata, 1 / rank) for rank, (id_, text, metadata) in enumerate(chosen, 1)]


def build_plain_store(store):
    return lambda query, k: [
        Passage(text, id_, meta, score) for id_, text, meta, score in get_ranking(store, query)
    ]


def build_langchain_store(store):
    runnable = RunnableLambda(
        lambda query: [
            (Document(text, id=id_, metadata=meta), score)
            for id_, text, meta, score in get_ranking(store, query)
        ]
    )
    runnable.accepts_feedback = True
    return runnable


class LlamaStore(BaseRetriever):
    accepts_feedback = True

    def __init__(self, store):
        self.store = store
        super().__init__()

    def _retrieve(self, query_bundle):
        return [
            NodeWithScore(node=TextNode(id_=id_, text=text, metadata=meta), score=score)
            for id_, text, meta, score in get_ranking(self.store, query_bundle.query_str)
        ]


def build_stores(*kinds):
    return {name: kind(name) for name, kind in zip("abc", kinds * 3, strict=False)}


class Glossary:
    def propose_queries(self, state):
        yield Query("refund period", weight=2)


class ReverseOrder:
    def rank_hits(self, state, hits):
        return hits[::-1]


def score_by_length(question, passages):
    return [len(passage.text) for passage in passages]


@pytest.mark.parametrize(
    "settings",
    [
        *({"mode": mode} for mode in MODES),
        {"mode": "full", "weights": [1, 3, 0.5], "score_weight": 0.5, "id_fields": ["sku"], "window": 15},
        {"mode": "full", "query_sources": [Glossary()], "ranking_stages": [ReverseOrder()]},
        {"mode": "full", "description": "lamp parts", "where": {"sku": {"$ne": "L12-B7"}}},
        {"mode": "full", "reranker": score_by_length, "top_k": 5},
    ],
    ids=lambda settings: "-".join([settings["mode"], *list(settings)[1:]]),
)
def test_the_ranking_is_the_same(settings):
    def fuse_in_core(retrievers, llm):
        result = Fanout(retrievers, llm, **settings).retrieve(QUESTION)
        assert not result.failures
        return [(hit.passage.id, hit.score, hit.pinned) for hit in result.hits]

    def read_details(found):
        details = (each.metadata["fanfuse"] for each in found)
        assert not found[0].metadata["fanfuse"]["failures"]
        ids = (each.id if isinstance(each, Document) else each.node_id for each in found)
        return [(id_, detail["score"], detail["pinned"]) for id_, detail in zip(ids, details, strict=True)]

    expected = fuse_in_core(build_stores(build_plain_store), ScriptedLLM(*PLAN))
    chain = langchain.FanoutRetriever(
        retrievers=build_stores(build_langchain_store), llm=langchain_fakes.Planner(), **settings
    )
    engine = llama_index.FanoutRetriever(
        build_stores(LlamaStore), llama_fakes.ScriptedLLM(lines=PLAN), **settings
    )
    mixed = build_stores(build_langchain_store, LlamaStore, build_plain_store)

    assert len(expected) == settings.get("top_k", 8)
    assert (
        read_details(chain.invoke(QUESTION)) == read_details(asyncio.run(chain.ainvoke(QUESTION))) == expected
    )
    assert (
        read_details(engine.retrieve(QUESTION))
        == read_details(asyncio.run(engine.aretrieve(QUESTION)))
        == expected
    )
    assert fuse_in_core(mixed, langchain_fakes.Planner()) == expected
    for adapter, method in ((langchain, "invoke"), (llama_index, "retrieve")):
        retriever = adapter.FanoutRetriever(retrievers=mixed, llm=ScriptedLLM(*PLAN), **settings)
        assert read_details(getattr(retriever, method)(QUESTION)) == expected


@pytest.mark.parametrize("adapter", [langchain, llama_index])
def test_every_setting_goes_through_and_a_misspelt_one_does_not(adapter):
    parts = {"retrievers": build_stores(build_plain_store), "llm": ScriptedLLM()}
    given = {**MODES["classic"], "mode": "auto", "timeout": None}
    assert given.keys() == Settings.__annotations__.keys()
    assert adapter.FanoutRetriever(**parts, **given)._fanout.settings == Fanout(**parts, **given).settings
    for name in given:
        with pytest.raises(ConfigError, match=f"Did you mean '{name}'"):
            adapter.FanoutRetriever(**parts, **{f"{name}x": given[name]})


@pytest.mark.parametrize(
    "history",
    [
        [
            SystemMessageChunk("Be brief."),
            HumanMessage([{"type": "text", "text": "Which"}, {"type": "image", "url": "a.png"}, "ring?"]),
            AIMessage("The L12-B7."),
        ],
        deque([ChatMessage("Which\nring?"), ChatMessage("The L12-B7.", role="assistant")]),
    ],
    ids=["langchain", "llama_index"],
)
def test_the_core_reads_a_frameworks_messages_as_history(history):
    def prompts(history):
        planner, writer = ScriptedLLM(*PLAN), ScriptedLLM("Twelve euros [1].")
        fanout = Fanout(build_plain_store("a"), planner, plan_cache_size=0)
        fanout.retrieve("And its price?", history=history)
        Answerer(fanout, writer, count_tokens=len).answer("And its price?", history=history)
        return planner.prompts + writer.prompts

    plain = [{"role": "user", "content": "Which\nring?"}, {"role": "assistant", "content": "The L12-B7."}]
    assert prompts(history) == prompts(plain) != prompts(None)
