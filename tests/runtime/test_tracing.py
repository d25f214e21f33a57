import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from fanfuse import Fanout
from tests.support.fakes import wait_until


@pytest.fixture
def exporter(monkeypatch):
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer", provider.get_tracer)  # the global provider cannot be unset
    return exporter


def test_spans_nest_and_hold_no_text(exporter, retrieve):
    def search(query, k):
        with trace.get_tracer("store").start_as_current_span("store"):
            return ["private passage"]

    async def broken(query, k):
        raise OSError(query)

    with trace.get_tracer("app").start_as_current_span("request"):
        retrieve(Fanout([search, broken], lambda messages: "private rewrite", mode="classic"), "private")
    assert wait_until(lambda: len(exporter.get_finished_spans()) == 9)
    spans = exporter.get_finished_spans()
    names = {span.context.span_id: span.name for span in spans}
    assert {(names[span.parent.span_id], span.name) for span in spans if span.parent} == {
        ("request", "fanfuse.retrieve"),
        ("fanfuse.retrieve", "fanfuse.plan"),
        ("fanfuse.retrieve", "fanfuse.search"),
        ("fanfuse.search", "store"),
    }
    assert sum(not span.status.is_ok for span in spans) == 2
    assert next(span for span in spans if span.name == "fanfuse.retrieve").attributes["fanfuse.failures"] == 2
    assert not any("private" in span.to_json() for span in spans)
