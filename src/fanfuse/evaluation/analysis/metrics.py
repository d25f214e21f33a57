"""Scores rankings with trec_eval's measures, through ir-measures."""

from collections.abc import Mapping, Sequence

import ir_measures
import numpy as np
from numpy.typing import NDArray

type Scores = NDArray[np.float64]
"""One value for each question, in order."""


def compute_scores(
    rankings: Sequence[Sequence[str]], relevant: Sequence[Mapping[str, int]], cutoff: int = 10
) -> dict[str, Scores]:
    """`ndcg`, `recall`, `mrr` and `first` for each ranking of ids, given that question's grades.

    A repeated id counts once, and an empty ranking scores 0.
    """
    measures = {
        ir_measures.nDCG @ cutoff: "ndcg",
        ir_measures.R @ cutoff: "recall",
        ir_measures.RR: "mrr",
        ir_measures.Success @ 1: "first",
    }
    qrels, run = {}, {}
    for position, (ranking, grades) in enumerate(zip(rankings, relevant, strict=True)):
        # Numbers stand in for the ids, since trec_eval's C strings cannot hold every name.
        numbers = {name: str(number) for number, name in enumerate(dict.fromkeys([*grades, *ranking]))}
        top = list(dict.fromkeys(ranking))[:cutoff]
        qrels[str(position)] = {numbers[name]: grade for name, grade in grades.items()}
        run[str(position)] = {numbers[name]: float(-rank) for rank, name in enumerate(top)}
    scores = {name: np.zeros(len(rankings)) for name in measures.values()}
    for metric in ir_measures.pytrec_eval.iter_calc(list(measures), qrels, run):
        scores[measures[metric.measure]][int(metric.query_id)] = metric.value
    return scores
