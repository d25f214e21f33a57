import asyncio
import copy
import json
import logging
import pickle
import threading

import pytest
from langchain_classic.retrievers.document_compressors import LLMChainExtractor
from langchain_core.documents import BaseDocumentCompressor, Document
from langchain_core.embeddings import DeterministicFakeEmbedding
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.prompt_values import ChatPromptValue
from langchain_core.prompts import ChatPromptTemplate, MessagesPlaceholder, PromptTemplate
from langchain_core.runnables import ConfigurableField, RunnableLambda, RunnablePassthrough
from langchain_core.vectorstores import InMemoryVectorStore, VectorStore
from langchain_tests.integration_tests import RetrieversIntegrationTests
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from fanfuse import ConfigError, InputError, Passage, Query, Route, SearchError
from fanfuse.langchain import FanoutRetriever, FilterTranslator, record_retrievals, register_filter_translator
from tests.langchain_adapter.fakes import (
    PLAN,
    HangingRetriever,
    Planner,
    StaticRetriever,
    build_tenant_store,
    collect_tenants,
    match_tenant,
)


def build_classic(retrievers=None, llm=None, **settings):
    return FanoutRetriever(
        retrievers=retrievers or StaticRetriever(), llm=llm or Planner(), mode="classic", **settings
    )


class TestStandardSuite(RetrieversIntegrationTests):
    @property
    def retriever_constructor(self):
        return FanoutRetriever

    @property
    def retriever_constructor_params(self):
        return {"retrievers": [build_tenant_store().as_retriever(), StaticRetriever()], "llm": Planner()}

    @property
    def retriever_query_example(self):
        return "a note"


def test_documents_are_copies_with_json_safe_details(invoke):
    class Invoice(Document):
        total: int = 0

    stored = Invoice("text", id="7", metadata={"tags": ["a"], "score": float("nan")}, total=3)
    before = copy.deepcopy(stored.metadata["tags"])
    [actual] = invoke(build_classic(StaticRetriever(documents=[stored])), "question")
    actual.metadata["tags"].append("b")

    assert (type(actual), actual.id, actual.total) == (Invoice, "7", 3)
    assert stored.metadata["tags"] == before
    assert actual.metadata.keys() - stored.metadata.keys() == {"fanfuse"}
    details = json.loads(json.dumps(actual.metadata["fanfuse"], allow_nan=False))
    assert details["score"] == pytest.approx(5 / 61)
    assert [vote["query"] for vote in details["votes"]] == ["question", *PLAN[:4]]


def test_details_stay_out_of_a_prompt_that_is_filled_with_documents(invoke):
    retriever = build_classic()
    prompt = invoke({"context": retriever} | PromptTemplate.from_template("{context}"), "question").text
    [actual] = invoke(retriever, "question", k=1)
    assert "text 0" in prompt
    assert "votes" not in f"{prompt} {actual} {actual.metadata}"
    assert "votes" in str(actual.metadata["fanfuse"])


def test_details_survive_a_graphs_checkpoint():
    actual, serializer = build_classic().invoke("question"), JsonPlusSerializer()
    assert serializer.loads_typed(serializer.dumps_typed(actual)) == actual


def test_a_document_without_an_id_fuses_with_its_copy_that_has_one():
    stores = [
        StaticRetriever(documents=[Document("same")]),
        StaticRetriever(documents=[Document("same", id="1")]),
    ]
    [actual] = build_classic(stores).invoke("question")
    assert (actual.id, len(actual.metadata["fanfuse"]["votes"])) == ("1", 10)


def test_a_function_may_return_documents(invoke):
    store = build_tenant_store()
    retriever = build_classic(lambda query, k, filter: store.similarity_search(query, k, filter=filter))
    assert collect_tenants(invoke(retriever, "note", filter=match_tenant("a"))) == {"a"}


def test_scores_come_from_pairs_or_metadata():
    pairs = RunnableLambda(lambda query: [(Document("a"), 0.25)])
    [actual] = build_classic(
        [pairs, StaticRetriever(documents=[Document("a", metadata={"score": 3})])]
    ).invoke("question")
    assert {vote["score"] for vote in actual.metadata["fanfuse"]["votes"]} == {0.25, 3.0}


