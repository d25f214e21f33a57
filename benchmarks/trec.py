"""Checks `fanfuse.rrf` against ranx on TREC runs.

    python -m benchmarks.trec DIRECTORY

DIRECTORY holds qrels.txt and two or more runs named *.run or *.run.gz.
The exit code is 1 if the fusions differ.
"""

import argparse
import math
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import ir_measures
import ranx

from fanfuse import rrf

Run = dict[str, dict[str, float]]
"""Each topic's documents with their scores."""

K = 60
MEASURE = ir_measures.P @ 25


def read_run(path: Path) -> Run:
    """Scores are replaced by descending numbers in trec_eval's order, so that no tool has a tie to break."""
    scored: dict[str, list[tuple[float, str]]] = {}
    for line in ir_measures.read_trec_run(str(path)):
        scored.setdefault(line.query_id, []).append((line.score, line.doc_id))
    return {
        topic: assign_descending_scores([document for _, document in sorted(documents, reverse=True)])
        for topic, documents in scored.items()
    }


def assign_descending_scores(documents: Sequence[str]) -> dict[str, float]:
    return {document: float(len(documents) - rank) for rank, document in enumerate(documents)}


def compute_max_difference(actual: Run, expected: Mapping[str, Mapping[str, float]]) -> float:
    if {t: set(scores) for t, scores in actual.items()} != {t: set(scores) for t, scores in expected.items()}:
        return math.inf
    return max(abs(score - expected[topic][doc]) for topic in actual for doc, score in actual[topic].items())


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directory", type=Path)
    directory = parser.parse_args(argv).directory
    paths = sorted([*directory.glob("*.run"), *directory.glob("*.run.gz")])
    if len(paths) < 2 or not (directory / "qrels.txt").is_file():
        parser.error(f"{directory} needs qrels.txt and at least two runs.")
    runs = {path.name: read_run(path) for path in paths}
    first, *others = runs.values()
    if any(run.keys() != first.keys() for run in others):
        parser.error("The runs must cover the same topics.")

    actual = {topic: dict(rrf([list(run[topic]) for run in runs.values()], k=K)) for topic in first}
    expected = ranx.fuse([ranx.Run(run) for run in runs.values()], None, "rrf", {"k": K}).to_dict()
    rows = runs | {
        "fanfuse.rrf, its own tie order": {
            topic: assign_descending_scores(list(scores)) for topic, scores in actual.items()
        },
        "fanfuse.rrf, trec_eval's tie order": actual,
        "ranx, trec_eval's tie order": expected,
    }
    evaluator = ir_measures.evaluator([MEASURE], ir_measures.read_trec_qrels(str(directory / "qrels.txt")))
    for name, run in rows.items():
        print(f"{name:<36}{MEASURE} {evaluator.calc_aggregate(run)[MEASURE]:.4f}")
    difference = compute_max_difference(actual, expected)
    print(
        f"Largest difference from ranx in {sum(map(len, actual.values())):,} fused scores: {difference:.1g}"
    )
    return 0 if difference < 1e-12 else 1


if __name__ == "__main__":
    sys.exit(main())
