import asyncio
import json

import pytest
from llama_index.core import ChatPromptTemplate, Document, PromptTemplate, Settings
from llama_index.core.chat_engine import CondensePlusContextChatEngine, ContextChatEngine
from llama_index.core.evaluation import RetrieverEvaluator
from llama_index.core.llms import ChatMessage
from llama_index.core.memory import ChatMemoryBuffer, Memory
from llama_index.core.node_parser import TokenTextSplitter
from llama_index.core.postprocessor import LLMRerank, SimilarityPostprocessor
from llama_index.core.postprocessor.types import BaseNodePostprocessor
from llama_index.core.query_engine import CitationQueryEngine, RetrieverQueryEngine
from llama_index.core.retrievers import AutoMergingRetriever
from llama_index.core.retrievers.fusion_retriever import FUSION_MODES, QUERY_GEN_PROMPT
from llama_index.core.schema import (
    ImageNode,
    IndexNode,
    MetadataMode,
    NodeRelationship,
    NodeWithScore,
    RelatedNodeInfo,
    TextNode,
)

from fanfuse import ConfigError, InputError, Passage, Route
from fanfuse.llama_index import FanoutRetriever, record_retrievals
from tests.conformance import llama_index_stores as stores
from tests.llama_index_adapter.fakes import (
    PLAN,
    FixedRetriever,
    ScriptedLLM,
    build_filters,
    build_index,
    get_ids,
    get_tenants,
)


def build_classic(retrievers=None, llm=None, **settings):
    return FanoutRetriever(retrievers or FixedRetriever(), llm or ScriptedLLM(), mode="classic", **settings)


def test_nodes_are_copies_that_keep_their_type_and_relationships(call):
    parent = {NodeRelationship.PARENT: RelatedNodeInfo(node_id="parent")}
    stored = [
        TextNode(
            text="text", metadata={"tags": ["a"]}, relationships=parent, excluded_llm_metadata_keys=["tags"]
        ),
        ImageNode(image_path="one.png"),
        ImageNode(image_path="two.png"),
    ]
    before = [node.model_dump() for node in stored]
    found = call(build_classic(FixedRetriever(*stored)), "retrieve", "question")

    assert [type(scored.node) for scored in found] == [TextNode, ImageNode, ImageNode]
    assert get_ids(found) == [node.node_id for node in stored]
    assert found[0].node.parent_node.node_id == "parent"
    for mode in (MetadataMode.LLM, MetadataMode.EMBED):
        assert found[0].get_content(mode) == stored[0].get_content(mode)
    assert json.loads(json.dumps(found[0].metadata["fanfuse"]))["score"] == pytest.approx(5 / 61)
    found[0].metadata["tags"].append("b")
    found[0].node.relationships.clear()
    assert [node.model_dump() for node in stored] == before


def test_identity_follows_text_and_not_ids_or_hashes(call):
    first = FixedRetriever(TextNode(id_="1", text="same"), TextNode(id_="2", text="first"))
    hidden = TextNode(text="same", metadata={"margin": 40}, excluded_llm_metadata_keys=["margin"])
    found = call(
        build_classic([first, FixedRetriever(hidden, TextNode(id_="2", text="second"))]),
        "retrieve",
        "question",
    )
    assert [scored.get_content(MetadataMode.LLM) for scored in found] == ["same", "first", "second"]


def test_a_plain_passage_gets_the_same_id_each_time():
    retriever = build_classic(lambda query, k: [Passage("a"), Passage("b")])
    assert get_ids(retriever.retrieve("one")) == get_ids(retriever.retrieve("two"))
    assert len(set(get_ids(retriever.retrieve("one")))) == 2


def test_index_nodes_are_expanded_before_the_cut(call):
    inner = FixedRetriever(
        IndexNode(text="summary", index_id="notes"), object_map={"notes": FixedRetriever()}
    )
    assert get_ids(call(build_classic(inner, top_k=3), "retrieve", "question")) == ["0", "1", "2"]