def test_it_works_in_a_chain_and_a_batch_keeps_its_filter():
    retriever = build_classic(build_tenant_store())
    chain = {
        "actual": retriever.bind(filter=match_tenant("a")),
        "asked": RunnablePassthrough(),
    } | RunnableLambda(lambda values: (values["asked"], collect_tenants(values["actual"])))
    assert chain.batch(["one", "two"]) == [("one", {"a"}), ("two", {"a"})]
    assert list(map(collect_tenants, retriever.batch(["one", "two"], filter=match_tenant("b")))) == [
        {"b"},
        {"b"},
    ]


def test_a_setting_can_change_for_one_call(invoke):
    llm = Planner()
    retriever = build_classic(llm=llm)
    assert len(invoke(retriever, "question", k=30, mode="fast", demote_near_copies=False)) == 30
    assert not llm.prompts
    assert len(invoke(retriever, "question")) == 8


def test_configured_copies_share_the_plan_cache(invoke):
    llm = Planner()
    retriever = build_classic(llm=llm, plan_cache_size=4, top_k=5).configurable_fields(
        k=ConfigurableField(id="n")
    )
    assert [len(invoke(retriever, "question", {"configurable": {"n": n}})) for n in (1, 3)] == [1, 3]
    assert len(llm.prompts) == 1


def test_a_configured_model_does_not_get_another_models_plan():
    llm = Planner().configurable_fields(lines=ConfigurableField(id="lines"))
    retriever = build_classic(llm=llm, plan_cache_size=4)
    with record_retrievals() as retrievals:
        for line in ("first plan", "second plan"):
            retriever.invoke("question", {"configurable": {"lines": [line]}})
    assert [retrieval.queries[1].text for retrieval in retrievals] == ["first plan", "second plan"]
    assert [spec.id for spec in retriever.config_specs] == ["lines"]


def test_changed_fields_take_effect():
    retriever = build_classic()
    smaller = retriever.model_copy(update={"top_k": 2})
    retriever.k = 3
    assert [len(each.invoke("question")) for each in (retriever, smaller)] == [3, 2]
    assert len(pickle.loads(pickle.dumps(smaller)).invoke("question")) == 2


def test_retrievers_can_be_replaced_and_added_in_place():
    old, new, more = (StaticRetriever(documents=[Document(text)]) for text in ("old", "new", "more"))
    listed, named = build_classic([old]), build_classic({"keyword": old})
    listed.retrievers[0] = named.retrievers["keyword"] = new
    assert [each.invoke("question")[0].page_content for each in (listed, named)] == ["new", "new"]
    listed.retrievers.append(more)
    assert {actual.page_content for actual in listed.invoke("question")} == {"new", "more"}


def test_argument_aliases_of_langchains_retrievers_work(caplog):
    llm = Planner()
    prompt = PromptTemplate.from_template("Write {num_queries} as {{json}} for: {question}")
    retriever = FanoutRetriever.from_llm(StaticRetriever(), llm, prompt, include_original=True, verbose=True)
    with caplog.at_level(logging.INFO, "fanfuse"):
        retriever.invoke("a {brace}", mode="full")
    assert llm.prompts[0][0].text == "Write 4 as {json} for: a {brace}"
    assert PLAN[0] in caplog.text

    settings = FanoutRetriever(
        retrievers=[StaticRetriever(), StaticRetriever()], weights=[0.3, 0.7], c=10, mode="fast"
    )._fanout.settings
    assert (settings["weights"], settings["rrf_k"]) == (
        {"StaticRetriever": 0.3, "StaticRetriever_2": 0.7},
        10,
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"num_querys": 2}, "Did you mean 'num_queries'"),
        ({"k": 2, "top_k": 3}, "another name for top_k"),
        ({"k": 0}, "top_k must be"),
        ({"include_original": False}, "always searched"),
        ({"llm_chain": Planner()}, "as llm"),
        ({"id_key": "sku"}, "id_fields"),
        ({"prompt": PromptTemplate.from_template("{topic}")}, "'topic'"),
        ({"reranker": StaticRetriever()}, "not a document compressor"),
    ],
)
def test_a_wrong_argument_is_named(arguments, message):
    with pytest.raises(ConfigError, match=message):
        build_classic(**arguments)


TURNS = [HumanMessage("Tell me about the X200"), AIMessage([{"type": "text", "text": "It is a lamp."}])]


