import io
import math
import os
import select
import signal
import subprocess
import sys

import pytest

from fanfuse.cli import main
from tests.support.endpoint import Endpoint, Reply
from tests.support.samples import ROOT

SHOP = str(ROOT / "examples" / "shop")
ANSWER = "The warranty is two years [1]."


@pytest.fixture
def endpoint():
    with Endpoint(lambda messages: ANSWER) as endpoint:
        yield endpoint


def get_arguments(endpoint):
    return ["chat", SHOP, "--keyword-only", "--mode", "fast", "--model", "mock", "--base-url", endpoint.url]


def test_history_is_sent_until_a_new_conversation_starts(endpoint, monkeypatch, capsys):
    lines = "Is there a warranty?\n\nAnd on bulbs?\n/new\nWhat does shipping cost?\n/exit\nAnd returns?\n"
    monkeypatch.setattr(sys, "stdin", io.StringIO(lines))
    assert main(get_arguments(endpoint)) == 0
    assert ["Is there a warranty?" in str(request.messages) for request in endpoint.requests] == [
        True,
        True,
        False,
    ]
    assert capsys.readouterr().out.count(f"Answer\n{ANSWER}") == 3


def test_failed_turn_is_reported_and_left_out_of_the_history(endpoint, monkeypatch, capsys):
    replies = iter([Reply("It is", finish_reason="length"), ANSWER])
    endpoint.script = lambda messages: next(replies)
    monkeypatch.setattr(sys, "stdin", io.StringIO("What does shipping cost?\nIs there a warranty?\n"))
    assert main(get_arguments(endpoint)) == 1
    out, err = capsys.readouterr()
    assert ANSWER in out
    assert "fanfuse: " in err
    assert "What does shipping cost?" not in str(endpoint.requests[-1].messages)


@pytest.mark.skipif(not hasattr(os, "openpty"), reason="needs a pseudo-terminal")
def test_ctrl_c_cancels_one_answer_and_ctrl_d_quits(endpoint):
    endpoint.script = lambda messages: Reply(ANSWER, first_token=math.inf if "Hang" in str(messages) else 0)
    controller, terminal = os.openpty()
    code = (
        "import runpy, signal; signal.signal(signal.SIGINT, signal.default_int_handler); "
        "runpy.run_module('fanfuse', run_name='__main__')"
    )

    def read_until(*texts):
        output = b""
        for text in texts:
            while text.encode() not in output:
                assert select.select([controller], [], [], 100)[0], output
                output += os.read(controller, 4096)
            output = output.partition(text.encode())[2]

    command = [sys.executable, "-c", code, *get_arguments(endpoint)]
    process = subprocess.Popen(command, stdin=terminal, stdout=terminal, stderr=terminal)
    try:
        read_until("> ")
        os.write(controller, b"Hang on the warranty\n")
        read_until("Writing the answer")
        process.send_signal(signal.SIGINT)
        read_until("Cancelled.", "> ")
        os.write(controller, b"Is there a warranty?\n")
        read_until("two years", "Sources", "> ")
        os.write(controller, b"\x04")
        assert process.wait(100) == 0
    finally:
        process.kill()
        process.wait()
        os.close(controller)
        os.close(terminal)
