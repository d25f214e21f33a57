"""Synthetic workloads for coverage and near-duplicates, which the labelled sets rarely exercise."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import wraps
from statistics import fmean
from typing import Any

from benchmarks.peers import Search
from benchmarks.quality.runs import retrieve_all
from benchmarks.quality.tables import Table
from benchmarks.quality.testbed import Testbed
from fanfuse import Passage, Retrieval
from fanfuse.evaluation import Question

_TOP_K = 4
_COPY_SUFFIX = "#copy"
_REFORMATTINGS: dict[str, Callable[[str], str]] = {
    "rewrapped": lambda text: re.sub(r"(\S+\s+\S+)\s+", "\\1\n", text),
    "as Markdown": lambda text: "## " + re.sub(r"\b([a-z]{9,}) ", r"**\1** ", text).replace("'", "’"),
}
_EDITS: dict[str, Callable[[str], str]] = {
    "with a sentence added": lambda text: f"{text}\nThis was rescinded.",
    "with the last word replaced": lambda text: re.sub(r"\w+(?=\W*$)", "instead", text),
}


def build_coverage_table(testbeds: Sequence[Testbed]) -> Table:
    """Join two questions into one, with a plan that has one query for the second and more for the first."""
    rows = []
    for mode in ("auto", "fast"):
        for is_enabled in (False, True):
            rates = [_measure_coverage(testbed, mode=mode, cover_parts=is_enabled) for testbed in testbeds]
            rows.append([f"`{mode}`, `cover_parts={is_enabled}`", *rates, fmean(rates)])
    title = f"Share of two-part questions with a relevant passage for both parts in the top {_TOP_K}"
    return Table(title, ["", *(testbed.name for testbed in testbeds), "mean"], rows)


def build_duplicate_table(testbeds: Sequence[Testbed]) -> Table:
    """Make each search return a variant after every passage. Only a reformatted one should be demoted."""
    rows = []
    for name, transform in (_REFORMATTINGS | _EDITS).items():
        cells = []
        for is_enabled in (False, True):
            measurements = [_measure_duplicates(testbed, transform, is_enabled) for testbed in testbeds]
            cells.append(fmean(recall for recall, _ in measurements))
        rows.append([name, *cells, fmean(demotion_rate for _, demotion_rate in measurements)])
    columns = [
        "variant",
        "`demote_near_copies=False`",
        "`demote_near_copies=True`",
        "hits with a demoted variant",
    ]
    return Table(f"Recall in the top {_TOP_K} when every passage has a variant", columns, rows)


def _measure_coverage(testbed: Testbed, **settings: Any) -> float:
    indexes = [index for index, question in enumerate(testbed.questions) if not question.history]
    pairs = list(zip(indexes, indexes[len(indexes) // 2 :], strict=False))[: len(indexes) // 2]
    questions, replies = [], []
    for first, second in pairs:
        text = f"{testbed.questions[first].text} And {testbed.questions[second].text}"
        questions.append(Question(f"{first}+{second}", text, {}))
        queries = [*testbed.rewrites[first][:3], testbed.rewrites[second][0]]
        replies.append([{"query": query} for query in queries])
    results = retrieve_all(replace(testbed, questions=questions, replies=replies), top_k=_TOP_K, **settings)
    return fmean(
        all(_compute_recall(result, testbed.questions[index]) for index in pair)
        for pair, result in zip(pairs, results, strict=True)
    )


def _measure_duplicates(
    testbed: Testbed, transform: Callable[[str], str], is_enabled: bool
) -> tuple[float, float]:
    def add_variants(search: Search) -> Search:
        @wraps(search)
        def search_with_variants(query: str, k: int, **options: Any) -> list[Passage]:
            return [
                variant
                for passage in search(query, k, **options)[: k // 2]
                for variant in (
                    passage,
                    replace(passage, id=passage.id + _COPY_SUFFIX, text=transform(passage.text)),
                )
            ]

        return search_with_variants

    searches = {name: add_variants(search) for name, search in testbed.searches.items()}
    results = retrieve_all(replace(testbed, searches=searches), top_k=_TOP_K, demote_near_copies=is_enabled)
    demotions = [
        any(
            copy.id.removesuffix(_COPY_SUFFIX) == hit.passage.id.removesuffix(_COPY_SUFFIX)
            for copy in hit.near_copies
        )
        for result in results
        for hit in result.hits
    ]
    return fmean(map(_compute_recall, results, testbed.questions, strict=True)), fmean(demotions or [0])


def _compute_recall(result: Retrieval, question: Question) -> float:
    ids = {hit.passage.id.removesuffix(_COPY_SUFFIX) for hit in result.hits}
    return len(ids & question.relevant.keys()) / len(question.relevant)
