"""Weighted RRF over ranked lists of candidates, optionally blended with the retrievers' scores."""

import math
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import count

from fanfuse.fusion.rrf import compute_rank_points, sum_points
from fanfuse.types import Passage, Provenance, RankedList, Vote


class FusedRanking:
    """The fusion of `lists` with the RRF constant `k`."""

    def __init__(self, lists: Sequence[RankedList], k: float, score_weight: float = 0.0) -> None:
        self.lists = lists
        self._points = [_compute_points(ranked, k, score_weight) for ranked in lists]
        self.scores = dict(
            sum_points(zip((ranked.candidates for ranked in lists), self._points, strict=True))
        )
        """The fused score by candidate id, best first."""

    def get_votes(self, candidate_id: int) -> list[Vote]:
        return [
            Vote(
                ranked.query.text,
                ranked.query.kind,
                ranked.retriever,
                rank,
                ranked.weight,
                ranked.candidates[candidate_id].score if ranked.provenance is Provenance.SEARCH else None,
                points[rank - 1],
                ranked.provenance,
                ranked.query.where,
            )
            for ranked, ranks, points in zip(self.lists, self._ranks, self._points, strict=True)
            if (rank := ranks.get(candidate_id))
        ]

    @cached_property
    def _ranks(self) -> list[dict[int, int]]:
        return [dict(zip(ranked.candidates, count(1))) for ranked in self.lists]


def _compute_points(ranked: RankedList, k: float, score_weight: float) -> Sequence[float]:
    if ranked.points is not None:
        return ranked.points
    rank_points = compute_rank_points(len(ranked.candidates), k, ranked.weight)
    is_blended = score_weight and ranked.provenance is Provenance.SEARCH
    if not is_blended or (normalized := _normalize_scores(ranked.candidates.values())) is None:
        return rank_points
    # The scores distribute the same total as the ranks, so an outlier in first place takes most of it.
    points_per_unit = sum(rank_points) / sum(normalized)
    return [
        (1 - score_weight) * points + score_weight * points_per_unit * score
        for points, score in zip(rank_points, normalized, strict=True)
    ]


def _normalize_scores(passages: Iterable[Passage]) -> list[float] | None:
    """Scale scores or distances linearly from 1 (first) to 0 (last), if they agree with the list's order."""
    scores = [math.nan if passage.score is None else passage.score for passage in passages]
    if len(scores) < 2 or scores[0] == scores[-1] or not all(map(math.isfinite, scores)):
        return None
    normalized = [(score - scores[-1]) / (scores[0] - scores[-1]) for score in scores]
    return normalized if normalized == sorted(normalized, reverse=True) else None
