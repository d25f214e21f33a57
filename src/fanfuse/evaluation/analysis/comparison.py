"""Each system's scores against the single-query baseline, overall and for each type of question."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from fanfuse.evaluation.analysis.metrics import Scores
from fanfuse.evaluation.analysis.significance import (
    ALPHA,
    Interval,
    compute_adjusted_p_values,
    compute_paired_interval,
)
from fanfuse.evaluation.datasets.dataset import Question


@dataclass(frozen=True, slots=True)
class SystemScores:
    """One system on one group of questions."""

    scores: Mapping[str, float]
    """The means of `ndcg`, `recall`, `mrr` and `first`."""
    gains: Mapping[str, Interval]
    """Each measure minus the baseline's. The intervals are not corrected for multiple comparisons."""
    p_value: float
    """Of the gain in nDCG, corrected for every other system and group."""

    @property
    def is_better(self) -> bool:
        return self.p_value < ALPHA and self.gains["ndcg"].mean > 0

    @property
    def is_worse(self) -> bool:
        return self.p_value < ALPHA and self.gains["ndcg"].mean < 0


@dataclass(frozen=True, slots=True)
class Group:
    """The questions of one type, or all of them where `type` is None."""

    type: str | None
    count: int
    systems: Mapping[str, SystemScores]


def compare_systems(
    questions: Sequence[Question], scores: Mapping[str, Mapping[str, Scores]], baseline: str
) -> list[Group]:
    """Return all questions, then each type, largest first. `scores` are by system and measure."""
    masks = compute_type_masks(questions)
    pairs = [(type_, name) for type_ in masks for name in scores]
    gains = [(scores[name]["ndcg"] - scores[baseline]["ndcg"]) * masks[type_] for type_, name in pairs]
    p_values = dict(zip(pairs, compute_adjusted_p_values(gains), strict=True))

    def summarize_system(type_: str | None, name: str) -> SystemScores:
        values_by_measure = {measure: values[masks[type_]] for measure, values in scores[name].items()}
        return SystemScores(
            {measure: float(values.mean()) for measure, values in values_by_measure.items()},
            {
                measure: compute_paired_interval(values, scores[baseline][measure][masks[type_]])
                for measure, values in values_by_measure.items()
            },
            p_values[type_, name],
        )

    return [
        Group(type_, int(mask.sum()), {name: summarize_system(type_, name) for name in scores})
        for type_, mask in masks.items()
    ]


def compute_type_masks(questions: Sequence[Question]) -> dict[str | None, np.ndarray]:
    types = sorted({type_ for question in questions for type_ in question.types})
    masks = {type_: np.array([type_ in question.types for question in questions]) for type_ in types}
    groups: dict[str | None, np.ndarray] = {None: np.ones(len(questions), dtype=bool)}
    for type_ in sorted(types, key=lambda type_: -masks[type_].sum()):
        groups[type_] = masks[type_]
    return groups
