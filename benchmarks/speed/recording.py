"""Runs every system once over the real stores, so that the timed runs can replay their results."""

import asyncio
from collections.abc import Sequence
from contextlib import closing
from functools import cache
from pathlib import Path

from benchmarks.quality.memo import Memo
from benchmarks.quality.testbed import Condition, DataDirectory, MemoisedEmbedder
from benchmarks.speed.cpu import build_timed_run
from benchmarks.speed.latency import PLANNING_MODES
from benchmarks.speed.systems import ENTRY_POINTS, define_fanfuse, define_query_fusion
from benchmarks.speed.workload import Workload, build_workload
from fanfuse.errors import InputError

_SYSTEMS = [
    *(
        define_fanfuse(mode, library)
        for mode in PLANNING_MODES
        for library, is_async in ENTRY_POINTS
        if is_async
    ),
    define_fanfuse("fast"),
    define_fanfuse("classic"),
    define_query_fusion("dist_based_score"),  # all peers make the same searches
]


def record_workload(
    paths: Sequence[Path], retrievers: Sequence[str], question_count: int, cache_directory: Path
) -> Workload:
    """Take up to `question_count` questions from each data set that has a `rewrites.jsonl`."""
    paths = [path for path in paths if (path / "rewrites.jsonl").exists()]
    if not paths:
        raise InputError("No data set has the file rewrites.jsonl, which the peers replay.")
    with closing(Memo(cache_directory)) as memo, asyncio.Runner() as runner:
        get_embedder = cache(lambda: MemoisedEmbedder(memo))
        directories = [DataDirectory(path, get_embedder) for path in paths]
        workload = build_workload(
            [d.build_testbed(Condition(retrievers), question_count) for d in directories]
        )
        for system in _SYSTEMS:
            build_timed_run(system, workload, runner)()
    return workload
