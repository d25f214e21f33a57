"""Exposes a `Retrieval` through frameworks that only pass lists of documents."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from math import isfinite
from typing import Any

from fanfuse.metadata import get_source_name
from fanfuse.retrieval.result import Retrieval
from fanfuse.runtime.job import get_current_job
from fanfuse.search.filtering import RECALL_WARNING
from fanfuse.search.retrievers import copy_containers
from fanfuse.serialization import to_json_safe
from fanfuse.types import Passage

DETAILS_KEY = "fanfuse"

_PUBLIC_QUERY_KINDS = ("original", "rewrite", "merged")
_HIDDEN_MESSAGE = "a query derived from passages failed"

logger = logging.getLogger("fanfuse")
_recorders: ContextVar[tuple[list[Retrieval], ...]] = ContextVar("fanfuse_records", default=())


@contextmanager
def record_retrievals() -> Iterator[list[Retrieval]]:
    """Collect the `Retrieval` of each `FanoutRetriever` call in the block, however deep in a chain.

    Calls of other requests, in other threads or tasks, are not collected.
    """
    retrievals: list[Retrieval] = []
    token = _recorders.set((*_recorders.get(), retrievals))
    try:
        yield retrievals
    finally:
        _recorders.reset(token)


@contextmanager
def forward_nested_problems() -> Iterator[None]:
    """Report in the current search what a `FanoutRetriever` inside it lost, which its documents cannot."""
    with record_retrievals() as retrievals:
        yield
    for retrieval in retrievals:
        # A failure's message may quote a passage.
        problems = [
            f"the {failure.stage} stage of a nested retrieval failed" for failure in retrieval.failures
        ]
        problems += (note for note in retrieval.notes if RECALL_WARNING in note)
        if problems:
            get_current_job().problems.extend(dict.fromkeys(problems))


def publish_retrieval(retrieval: Retrieval, *, verbose: bool) -> list[tuple[Passage, dict[str, Any]]]:
    """Record `retrieval`, and return each hit's passage with its JSON-safe details."""
    for retrievals in _recorders.get():
        retrievals.append(retrieval)
    if verbose:
        logger.info("Queries: %r", [query.text for query in retrieval.queries])
    # Any other query may quote a passage, which a later step may drop as confidential.
    public_texts = {query.text for query in retrieval.queries if query.kind in _PUBLIC_QUERY_KINDS}
    failures = [
        str(failure if failure.query in (None, *public_texts) else replace(failure, message=_HIDDEN_MESSAGE))
        for failure in retrieval.failures
    ]
    # The votes are converted field by field: `to_json_safe` on them costs more than the fusion itself.
    return [
        (
            hit.passage,
            {
                "rank": rank,
                "score": hit.score,
                "votes": [
                    {
                        "query": vote.query if vote.query in public_texts else None,
                        "kind": vote.kind,
                        "retriever": vote.retriever,
                        "rank": vote.rank,
                        "weight": float(vote.weight),
                        "score": vote.score if vote.score is not None and isfinite(vote.score) else None,
                        "points": float(vote.points),
                    }
                    for vote in hit.votes
                ],
                "pinned": hit.pinned,
                "ambiguous": to_json_safe(hit.ambiguous),
                "covers": list(hit.covers),
                "near_copies": [{"id": copy.id, "source": get_source_name(copy)} for copy in hit.near_copies],
                "rerank_score": to_json_safe(hit.rerank_score),
                "failures": list(failures),
            },
        )
        for rank, hit in enumerate(retrieval.hits, 1)
    ]


def attach_details(metadata: Mapping[str, Any], details: dict[str, Any]) -> dict[str, Any]:
    """Copy `metadata`, sharing no list or dict with the store, and add `details`."""
    copied: dict[str, Any] = copy_containers(dict(metadata))
    copied[DETAILS_KEY] = details
    return copied
