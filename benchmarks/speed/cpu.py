"""The tables of CPU time, with an LLM and searches that have no latency."""

import asyncio
import gc
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np

from benchmarks.quality.tables import Table
from benchmarks.speed.instant import InstantLLM
from benchmarks.speed.load import raise_on_logged_failure
from benchmarks.speed.processes import run_in_processes
from benchmarks.speed.replay import start_replay_server
from benchmarks.speed.stores import TENANT_FILTER
from benchmarks.speed.systems import (
    CORE,
    ENTRY_POINTS,
    LANGCHAIN,
    System,
    create_client,
    define_fanfuse,
    define_multi_query,
    define_query_fusion,
)
from benchmarks.speed.workload import Workload

_SAMPLE_SIZE = 35
_ROUND_COUNT = 5


def build_adapter_tables(workload: Workload, time_scale: float) -> Iterator[Table]:
    rows = []
    for library, is_async in ENTRY_POINTS:
        if library == CORE:
            continue
        systems = [define_fanfuse("classic", library, is_async), *_list_framework_classes(library, is_async)]
        cells = []
        for adapter_client, peer_client in ((None, None), (library, library), (CORE, library)):
            clients = [adapter_client, *[peer_client] * (len(systems) - 1)]
            adapter, *peers = _measure_cpu_seconds(systems, clients, workload)
            cells.append(f"{1000 * adapter:.2f} / {1000 * min(peers):.2f} ({min(peers) / adapter:.2f}x)")
        rows.append([systems[0].entry_point, *cells])
    yield Table(
        "CPU ms per question: the adapter in `classic` / the framework's own class (speed-up)",
        ["entry point", "in-process LLM", "the framework's OpenAI client", "`OpenAIChat` in the adapter"],
        rows,
    )


def build_filter_tables(workload: Workload, time_scale: float) -> Iterator[Table]:
    rows = []
    for mode in ("auto", "classic"):
        systems = [define_fanfuse(mode, where=where) for where in (None, TENANT_FILTER)]
        plain, filtered = _measure_cpu_seconds(systems, [None, None], workload)
        added = f"{filtered / plain - 1:+.1%}"
        rows.append([systems[0].name, f"{1000 * plain:.2f}", f"{1000 * filtered:.2f}", added])
    yield Table(
        "CPU ms per question with a `where` filter of two conditions, which is checked on every result",
        ["system", "no filter", "filter", "added"],
        rows,
    )


def build_timed_run(
    system: System, workload: Workload, runner: asyncio.Runner, client: Any = None
) -> Callable:
    """Return a function that runs every request and returns their CPU times in seconds.

    Without `client`, the LLM is an in-process one.
    """
    instant = InstantLLM()
    retrieve, _ = system.build(workload, client or instant.create_model(system.library), 0)

    def iterate_timed_requests(cpu_seconds: list[float]) -> Iterator[Any]:
        for request in workload.requests:
            instant.reply = system.format_reply(request)
            start_cpu_time = time.process_time()
            yield retrieve(request)
            cpu_seconds.append(time.process_time() - start_cpu_time)

    async def await_each(calls: Iterator[Any]) -> None:
        for call in calls:
            await call

    def run() -> list[float]:
        cpu_seconds: list[float] = []
        with raise_on_logged_failure(system):
            calls = iterate_timed_requests(cpu_seconds)
            if system.is_async:
                runner.run(await_each(calls))
            else:
                for _ in calls:
                    pass
        return cpu_seconds

    return run


def _list_framework_classes(library: str, is_async: bool) -> list[System]:
    if library == LANGCHAIN:
        return [define_multi_query(is_async)]
    return [define_query_fusion("reciprocal_rerank", is_async, use_async=flag) for flag in {True, is_async}]


def _measure_cpu_seconds(
    systems: Sequence[System], clients: Sequence[str | None], workload: Workload
) -> list[float]:
    """`clients` has the library of each system's OpenAI client, or None for an in-process LLM."""
    return run_in_processes([partial(_run_rounds, systems, clients, workload.take_first(_SAMPLE_SIZE))])[0]


def _run_rounds(systems: Sequence[System], clients: Sequence[str | None], workload: Workload) -> list[float]:
    """Return each system's mean over the requests of their lowest CPU time. The systems alternate."""
    replies = workload.format_replies(systems[0].format_reply)
    with (
        asyncio.Runner() as runner,
        start_replay_server(replies) if any(clients) else nullcontext() as server,
    ):
        runs = [
            build_timed_run(system, workload, runner, client and create_client(client, server.url))
            for system, client in zip(systems, clients, strict=True)
        ]
        gc.freeze()
        cpu_seconds = [[run() for run in runs] for _ in range(_ROUND_COUNT)]
    return np.min(cpu_seconds, axis=0).mean(axis=1).tolist()
