"""The budget against a real endpoint, whose tokenizer and context size the client does not know."""

import pytest

from fanfuse import OpenAIChat
from tests.generation.fakes import create_answerer
from tests.support.llama_server import run_llama_server

pytestmark = pytest.mark.real


def test_rejected_prompt_is_retried_and_usage_corrects_the_estimate():
    passages = [
        f"第{number}条：未使用的零件可以在三十天内退货，请保留收据和原来的包装。" * 2 for number in range(8)
    ]
    grammar = ["--grammar", 'root ::= "Yes."']  # a short reply that ends by itself
    with run_llama_server(context=1024, arguments=grammar) as url:
        answerer = create_answerer(OpenAIChat("local", url), *passages)
        first, second = answerer.answer("可以退货吗？"), answerer.answer("可以退货吗？")
    assert "rejected a prompt" in first.notes[-1]
    assert first.left_out
    assert second.prompt_tokens == pytest.approx(second.usage.input_tokens, rel=0.25)