@pytest.mark.parametrize(
    "history",
    [
        [*TURNS, ToolMessage("tool output", tool_call_id="1")],
        [("human", "Tell me about the X200"), ("ai", "It is a lamp.")],
        [
            {"role": "user", "content": "Tell me about the X200"},
            {"role": "assistant", "content": "It is a lamp."},
        ],
        ChatPromptValue(messages=TURNS),
    ],
)
def test_history_reaches_the_planner(history, invoke):
    llm = Planner()
    invoke(build_classic(llm=llm), "and its price?", history=history)
    invoke(build_classic(llm=llm), {"input": "and its price?", "chat_history": history})
    for prompt in llm.prompts:
        assert "user: Tell me about the X200\nassistant: It is a lamp.\n\n" in prompt[-1].text
    assert len(llm.prompts) == 2


@pytest.mark.parametrize("slot", [[], [MessagesPlaceholder("chat_history", optional=True)]])
def test_a_chat_prompt_gets_the_history_with_or_without_a_slot(slot):
    llm = Planner()
    prompt = ChatPromptTemplate([("system", "Write {num_queries}."), *slot, ("human", "{input}")])
    build_classic(llm=llm, prompt=prompt).invoke("and its price?", history=TURNS)
    assert [message.type for message in llm.prompts[0]] == ["system", "human", "ai", "human"]


@pytest.mark.parametrize(
    ("given", "kwargs", "message"),
    [
        (" ", {}, "empty"),
        ({"question": "q", "filter": {"tenant": "a"}}, {}, "keyword arguments"),
        ("q", {"history": [("What is it?", "A lamp.")]}, "has the role"),
        ("q", {"history": ["What is it?"]}, "must be a"),
    ],
)
def test_bad_input_is_named(given, kwargs, message):
    with pytest.raises(InputError, match=message):
        build_classic().invoke(given, **kwargs)


def test_failures_show_in_the_details_and_the_retrieval(invoke):
    broken = RunnableLambda(lambda query: 1 / 0)
    with record_retrievals() as retrievals:
        actual = invoke(
            RunnablePassthrough() | build_classic({"good": StaticRetriever(), "broken": broken}), "question"
        )
    assert (
        "search in broken: ZeroDivisionError: division by zero" in actual[0].metadata["fanfuse"]["failures"]
    )
    assert {failure.retriever for failure in retrievals[0].failures} == {"broken"}
    with pytest.raises(SearchError, match="division by zero"):
        invoke(build_classic(broken), "question")


async def test_concurrent_requests_keep_their_own_filter_and_record():
    retriever = FanoutRetriever(retrievers=build_tenant_store(), llm=Planner())

    async def ask(number):
        tenant = "ab"[number % 2]
        with record_retrievals() as retrievals:
            actual = await retriever.ainvoke(f"question {number}", filter=match_tenant(tenant))
        assert collect_tenants(actual) == {tenant}
        assert [retrieval.question for retrieval in retrievals] == [f"question {number}"]

    await asyncio.gather(*map(ask, range(12)))


async def test_blocking_retrievers_are_not_held_to_the_default_executor():
    barrier = threading.Barrier(40)  # more than that executor ever has

    class Blocking(StaticRetriever):
        def _get_relevant_documents(self, query, *, run_manager):
            barrier.wait(20)
            return self.documents

    actual = await build_classic([Blocking() for _ in range(8)]).ainvoke("question")
    assert actual[0].metadata["fanfuse"]["failures"] == []


def test_an_async_only_runnable_serves_a_sync_call():
    async def search(query):
        return [Document("actual")]

    class AsyncOnly(HangingRetriever):
        async def _aget_relevant_documents(self, query, *, run_manager):
            return await search(query)

    [actual] = build_classic([RunnableLambda(search), AsyncOnly()]).invoke("question")
    assert (len(actual.metadata["fanfuse"]["votes"]), actual.metadata["fanfuse"]["failures"]) == (10, [])


def test_a_router_chooses_the_retrievers(invoke):
    stores = {"parts": StaticRetriever(), "help": StaticRetriever()}
    invoke(build_classic(stores, router=lambda question: Route("fast", ["help"])), "question")
    assert stores["help"].calls
    assert not stores["parts"].calls