def test_a_query_engine_keeps_the_nodes_and_prompts_without_details(call):
    llm = ScriptedLLM(lines=["An answer."])
    engine = RetrieverQueryEngine.from_args(
        build_classic(top_k=20), llm, node_postprocessors=[SimilarityPostprocessor(similarity_cutoff=0.85)]
    )
    assert len(call(engine, "query", "question").source_nodes) == 20
    assert "note n19" in llm.prompts[0]
    assert "fanfuse" not in llm.prompts[0]


def test_a_citation_engine_prompts_without_details(call):
    llm = ScriptedLLM(lines=["An answer [1]."])
    engine = CitationQueryEngine(build_classic(), llm, text_splitter=TokenTextSplitter())
    sources = call(engine, "query", "question").source_nodes
    assert [source.metadata["fanfuse"]["rank"] for source in sources] == list(range(1, 9))
    assert "Source 1:\nnote n0" in llm.prompts[0]
    assert "fanfuse" not in llm.prompts[0]


@pytest.mark.parametrize("new_memory", [ChatMemoryBuffer.from_defaults, Memory.from_defaults])
async def test_a_chat_engines_memory_reaches_the_planner(new_memory):
    planner, memory = ScriptedLLM(), new_memory()
    retriever = build_classic(llm=planner).for_request(history=memory)
    engine = ContextChatEngine.from_defaults(
        retriever, memory=memory, llm=ScriptedLLM(lines=["It is a lamp."])
    )
    await engine.achat("What is the X200?")
    await engine.achat("and its price?")
    assert (
        "user: What is the X200?\nassistant: It is a lamp.\n\nFollow-up: and its price?" in planner.prompts[1]
    )


def test_a_condensing_chat_engine_needs_no_history():
    store = FixedRetriever()
    engine = CondensePlusContextChatEngine.from_defaults(
        build_classic(store), llm=ScriptedLLM(lines=["X200 price"])
    )
    reply = engine.chat("and its price?", [ChatMessage("What is the X200?")])
    assert "X200 price" in store.queries
    assert "and its price?" not in store.queries
    assert len(reply.source_nodes) == 8


def test_an_auto_merging_retriever_merges_what_a_filtered_copy_finds(call):
    parent = TextNode(id_="parent", text="all the notes", metadata={"tenant": "a"})
    link = {NodeRelationship.PARENT: parent.as_related_node_info()}
    child = TextNode(text="one note", metadata={"tenant": "a"}, relationships=link)
    index = build_index()
    index.insert_nodes([child])
    index.docstore.add_documents([parent])
    filtered = build_classic(index, top_k=30).for_request(filters=build_filters(tenant="a"))
    found = call(AutoMergingRetriever(filtered, index.storage_context), "retrieve", "note")
    assert get_tenants(found) == {"a"}
    assert "parent" in get_ids(found)


def test_the_evaluator_finds_the_original_ids():
    result = RetrieverEvaluator.from_metric_names(["mrr"], retriever=build_classic()).evaluate(
        "question", ["1"]
    )
    assert result.metric_vals_dict == {"mrr": 0.5}


async def test_concurrent_requests_keep_their_own_filters_history_and_record():
    planner = ScriptedLLM()
    shared = FanoutRetriever(build_index(), planner, mode="full")

    async def ask(number):
        tenant = "ab"[number % 2]
        retriever = shared.for_request(
            filters=build_filters(tenant=tenant), history=[ChatMessage(f"turn {number}")]
        )
        with record_retrievals() as retrievals:
            response = await RetrieverQueryEngine.from_args(retriever, ScriptedLLM()).aquery(
                f"question {number}"
            )
        assert get_tenants(response.source_nodes) == {tenant}
        assert [retrieval.question for retrieval in retrievals] == [f"question {number}"]
        assert any(f"turn {number}\n\nFollow-up: question {number}\n" in prompt for prompt in planner.prompts)

    await asyncio.gather(*map(ask, range(8)))
    assert get_tenants(await shared.for_request(similarity_top_k=30).aretrieve("question")) == {"a", "b"}


def test_a_requests_filter_cannot_be_replaced():
    with pytest.raises(ConfigError, match="already has 'filters'"):
        build_classic().for_request(filters=build_filters(tenant="a")).for_request(filters=None)


