"""The tables of time to passages."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import compress

from benchmarks.quality.tables import Table
from benchmarks.speed.measurement import Measurement, Scenario, measure_systems
from benchmarks.speed.replay import LLMLatency
from benchmarks.speed.systems import CORE, ENTRY_POINTS, PEERS, System, define_fanfuse
from benchmarks.speed.workload import Workload

type Measurements = Mapping[System, Measurement]

PLANNING_MODES = ("auto", "full")
_BURST_SIZE = 200
_CONDITION_SAMPLE_SIZE = 70
_CONDITIONS = {
    "fast LLM: 100 ms, 300 tokens/s": Scenario(llm_latency=LLMLatency(0.1, 300)),
    "slow search: 500 ms": Scenario(search_seconds=0.5),
}
_AUTO, _FULL = map(define_fanfuse, PLANNING_MODES)
_LATENCY_COLUMNS = ("mean ms", "p95 ms", "speed-up")


def build_latency_tables(workload: Workload, time_scale: float) -> Iterator[Table]:
    systems = [define_fanfuse(mode, *entry_point) for mode in PLANNING_MODES for entry_point in ENTRY_POINTS]
    measured = measure_systems([*systems, define_fanfuse("fast"), *PEERS], workload, Scenario(), time_scale)
    yield Table(
        f"Time to passages, and the cost of a question ({len(workload.requests)} questions)",
        ["system", *_LATENCY_COLUMNS, "LLM requests", "tokens in", "tokens out", "searches"],
        [
            [system.name, *_format_latency(measured, system), *_format_costs(measurement)]
            for system, measurement in measured.items()
            if system.is_peer or (system.library == CORE and system.is_async)
        ],
    )
    rows = []
    for data_set in workload.searches:
        mask = [request.data_set == data_set for request in workload.requests]
        subset = {s: replace(m, latencies=list(compress(m.latencies, mask))) for s, m in measured.items()}
        rows.append([data_set, *_format_comparison(subset)])
    columns = [_AUTO.name, _FULL.name, "fastest peer"]
    yield Table("By data set, in mean ms (speed-up)", ["data set", *columns], rows)
    rows = []
    for entry_point in ENTRY_POINTS:
        systems = [define_fanfuse(mode, *entry_point) for mode in PLANNING_MODES]
        rows.append([systems[0].entry_point, *(_format_mean(measured, system) for system in systems)])
    yield Table("By entry point, in mean ms (speed-up)", ["entry point", *columns[:2]], rows)


def build_condition_tables(workload: Workload, time_scale: float) -> Iterator[Table]:
    sample = workload.take_first(_CONDITION_SAMPLE_SIZE)
    yield Table(
        f"Other latencies, in mean ms (speed-up), on {len(sample.requests)} questions",
        ["condition", _AUTO.name, _FULL.name, "fastest peer"],
        [
            [name, *_format_comparison(measure_systems([_AUTO, _FULL, *PEERS], sample, scenario, time_scale))]
            for name, scenario in _CONDITIONS.items()
        ],
    )


def build_burst_tables(workload: Workload, time_scale: float) -> Iterator[Table]:
    sample = workload.take_first(_BURST_SIZE)
    systems = [define_fanfuse("auto", library) for library, is_async in ENTRY_POINTS if is_async]
    measured = measure_systems([*systems, _FULL, *PEERS], sample, Scenario("burst"), time_scale)
    yield Table(
        f"{len(sample.requests)} questions at once, on one event loop",
        ["system", "library", *_LATENCY_COLUMNS, "CPU ms per question"],
        [
            [
                system.name,
                system.library,
                *_format_latency(measured, system),
                f"{1000 * measurement.cpu_seconds / len(sample.requests):.1f}",
            ]
            for system, measurement in measured.items()
        ],
    )


def _find_fastest_peer(measured: Measurements) -> System:
    return min((system for system in measured if system.is_peer), key=lambda peer: measured[peer].mean)


def _format_latency(measured: Measurements, system: System) -> list[str]:
    measurement = measured[system]
    speedup = measured[_find_fastest_peer(measured)].mean / measurement.mean
    return [f"{1000 * measurement.mean:,.0f}", f"{1000 * measurement.p95:,.0f}", f"{speedup:.2f}x"]


def _format_mean(measured: Measurements, system: System) -> str:
    mean, _, speedup = _format_latency(measured, system)
    return f"{mean} ({system.library if system.is_peer else speedup})"


def _format_comparison(measured: Measurements) -> list[str]:
    return [_format_mean(measured, system) for system in (_AUTO, _FULL, _find_fastest_peer(measured))]


def _format_costs(measurement: Measurement) -> list[str]:
    usage, count = measurement.usage, len(measurement.latencies)
    return [
        f"{usage.request_count / count:.1f}",
        f"{usage.input_tokens / count:.0f}",
        f"{usage.output_tokens / count:.0f}",
        f"{measurement.search_count / count:.1f}",
    ]
