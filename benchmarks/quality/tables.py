"""Means over data sets, and Markdown tables of them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from benchmarks.quality.runs import Run
from fanfuse.evaluation.analysis.significance import Interval, compute_paired_interval

type Runs = Sequence[Run]
"""One system on each data set."""

ALL, EVEN, ODD = slice(None), slice(0, None, 2), slice(1, None, 2)


def compute_mean(runs: Runs, half: slice = ALL, metric: str = "ndcg") -> float:
    """Return the macro average, in which every data set has the same weight."""
    return float(np.mean([run.scores[metric][half].mean() for run in runs]))


def compute_means_by_set(runs: Runs, half: slice = ALL) -> list[float]:
    return [compute_mean([run], half) for run in runs]


def format_count(runs: Runs, attribute: str = "search_count", format_spec: str = ".1f") -> str:
    return format(np.mean([getattr(run, attribute) for run in runs]), format_spec)


def compute_gain(runs: Runs, baseline: Runs, half: slice = ALL, metric: str = "ndcg") -> Interval:
    """Return the difference of the two macro averages, paired by question."""
    gains = [(a.scores[metric] - b.scores[metric])[half] for a, b in zip(runs, baseline, strict=True)]
    mean_size = np.mean([len(set_gains) for set_gains in gains])
    return compute_paired_interval(
        np.concatenate([set_gains * mean_size / len(set_gains) for set_gains in gains]), 0
    )


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str | int | float | Interval]]

    def format_markdown(self) -> str:
        rows = [self.columns, ["---"] * len(self.columns), *self.rows]
        lines = (
            " | ".join(f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in row)
            for row in rows
        )
        return "\n".join([f"{self.title}:", "", *(f"| {line} |" for line in lines), ""])
