"""Confidence intervals and significance tests for paired scores."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from fanfuse.evaluation.analysis.metrics import Scores

ALPHA = 0.05
_PERMUTATION_COUNT = 10_000
_PERMUTATIONS_PER_BATCH = 250


@dataclass(frozen=True, slots=True)
class Interval:
    """A mean difference and its 95% confidence interval."""

    mean: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.mean:+.3f} [{self.low:+.3f}, {self.high:+.3f}]"


def compute_paired_interval(scores: ArrayLike, baseline: ArrayLike) -> Interval:
    """Student's t interval for `scores - baseline`: two scores from 0 to 1 for each question."""
    gains = np.subtract(scores, baseline, dtype=np.float64)
    mean, count = float(gains.mean()), len(gains)
    if count < 2:
        return Interval(mean, -1.0, 1.0)
    margin = float(stdtrit(count - 1, 1 - ALPHA / 2) * gains.std(ddof=1) / np.sqrt(count))
    return Interval(mean, max(mean - margin, -1.0), min(mean + margin, 1.0))


def compute_adjusted_p_values(gains: Sequence[Scores]) -> list[float]:
    """Return a two-sided p-value for each comparison, corrected for multiple comparisons.

    Each comparison has a gain for every question, which is 0 for questions outside its group. This is the
    paired randomisation test with Westfall and Young's max-T correction. It assumes no distribution, so a
    handful of questions never looks certain, and near-identical systems cost it little power.
    """
    if not gains:
        return []
    columns = np.column_stack(gains)
    norms = np.linalg.norm(columns, axis=0)
    columns = columns / np.where(norms > 0, norms, 1)
    observed = np.abs(columns.sum(axis=0))
    generator = np.random.default_rng(0)
    extreme_counts = np.ones(len(gains))
    for _ in range(_PERMUTATION_COUNT // _PERMUTATIONS_PER_BATCH):
        signs = generator.choice([-1.0, 1.0], (_PERMUTATIONS_PER_BATCH, len(columns)))
        largest = np.abs(signs @ columns).max(axis=1, keepdims=True)
        extreme_counts += (largest >= observed - 1e-9).sum(axis=0)
    return [float(count) / (_PERMUTATION_COUNT + 1) for count in extreme_counts]
