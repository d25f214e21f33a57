"""What becomes of the LLM's reply, through each method of `Answerer`."""

from contextlib import contextmanager

import pytest

from fanfuse import Answerer, ConfigError, LLMError, OpenAIChat
from tests.generation.fakes import ReplayLLM, create_answerer, create_fanout
from tests.support.endpoint import Endpoint, Reply
from tests.support.fakes import Store

PASSAGES = ["It costs 4 euros.", "Table 2 lists Prices[9].", "Third."]


@pytest.mark.parametrize(
    ("reply", "cited"),
    [
        ('The range is [1, 10], "ports": [80, 443], pattern [1-9], as [Table 2] has Prices[9].', []),
        ("It runs on Node.js[1].", [1]),
        *(
            (f"Yes {marker}.", [2])
            for marker in ("[ID:2]", "(Source 2)", "[Fuente 2]", "[2: shipping.md]", "[**2**]")
        ),
    ],
)
def test_reply_stays_as_written(ask, reply, cited):
    answer = ask(create_answerer(ReplayLLM(reply), *PASSAGES), "Price?")
    assert (answer.text, [c.number for c in answer.citations], answer.unmatched) == (reply, cited, [])


@pytest.mark.parametrize("text", ["It costs 4 euros [1].", "It costs 4 euros [1]", "It costs [1] `4"])
async def test_failed_stream_keeps_its_last_citation(text):
    def llm(messages):
        yield text
        raise ConnectionError

    answerer, pieces = create_answerer(llm, *PASSAGES), []
    with pytest.raises(LLMError):
        pieces.extend(answerer.stream("Price?"))
    with pytest.raises(LLMError):
        async for piece in answerer.astream("Price?"):
            pieces.append(piece)
    assert "".join(pieces) == text * 2


@pytest.mark.parametrize(
    "reason", ["refusal", "SAFETY", "model_context_window_exceeded", "guardrail_intervened"]
)
def test_unknown_finish_reason_raises_llm_error(ask, reason):
    with Endpoint(Reply("It costs", finish_reason=reason)) as endpoint, pytest.raises(LLMError, match=reason):
        ask(create_answerer(OpenAIChat("mock", endpoint.url), *PASSAGES), "Price?")


def test_reasoning_without_an_opening_tag_is_removed(ask):
    answerer = create_answerer(ReplayLLM("Source [3] is irrelevant.</think>It costs 4 euros [1]."), *PASSAGES)
    answer = ask(answerer, "Price?")
    assert (answer.text, [citation.number for citation in answer.citations]) == ("It costs 4 euros [1].", [1])


def test_after_one_unopened_block_the_stream_waits_for_the_closing_tag(ask):
    answerer = create_answerer(ReplayLLM("Prices [3] first.\n</think>\nIt costs 4 euros [1]."), *PASSAGES)
    first = answerer.answer("Price?")
    assert "reasoning" in first.notes[0]
    assert first.text == ask(answerer, "Price?").text == "It costs 4 euros [1]."


def test_llm_wrapper_receives_the_checked_text(ask):
    class ObservedLLM(ReplayLLM):
        @contextmanager
        def open_text_stream(self):
            pieces = []
            yield pieces.append
            self.streamed_text = "".join(pieces)

    llm = ObservedLLM("SEARCH: price", "It costs 4 euros [12].")
    assert ask(create_answerer(llm, *PASSAGES), "Price?").text == llm.streamed_text == "It costs 4 euros [?]."


def test_fanout_retriever_supplies_its_fanout_and_options(ask):
    store = Store(*PASSAGES)

    class Retriever:
        def get_fanout_request(self):
            return create_fanout(store), {"tenant": "acme"}

    answerer = Answerer(Retriever(), ReplayLLM("Yes."))
    ask(answerer, "Price?", options={"lang": "en"})
    assert store.calls[0][2] == {"tenant": "acme", "lang": "en"}
    with pytest.raises(ConfigError, match="tenant"):
        ask(answerer, "Price?", options={"tenant": None})