@pytest.mark.parametrize(
    "peers", [{"llm": None}, {"mode": FUSION_MODES.RECIPROCAL_RANK}, {"use_async": True}]
)
def test_ambiguous_num_queries_raises_config_error(peers):
    llm = ScriptedLLM()
    with pytest.raises(ConfigError, match="num_queries=0"):
        FanoutRetriever(FixedRetriever(), **{"llm": llm, **peers}, num_queries=1)
    assert FanoutRetriever(FixedRetriever(), **{"llm": llm, **peers}, num_queries=0).retrieve("question")
    assert not llm.prompts


@pytest.mark.parametrize("ours", [{}, {"mode": "full", "similarity_top_k": 3}])
def test_one_rewrite_can_be_asked_for(ours):
    with record_retrievals() as retrievals:
        FanoutRetriever(FixedRetriever(), ScriptedLLM(), num_queries=1, skip_llm=False, **ours).retrieve(
            "question"
        )
    assert [query.kind for query in retrievals[0].queries].count("rewrite") == 1


def test_a_function_may_return_nodes(call):
    index = build_index()
    retriever = build_classic(lambda query, k, filters: index.as_retriever(filters=filters).retrieve(query))
    assert get_tenants(
        call(retriever.for_request(filters=build_filters(tenant="a")), "retrieve", "note")
    ) == {"a"}


def test_an_updated_prompt_is_used():
    llm = ScriptedLLM()
    retriever = build_classic(llm=llm)
    retriever.update_prompts({"query_gen_prompt": PromptTemplate("Rewrite {query}")})
    retriever.retrieve("question")
    assert "Rewrite question" in llm.prompts[0]


def test_the_llm_defaults_to_the_global_one_and_fast_needs_none(monkeypatch):
    monkeypatch.setattr(Settings, "_llm", None)
    assert FanoutRetriever(FixedRetriever(), mode="fast")._fanout.llm is None
    Settings.llm = ScriptedLLM()
    assert FanoutRetriever(FixedRetriever())._fanout.llm.wrapped is Settings.llm


@pytest.mark.parametrize("prompt", [QUERY_GEN_PROMPT, PromptTemplate(QUERY_GEN_PROMPT)])
def test_query_fusion_argument_names_are_accepted(prompt):
    llm = ScriptedLLM()
    retriever = FanoutRetriever(
        [FixedRetriever(), FixedRetriever()],
        llm,
        mode=FUSION_MODES.RECIPROCAL_RANK,
        query_gen_prompt=prompt,
        similarity_top_k=2,
        retriever_weights=[0.25, 0.75],
        use_async=True,
        verbose=True,
    )
    found = retriever.retrieve("a {brace}")
    assert QUERY_GEN_PROMPT.format(num_queries=4, query="a {brace}") in llm.prompts[0]
    assert [scored.metadata["fanfuse"]["score"] for scored in found] == pytest.approx([5 / 61, 5 / 62])
    retriever.similarity_top_k = 3
    assert len(retriever.retrieve("question")) == retriever.similarity_top_k == 3


def test_a_chat_template_is_a_prompt():
    llm = ScriptedLLM()
    prompt = ChatPromptTemplate.from_messages([("system", "For {shop}."), ("user", "Rewrite {query_str}")])
    build_classic(llm=llm, prompt=prompt.partial_format(shop="lamps")).retrieve("question")
    assert llm.prompts[0].startswith("system: For lamps.\nuser: Rewrite question")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"windw": 2}, "Did you mean 'window'"),
        ({"mode": "dist_based_score"}, "score_weight"),
        ({"object_map": {}}, "index nodes"),
        ({"prompt": PromptTemplate("{topic}")}, "'topic'"),
        ({"reranker": ScriptedLLM()}, "not a node postprocessor"),
    ],
)
def test_a_wrong_argument_is_named(arguments, message):
    with pytest.raises(ConfigError, match=message):
        FanoutRetriever(FixedRetriever(), ScriptedLLM(), **arguments)


def test_an_empty_question_is_named(call):
    with pytest.raises(InputError, match="empty"):
        call(build_classic(), "retrieve", "")


def test_failures_show_in_the_details(call):
    found = call(
        build_classic({"good": FixedRetriever(), "broken": lambda query, k: 1 / 0}), "retrieve", "question"
    )
    assert "search in broken: ZeroDivisionError: division by zero" in found[0].metadata["fanfuse"]["failures"]


