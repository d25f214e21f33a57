"""Fetches the chunks next to each hit, from retrievers that have `fetch_neighbors(passages, **options)`.

That method returns one `(previous, next)` pair of passages for each passage, with None for a missing one.
"""

import logging
import time
from collections.abc import Generator, Iterable, Mapping
from functools import partial
from typing import Any

from fanfuse.filters import Filter
from fanfuse.generation.packing import Neighbors
from fanfuse.retrieval.fanout import Fanout
from fanfuse.retrieval.result import Retrieval
from fanfuse.runtime.drivers import Wait
from fanfuse.runtime.job import Job, JobEvent
from fanfuse.runtime.runner import Runner
from fanfuse.search.filtering import FilteredSearch
from fanfuse.search.retrievers import copy_containers, validate_passages
from fanfuse.types import Passage

logger = logging.getLogger("fanfuse")

TIMEOUT_SECONDS = 0.05
_MAX_HITS = 32

type _Pair = tuple[Passage | None, Passage | None]


def fetch_neighbors(
    runner: Runner, fanout: Fanout, retrieval: Retrieval, where: Filter | None, options: Mapping[str, Any]
) -> Generator[Wait, list[JobEvent], Neighbors]:
    """Return the neighbours that arrive within `TIMEOUT_SECONDS` and pass the request's filters."""
    if fanout.settings["reranker"] is not None or fanout.settings["ranking_stages"]:
        return {}  # either may redact or drop passages, and neighbours would bypass it
    deadline = time.monotonic() + TIMEOUT_SECONDS
    unassigned = dict(enumerate(hit.passage for hit in retrieval.hits[:_MAX_HITS]))
    indexes_by_job: dict[Job, list[int]] = {}
    for name, retriever in fanout.retrievers.items():
        if not (fetch := getattr(retriever, "fetch_neighbors", None)):
            continue
        returned = {
            (p.id, p.text) for ranked in retrieval.lists if ranked.retriever == name for p in ranked.passages
        }
        if indexes := [index for index, p in unassigned.items() if (p.id, p.text) in returned]:
            search = FilteredSearch(name, retriever, where, options, window=1)
            arguments = ([unassigned.pop(index) for index in indexes],)
            collect = partial(_check_pairs, search, len(indexes))
            job = Job(
                "neighbors", fetch, arguments, copy_containers(search.options), deadline, collect=collect
            )
            indexes_by_job[runner.start(job)] = indexes
    neighbors: dict[int, _Pair] = {}
    while indexes_by_job and time.monotonic() < deadline:
        for event in (yield Wait(deadline)):
            if event.done and (indexes := indexes_by_job.pop(event.job, [])):
                if event.error is None:
                    neighbors.update(zip(indexes, event.value, strict=True))
                else:
                    logger.warning("Fetching neighbouring chunks failed with %s.", type(event.error).__name__)
    for job in indexes_by_job:
        runner.cancel(job)
    return neighbors


def _check_pairs(search: FilteredSearch, expected_count: int, pairs: Iterable[_Pair]) -> list[_Pair]:
    def check_passage(passage: Passage | None) -> Passage | None:
        passages = [] if passage is None else validate_passages([passage], 1)
        return next(iter(search.check_results(passages).passages), None)

    checked = [(check_passage(previous), check_passage(following)) for previous, following in pairs]
    if len(checked) != expected_count:
        raise ValueError(f"fetch_neighbors returned {len(checked)} pairs for {expected_count} passages.")
    return checked