class RewritingCompressor(BaseDocumentCompressor):
    """Builds new documents, last first, as extractors and hosted rerankers do."""

    def compress_documents(self, documents, query, callbacks=None):
        return [
            Document(
                document.page_content.upper(),
                metadata={**copy.deepcopy(document.metadata), "relevance_score": 1 / rank},
            )
            for rank, document in enumerate(reversed(documents), 1)
        ]


def test_a_compressor_reranks(invoke):
    retriever = build_classic(
        lambda query, k: [Passage("a"), Passage("b"), Passage("c")], reranker=RewritingCompressor(), k=2
    )
    actual = invoke(retriever, "question")
    assert [(each.page_content, each.metadata["fanfuse"]["rerank_score"]) for each in actual] == [
        ("C", 1),
        ("B", 0.5),
    ]


def test_fused_order_is_kept_when_a_compressor_fails():
    class UnrelatedCompressor(BaseDocumentCompressor):
        def compress_documents(self, documents, query, callbacks=None):
            return [Document("new")]

    actual = build_classic(reranker=UnrelatedCompressor(), k=2).invoke("question")
    assert [document.id for document in actual] == ["0", "1"]
    assert "was not given" in actual[0].metadata["fanfuse"]["failures"][0]


def test_one_of_langchains_own_compressors_reranks(invoke):
    compressor = LLMChainExtractor.from_llm(
        RunnableLambda(lambda prompt: "13" if "text 13" in prompt.to_string() else "NO_OUTPUT")
    )
    assert [document.id for document in invoke(build_classic(reranker=compressor), "question")] == ["13"]


class GlossarySource:
    def propose_queries(self, state):
        yield Query("daily allowance")


class ReversingStage:
    def rank_hits(self, state, hits):
        return hits[::-1]


def test_custom_sources_stages_and_the_description_pass_through(invoke):
    inner, llm = StaticRetriever(), Planner()
    retriever = build_classic(
        inner, llm, window=3, query_sources=[GlossarySource()], description="lamp manuals"
    )
    documents = invoke(retriever, "question", mode="full", ranking_stages=[ReversingStage()])
    assert [document.id for document in documents] == ["2", "1", "0"]
    assert ("daily allowance", 3) in inner.calls
    assert "lamp manuals" in str(llm.prompts[0])


def test_registered_translator_pushes_where_down_to_its_store(invoke):
    class ListStore(VectorStore):
        from_texts = None

        def similarity_search(self, query, k=4, **kwargs):
            return [Document(str(kwargs["conditions"]), metadata={"tenant": "a", "year": 2024})]

    class ListTranslator(FilterTranslator):
        option = "conditions"

        def translate_comparison(self, comparison):
            return [(comparison.field, comparison.value)] if comparison.operator == "$eq" else None

        def combine(self, connective, operands):
            return [condition for operand in operands for condition in operand]

    retriever = build_classic(ListStore())
    register_filter_translator(ListStore, ListTranslator)
    [document] = invoke(retriever, "question", where={"tenant": "a", "year": {"$gt": 2020}})
    assert document.page_content == "[('tenant', 'a')]"
    with pytest.raises(ConfigError, match="subclass of FilterTranslator"):
        register_filter_translator(ListStore, ListTranslator(None))


def test_scope_document_and_date_fields_pass_through(invoke):
    documents = [
        Document(
            f"term clause {part} of contract {number}",
            metadata={"party": party, "key": number, "signed": signed},
        )
        for number, (party, signed) in enumerate(
            [("Initech", "2021-03-01"), ("Globex", "2020-01-05"), ("Globex", "2024-06-01")]
        )
        for part in "ab"
    ]
    store = InMemoryVectorStore.from_documents(documents, DeterministicFakeEmbedding(size=8))
    llm = Planner(lines=["term clause | in: Globex | after: 2024-01-01"])
    fields = {"scope_fields": ["party"], "document_field": "key", "date_field": "signed"}
    retriever = FanoutRetriever(retrievers=store, llm=llm, mode="full", k=2, **fields)
    with record_retrievals() as retrievals:
        actual = invoke(retriever, "How long does the new contract last?")
    [scope] = retrievals[0].scopes
    assert {comparison.field for comparison in scope.where.list_comparisons()} & {"party", "key"}
    assert "signed" in str([query.where for query in retrievals[0].queries])
    assert actual[0].metadata["key"] == 2
