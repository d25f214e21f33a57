"""Measures the latency of systems against the replayed LLM and stores."""

import asyncio
import gc
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from benchmarks.speed.load import Arrival, raise_on_logged_failure, time_requests
from benchmarks.speed.processes import run_in_processes
from benchmarks.speed.replay import NO_LATENCY, EndpointUsage, LLMLatency, start_replay_server
from benchmarks.speed.systems import System, create_client
from benchmarks.speed.workload import Workload


@dataclass(frozen=True)
class Scenario:
    arrival: Arrival = "overlapping"
    llm_latency: LLMLatency = field(default_factory=LLMLatency)
    search_seconds: float = 0.1


@dataclass(frozen=True)
class Measurement:
    latencies: Sequence[float]
    """In seconds, for each request."""
    usage: EndpointUsage
    search_count: int
    cpu_seconds: float

    @property
    def mean(self) -> float:
        return float(np.mean(self.latencies))

    @property
    def p95(self) -> float:
        return float(np.percentile(self.latencies, 95))


def measure_systems(
    systems: Sequence[System], workload: Workload, scenario: Scenario, time_scale: float
) -> dict[System, Measurement]:
    """Each system has its own process and endpoint. `time_scale` multiplies every sleep."""
    latency = scenario.llm_latency
    latency = LLMLatency(latency.first_token * time_scale, latency.tokens_per_second / time_scale)
    scaled = Scenario(scenario.arrival, latency, scenario.search_seconds * time_scale)
    measurements = run_in_processes(
        [partial(_run_measurement, system, workload, scaled) for system in systems],
        concurrency=1 if scenario.arrival == "burst" else 2,
    )
    return dict(zip(systems, measurements, strict=True))


def _run_measurement(system: System, workload: Workload, scenario: Scenario) -> Measurement:
    with (
        start_replay_server(workload.format_replies(system.format_reply)) as server,
        asyncio.Runner() as runner,
        raise_on_logged_failure(system),
    ):
        client = create_client(system.library, server.url)
        retrieve, stores = system.build(workload, client, scenario.search_seconds)
        send = partial(time_requests, retrieve, arrival=scenario.arrival, is_async=system.is_async)
        runner.run(send(workload.requests[:1]))  # loads lazy imports
        # A full collection would walk the libraries' modules and the recorded results.
        gc.freeze()
        server.reset(scenario.llm_latency)
        for store in stores:
            store.search_count = 0
        start_cpu_time = time.process_time()
        latencies = runner.run(send(workload.requests))
        cpu_seconds = time.process_time() - start_cpu_time
        usage = server.reset(NO_LATENCY)
    return Measurement(latencies, usage, sum(store.search_count for store in stores), cpu_seconds)
