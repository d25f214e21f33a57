"""Contract tests: the private attributes that `compat` uses exist, and their absence is safe."""

import pytest
from llama_index.core.instrumentation import get_dispatcher
from llama_index.core.instrumentation.span_handlers import SimpleSpanHandler
from llama_index.core.retrievers import AutoMergingRetriever
from llama_index.llms.openai_like import OpenAILike

from fanfuse import ConfigError
from fanfuse.llama_index import FanoutRetriever, compat, record_retrievals
from tests.llama_index_adapter.fakes import FixedRetriever, ScriptedLLM, build_index, get_tenants

CLIENT = {"api_key": "none", "api_base": "http://127.0.0.1:1"}


def test_vector_retriever_has_the_expected_attributes():
    index = build_index()
    retriever = index.as_retriever()
    parts = compat.get_vector_parts(retriever)
    assert (parts.store, parts.docstore, len(parts.node_ids)) == (index.vector_store, index.docstore, 30)
    assert compat.list_depth_attributes(retriever) == ["_similarity_top_k"]
    assert compat.find_filter_attribute(retriever) == "_filters"
    assert compat.get_merged_retriever(AutoMergingRetriever(retriever, index.storage_context)) is retriever


def test_openai_model_has_the_expected_clients():
    llm = OpenAILike(model="mock", **CLIENT)
    assert compat.is_openai_llm(llm)
    assert compat.has_async_client(llm)
    assert not compat.has_async_client(ScriptedLLM())
    assert compat.disable_retries(llm, is_async=False)._get_client().max_retries == 0
    assert compat.disable_retries(llm, is_async=True)._get_aclient().max_retries == 0


@pytest.mark.parametrize("name", ["_retrieve", "_aretrieve"])
def test_direct_method_has_no_span(name):
    retriever = build_index().as_retriever()
    assert compat.find_direct_method(retriever, name) == getattr(retriever, name).__wrapped__


@pytest.mark.parametrize(
    "module", ["root", FixedRetriever.__module__, "llama_index.core.base.base_retriever"]
)
def test_handler_on_any_dispatcher_disables_the_direct_method(module, monkeypatch):
    monkeypatch.setattr(get_dispatcher(module), "span_handlers", [SimpleSpanHandler()])
    assert compat.find_direct_method(FixedRetriever(), "_retrieve") is None


def test_missing_attributes_leave_where_correct_and_refuse_native_filters(monkeypatch):
    for name in ("get_vector_parts", "find_filter_attribute", "find_direct_method"):
        monkeypatch.setattr(compat, name, lambda *args: None)
    monkeypatch.setattr(compat, "list_depth_attributes", lambda retriever: [])
    retriever = FanoutRetriever(build_index().as_retriever(similarity_top_k=10), mode="fast")
    with record_retrievals() as retrievals:
        assert get_tenants(retriever.for_request(where={"tenant": "a"}).retrieve("note")) == {"a"}
    assert "may have cost recall" in " ".join(retrievals[0].notes)
    with pytest.raises(ConfigError, match="Use where="):
        retriever.for_request(filter={"tenant": "a"}).retrieve("note")
