"""Reciprocal Rank Fusion (Cormack, Clarke and Büttcher, SIGIR 2009)."""

import math
from collections.abc import Hashable, Iterable, Sequence
from functools import lru_cache
from numbers import Integral, Real
from operator import itemgetter

from fanfuse.arguments import check_non_negative
from fanfuse.errors import ConfigError

_UNRANKED = (set, frozenset, dict)


def rrf[Id: Hashable](
    rankings: Iterable[Iterable[Id]], k: float = 60, weights: Sequence[float] | None = None
) -> list[tuple[Id, float]]:
    """Fuse lists of ids into `(id, score)` pairs, best first.

    An id scores `weight / (k + rank)` in each list, where ranks start at 1 and skip repeats.
    Among equal scores, the id that appears first in the input stays first.
    """
    lists = list(rankings)
    check_non_negative("k", k)
    if weights is None:
        weights = [1.0] * len(lists)
    elif len(weights) != len(lists):
        raise ConfigError(f"There are {len(weights)} weights for {len(lists)} lists.")
    else:
        for weight in weights:
            check_non_negative("A weight", weight)
    unique_ids = map(_validate_ranking, lists)
    return sum_points(
        (ids, compute_rank_points(len(ids), k, weight))
        for ids, weight in zip(unique_ids, weights, strict=True)
    )


def _validate_ranking[Id: Hashable](ranking: Iterable[Id]) -> dict[Id, None]:
    if isinstance(ranking, str):
        raise ConfigError("rrf takes a list of lists of ids, not a list of ids.")
    if isinstance(ranking, _UNRANKED):
        raise ConfigError(f"rrf takes ids in a list, best first, not in a {type(ranking).__name__}.")
    ids = dict.fromkeys(ranking)
    first = next(iter(ids), None)
    if isinstance(first, tuple) and len(first) == 2 and _is_score(first[1]):
        raise ConfigError("rrf takes ids, not (id, score) pairs. Leave the scores out.")
    return ids


def _is_score(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, Integral)


@lru_cache(maxsize=64)
def compute_rank_points(length: int, k: float, weight: float) -> Sequence[float]:
    return tuple([weight / (k + rank) for rank in range(1, length + 1)])


def sum_points[Id: Hashable](
    scored_lists: Iterable[tuple[Iterable[Id], Iterable[float]]],
) -> list[tuple[Id, float]]:
    """Sum each id's points, and sort by the sum."""
    points: dict[Id, list[float]] = {}
    for ids, values in scored_lists:
        for id_, value in zip(ids, values, strict=True):
            if id_ in points:
                points[id_].append(value)
            else:
                points[id_] = [value]
    # fsum, so that the same votes in another order tie exactly.
    totals = zip(points, map(math.fsum, points.values()), strict=True)
    return sorted(totals, key=itemgetter(1), reverse=True)