def test_a_router_chooses_the_retrievers(call):
    retrievers = {"parts": FixedRetriever(), "help": FixedRetriever()}
    call(
        build_classic(retrievers, router=lambda question: Route(retrievers=["help"])), "retrieve", "question"
    )
    assert sorted(retrievers["help"].queries) == sorted(["question", *PLAN[:4]])
    assert not retrievers["parts"].queries


class Reversing(BaseNodePostprocessor):
    """Writes to the nodes that it is given, as the real rerankers do."""

    def _postprocess_nodes(self, nodes, query_bundle=None):
        for index, scored in enumerate(nodes):
            scored.node.metadata["retrieval_score"], scored.score = scored.score, float(index)
        return nodes[::-1]


def test_a_postprocessor_reranks_and_scores_follow_the_final_order(call):
    store = FixedRetriever()
    found = call(build_classic(store, reranker=Reversing(), rerank_depth=5, top_k=3), "retrieve", "question")
    assert get_ids(found) == ["4", "3", "2"]
    assert [scored.metadata["fanfuse"]["rerank_score"] for scored in found] == [4, 3, 2]
    assert found[0].score > found[1].score > found[2].score
    assert "retrieval_score" not in store.nodes[0].metadata


class Redacting(BaseNodePostprocessor):
    def _postprocess_nodes(self, nodes, query_bundle=None):
        return [
            NodeWithScore(node=TextNode(text=node.text.replace("184000", "[salary]"), metadata=node.metadata))
            for node in nodes
        ]


def test_redacting_postprocessor_replaces_the_text(call):
    stored = TextNode(
        text="The salary is 184000.", metadata={"grade": 9}, excluded_llm_metadata_keys=["grade"]
    )
    retriever = FanoutRetriever(stores.build_index(nodes=[stored]), mode="fast", reranker=Redacting())
    with record_retrievals() as retrievals:
        [node] = retriever.retrieve("what is paid")
    assert (node.node_id, node.get_content(MetadataMode.LLM)) == (stored.node_id, "The salary is [salary].")
    assert retrievals[0].hits[0].passage.native.text == node.text
    assert "184000" not in call(retriever, "retrieve", "what is paid")[0].model_dump_json()


def build_chunks():
    text = " ".join(f"Step {number} is lamp{number}." for number in range(12))
    return TokenTextSplitter(chunk_size=16, chunk_overlap=0)([Document(text=text)])


def test_core_sees_document_and_offset_but_returned_nodes_keep_their_metadata():
    chunks = build_chunks()
    with record_retrievals() as retrievals:
        nodes = FanoutRetriever(stores.build_index(nodes=chunks), mode="fast").retrieve("lamp5.")
    assert {hit.passage.id: hit.passage.metadata for hit in retrievals[0].hits} == {
        chunk.node_id: {"ref_doc_id": chunk.ref_doc_id, "start_char_idx": chunk.start_char_idx}
        for chunk in chunks
    }
    assert {key for node in nodes for key in node.metadata} == {"fanfuse"}


def test_chunks_from_two_ingestions_are_fused_despite_random_document_ids():
    indexes = [stores.build_index(nodes=build_chunks()) for _ in range(2)]
    assert len(FanoutRetriever(indexes, mode="fast", top_k=50).retrieve("lamp5.")) == len(build_chunks())


def test_one_of_llama_indexs_own_postprocessors_reranks(call):
    llm = ScriptedLLM(lines=["Doc: 3, Relevance: 9", "Doc: 1, Relevance: 4"])
    found = call(build_classic(reranker=LLMRerank(llm=llm, choice_batch_size=20)), "retrieve", "question")
    assert get_ids(found) == ["2", "0"]
    assert "fanfuse" not in llm.prompts[0]


def test_the_details_name_a_near_copys_source():
    text = "Returns are free for thirty days after delivery."
    passages = [Passage(text, metadata={"source": name}) for name in "ab"] + [Passage("other")]
    found = FanoutRetriever(lambda query, k: passages, mode="fast", top_k=2).retrieve("returns")
    assert found[0].metadata["fanfuse"]["near_copies"] == [{"id": None, "source": "b"}]
