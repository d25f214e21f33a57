"""Soak fanfuse under load and faults. The exit status is 1 if a promise is breached."""

import argparse
import asyncio
import gc
import logging
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count, cycle, islice

from benchmarks.soak import checks
from benchmarks.soak.cases import BLOCKED_STORE, LONG_429, Case, generate_cases, list_entry_points
from benchmarks.soak.interruption import measure_interruption
from benchmarks.soak.llm_process import LLMProcess, start_llm_process
from benchmarks.soak.load import Load
from benchmarks.soak.resources import measure_idle_resources

# Enough calls for each entry's own retriever to be suspended.
_BLOCKED_STORE_BATCH_SIZE = 200


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--questions", type=int, default=20_000)
    parser.add_argument("--at-once", dest="concurrency", type=int, default=200)
    parser.add_argument(
        "--deadline", type=float, default=10.0, help="seconds; the simulated delays follow it"
    )
    parser.add_argument("--max-seconds", type=float, default=1_800, help="no question starts after this")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--busy-machine",
        action="store_true",
        help="widen the bounds on time, so that only a hang breaches them",
    )
    args = parser.parse_args()
    if min(args.questions, args.concurrency, args.deadline) <= 0:
        parser.error("--questions, --at-once and --deadline must be over 0")
    return args


async def run_soak(args: argparse.Namespace, bounds: checks.Bounds, llm: LLMProcess) -> list[checks.Check]:
    grace_seconds = 2 * args.deadline + bounds.overrun
    load = Load(llm, args.deadline, grace_seconds, time.monotonic() + args.max_seconds)
    # As a server would after start-up. Each full collection would else walk both frameworks' modules.
    gc.freeze()
    calls = checks.CallStatistics(bounds)
    cases = islice(generate_cases(args.seed), args.questions)

    started, cpu_started = time.monotonic(), time.process_time()
    await load.run(islice(cases, args.questions // 3), args.concurrency, calls.record_outcome)
    warm = await measure_idle_resources(grace_seconds)
    print(f"Warmed up with {calls.counts['calls']:,} questions.", flush=True)
    await load.run(cases, args.concurrency, calls.record_outcome)
    end = await measure_idle_resources(grace_seconds)
    seconds, cpu = time.monotonic() - started, time.process_time() - cpu_started
    cost = f"{1000 * cpu / args.questions:.1f} ms of CPU a question, {cpu / seconds:.0%} of one core"
    print(f"The load took {seconds:.0f} s: {cost}.", flush=True)

    # These two faults outlast their calls, so they come last.
    case_ids = count(args.questions)

    async def run_fault_batch(fault: str, mode: str, size: int, concurrency: int) -> int:
        chosen = [
            Case(next(case_ids), *entry_point, fault, mode)
            for entry_point in islice(cycle(list_entry_points()), size)
        ]
        await load.run(chosen, concurrency, calls.record_outcome)
        return len(load.stores[0].blocked)

    await run_fault_batch(LONG_429, "full", len(list_entry_points()), len(list_entry_points()))
    first_batch_blocked = await run_fault_batch(
        BLOCKED_STORE, "fast", _BLOCKED_STORE_BATCH_SIZE, _BLOCKED_STORE_BATCH_SIZE
    )
    total_blocked = await run_fault_batch(BLOCKED_STORE, "fast", _BLOCKED_STORE_BATCH_SIZE, args.concurrency)
    return [
        *calls.list_checks(expected=next(case_ids)),
        *checks.check_resources(warm, end, args.concurrency),
        checks.check_blocked_store(first_batch_blocked, total_blocked, _BLOCKED_STORE_BATCH_SIZE),
    ]


def main() -> int:
    args = parse_arguments()
    bounds = checks.Bounds(overrun=args.deadline / 10, min_unaffected_share=0.99, interruption=2)
    if args.busy_machine:
        bounds = checks.Bounds(overrun=20, min_unaffected_share=0.5, interruption=30)
    logging.getLogger("fanfuse").setLevel(logging.ERROR)  # each injected fault is a warning
    logging.getLogger("fanfuse.server").disabled = True
    print(
        f"{args.questions:,} questions, {args.concurrency} at a time, with a deadline of {args.deadline:g} s."
    )
    with start_llm_process(args.deadline) as llm:
        results = asyncio.run(run_soak(args, bounds, llm))
        grace_seconds = 2 * bounds.interruption
        with ThreadPoolExecutor(2) as threads:
            interruptions = list(
                threads.map(
                    lambda entry_point: measure_interruption(*entry_point, llm.planner_url, grace_seconds),
                    [(entry, is_async) for entry, is_async in list_entry_points() if entry != "server"],
                )
            )
        results += checks.check_retries(llm.finish())
    results += checks.check_interruptions(interruptions, bounds.interruption)
    print(*results, sep="\n")
    return int(not all(result.passed for result in results))


if __name__ == "__main__":
    sys.exit(main())
