import asyncio
import signal
import subprocess
import sys
import textwrap
import threading

import pytest

from fanfuse import Fanout
from tests.support.fakes import ScriptedLLM, Store, list_texts, wait_until

SETUP = """
import os, time
from fanfuse import Fanout

async def vector(query, k):
    return ["b"]

fanout = Fanout([lambda query, k: ["a"], vector], lambda messages: "alpha")
"""


def program(code):
    return [sys.executable, "-c", SETUP + textwrap.dedent(code)]


async def vector(query, k):
    await asyncio.sleep(0)
    return ["b"]


async def test_a_sync_call_works_in_a_running_loop():
    assert list_texts(Fanout([Store("a"), vector], ScriptedLLM("alpha")).retrieve("q")) == ["a", "b"]


def test_repeated_calls_leave_no_thread(retrieve):
    before = set(threading.enumerate())
    fanout = Fanout([Store("a"), vector], ScriptedLLM("alpha"))
    assert [list_texts(retrieve(fanout, f"q{n}")) for n in range(5)] == [["a", "b"]] * 5
    assert wait_until(lambda: set(threading.enumerate()) <= before)


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
def test_it_works_after_a_fork():
    code = """
        fanout.retrieve("warm")
        if os.fork() == 0:
            result = fanout.retrieve("child")
            print(len(result.hits), len(result.failures), flush=True)
            os._exit(0)
        os.wait()
    """
    assert subprocess.check_output(program(code), text=True, timeout=60) == "2 0\n"


@pytest.mark.parametrize("call", ["hung.retrieve('q')", "asyncio.run(hung.aretrieve('q'))"])
class TestAHungRetriever:
    HUNG = textwrap.dedent("""
        import asyncio, signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        def search(query, k):
            print("searching", flush=True)
            time.sleep(600)
        hung = Fanout([search, vector], mode="fast", timeout={})
    """)

    def test_does_not_hold_up_exit(self, call):
        assert (
            subprocess.run(program(self.HUNG.format(1) + call), timeout=60, capture_output=True).returncode
            == 0
        )

    def test_does_not_hold_up_ctrl_c(self, call):
        code = self.HUNG.format(None) + call
        with subprocess.Popen(
            program(code), stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
        ) as child:
            child.stdout.readline()
            child.send_signal(signal.SIGINT)
            assert "KeyboardInterrupt" in child.communicate(timeout=60)[1]

    @pytest.mark.skipif(sys.platform == "win32", reason="needs pthread_kill")
    def test_does_not_hold_up_a_ctrl_c_that_woke_no_waiting_thread(self, call):
        signalling = "time.sleep(0.1); signal.pthread_kill(threading.get_ident(), signal.SIGINT)"
        code = "import threading" + self.HUNG.format(None).replace(
            'print("searching", flush=True)', signalling
        )
        ended = subprocess.run(program(code + call), timeout=60, capture_output=True, text=True)
        assert "KeyboardInterrupt" in ended.stderr
