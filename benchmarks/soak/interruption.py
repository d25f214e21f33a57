"""Sends Ctrl-C to a process whose call waits for a dead store and a silent LLM, and times its end."""

import asyncio
import math
import signal
import subprocess
import sys
import threading
import time
from dataclasses import dataclass

from benchmarks.soak.cases import BLOCKED_STORE, Case
from benchmarks.soak.entries import make_entry
from benchmarks.soak.llm_process import ROOT
from benchmarks.soak.stores import current_case, make_stores
from fanfuse import OpenAIChat

_START_SECONDS = 180


@dataclass(frozen=True)
class Interruption:
    """Seconds, which are infinite for what never happened."""

    entry_point: str
    raise_seconds: float
    exit_seconds: float
    """From there to the end of the process, with the dead store's threads still blocked."""


def measure_interruption(entry: str, is_async: bool, url: str, grace_seconds: float) -> Interruption:
    driver = "async" if is_async else "sync"
    command = [sys.executable, "-m", __spec__.name, entry, driver, url]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as child:

        def measure_wait(expected: str, limit: float) -> float:
            started = time.monotonic()
            watchdog = threading.Timer(limit, child.kill)
            watchdog.start()
            line = child.stdout.readline().strip()
            is_clean = bool(line) or child.wait() == 0
            watchdog.cancel()
            return time.monotonic() - started if is_clean and line == expected else math.inf

        measure_wait("waiting", _START_SECONDS)
        child.send_signal(signal.SIGINT)
        raise_seconds = measure_wait("interrupted", grace_seconds)
        return Interruption(f"{entry}, {driver}", raise_seconds, measure_wait("", grace_seconds))


def _block_until_interrupted(name: str, is_async: bool, url: str) -> None:
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    stores, llm = make_stores(1), OpenAIChat("mock", url)
    entry = make_entry(name, stores, llm, llm, None)
    case = Case(0, name, is_async, "silence")
    current_case.set(Case(0, name, is_async, BLOCKED_STORE))  # what the stores see

    def announce_ready() -> None:
        while not stores[0].blocked:
            time.sleep(0.05)
        time.sleep(0.5)  # for the LLM's requests to go out
        print("waiting", flush=True)

    threading.Thread(target=announce_ready, daemon=True).start()
    try:
        asyncio.run(entry.aask(case)) if is_async else entry.ask(case)
    except KeyboardInterrupt:
        print("interrupted", flush=True)


if __name__ == "__main__":
    _block_until_interrupted(sys.argv[1], sys.argv[2] == "async", sys.argv[3])
