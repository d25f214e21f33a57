import runpy

import pytest

from tests.support.endpoint import Endpoint
from tests.support.samples import ROOT


def reply(messages):
    if "Follow-up:" in messages[-1]["content"]:
        return "What does the L12-B7 cost?"
    return "It costs 4.50." if "4.50" in str(messages) else "The passages do not say."


@pytest.mark.real
def test_the_example_answers_the_follow_up(monkeypatch, capsys):
    with Endpoint(reply) as endpoint:
        monkeypatch.setattr("sys.argv", ["example", "mock", "--base-url", endpoint.url])
        runpy.run_path(str(ROOT / "examples/langchain_chain.py"), run_name="__main__")
    printed = capsys.readouterr().out
    assert printed.startswith("It costs 4.50.")
    assert "What does the L12-B7 cost?" in printed
