import pytest
from llama_index.core.callbacks import CallbackManager, CBEventType, LlamaDebugHandler, TokenCountingHandler
from llama_index.core.instrumentation import get_dispatcher
from llama_index.core.instrumentation.event_handlers import BaseEventHandler
from llama_index.core.instrumentation.span_handlers import SimpleSpanHandler
from llama_index.llms.openai_like import OpenAILike

from fanfuse.llama_index import FanoutRetriever
from tests.llama_index_adapter.fakes import PLAN, FixedRetriever, ScriptedLLM
from tests.support.endpoint import Endpoint
from tests.support.fakes import wait_until


class Events(BaseEventHandler):
    names: list

    def handle(self, event, **kwargs):
        self.names.append(type(event).__name__)


@pytest.fixture
def events(monkeypatch):
    handler = Events(names=[])
    monkeypatch.setattr(get_dispatcher(), "event_handlers", [handler])
    return handler.names


def test_spans_nest_across_threads(call, monkeypatch):
    spans = SimpleSpanHandler()
    monkeypatch.setattr(get_dispatcher(), "span_handlers", [spans])
    call(FanoutRetriever(FixedRetriever(), ScriptedLLM(), mode="classic"), "retrieve", "question")

    names = [span.id_.split("-")[0] for span in spans.completed_spans]
    assert (names.count("FixedRetriever.retrieve"), names.count("ScriptedLLM.stream_complete")) == (5, 1)
    assert [span.id_.split(".")[0] for span in spans.completed_spans if not span.parent_id] == [
        "FanoutRetriever"
    ]
    assert not spans.open_spans
    assert not spans.dropped_spans


def test_a_chat_model_that_is_closed_early_has_its_tokens_counted(call, events):
    counter = TokenCountingHandler(tokenizer=str.split)
    with Endpoint("\n".join(PLAN)) as endpoint:
        llm = OpenAILike(model="mock", api_base=endpoint.url, api_key="none", is_chat_model=True)
        llm.callback_manager = CallbackManager([counter])
        call(FanoutRetriever(FixedRetriever(), llm, mode="classic"), "retrieve", "question")
    assert wait_until(lambda: counter.completion_llm_token_count >= 8)
    assert len([event for event in counter.llm_token_counts if event.completion_token_count]) == 1
    assert events.count("RetrievalEndEvent") == 6
    assert "LLMChatInProgressEvent" in events


def test_completion_model_that_is_closed_early_has_its_tokens_counted(call):
    counter = TokenCountingHandler(tokenizer=str.split)
    llm = ScriptedLLM(callback_manager=CallbackManager([counter]))
    call(FanoutRetriever(FixedRetriever(), llm, mode="classic"), "retrieve", "question")
    assert wait_until(lambda: counter.completion_llm_token_count >= 6)


def test_a_retrievers_callbacks_see_every_search(call):
    debug = LlamaDebugHandler(print_trace_on_end=False)
    retriever = FanoutRetriever(
        FixedRetriever(callback_manager=CallbackManager([debug])), ScriptedLLM(), mode="classic"
    )
    call(retriever, "retrieve", "question")
    assert len(debug.get_event_pairs(CBEventType.RETRIEVE)) == 5
