"""Searches for better settings on one half of the questions, and measures them on the other."""

import ast
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from fanfuse.evaluation.analysis.metrics import Scores, compute_scores
from fanfuse.evaluation.analysis.significance import (
    ALPHA,
    Interval,
    compute_adjusted_p_values,
    compute_paired_interval,
)
from fanfuse.evaluation.datasets.dataset import Question, shuffle_questions
from fanfuse.evaluation.datasets.qrels import QrelsMatcher
from fanfuse.evaluation.experiment.runner import SystemRunner
from fanfuse.evaluation.experiment.systems import System
from fanfuse.filters import intersect_filters
from fanfuse.planning.prompts import build_requests
from fanfuse.settings import Settings
from fanfuse.types import Message

MIN_SPLIT_SIZE = 10
_MAX_TUNING_QUESTIONS = 200
_MAX_HELD_OUT_QUESTIONS = 1_000
_RRF_CONSTANTS = (1, 5, 20, 60)
_SCORE_WEIGHTS = (0.0, 0.5, 1.0)
_WEIGHT_FACTORS = (0.5, 2)
# Smaller gains on the tuning half are almost always noise.
_MIN_GAIN = 0.002


@dataclass(frozen=True, slots=True)
class Tuning:
    system: str
    settings: Mapping[str, Any]
    """The given settings that are literals, with the best trial's values if it `is_accepted`."""
    changed: Sequence[str]
    tuned_on: int
    held_out: int
    gain: Interval
    """In nDCG over the untuned system, on the held-out questions."""
    p_value: float
    is_accepted: bool
    """Whether the gain is significant."""

    @property
    def code(self) -> str:
        """Ready to paste."""
        return f"Fanout(retrievers, llm, {', '.join(f'{k}={v!r}' for k, v in self.settings.items())})"

    def __str__(self) -> str:
        if not self.changed:
            return f"Keep the settings of {self.system}: no others did better on {self.tuned_on} questions."
        return (
            f"Tuning {', '.join(self.changed)} of {self.system} on {self.tuned_on} questions changed nDCG by "
            f"{self.gain} on {self.held_out} others. "
            + (
                "Use these settings."
                if self.is_accepted
                else "That is no measurable gain, so keep the settings you have."
            )
        )


def tune_settings(
    runner: SystemRunner,
    system: System,
    questions: Sequence[Question],
    untuned_ndcg: Mapping[str, float],
    matcher: QrelsMatcher,
    progress: Callable[[int, int], object],
) -> Tuning:
    """Run one pass of coordinate ascent. `untuned_ndcg` is by question id."""

    def compute_ndcg(changes: Settings, subset: Sequence[Question]) -> Scores:
        if start | changes == start:
            return np.array([untuned_ndcg[question.id] for question in subset])
        changed = system.with_settings(changes)
        rankings = [matcher.build_ranking(runner.retrieve(changed, q).hits, q) for q in subset]
        return compute_scores(rankings, [question.relevant for question in subset], start["top_k"])["ndcg"]

    start = system.resolved
    tuned_on, held_out = split_questions(questions)
    # A reranker is too slow to run for every trial. The held-out questions are scored with it.
    unreranked: Settings = {"reranker": None}
    depth = min(cache.depth for cache in runner.caches.values())
    plans = [runner.recordings[question.id][system.name].plan for question in questions]
    trials = list(_generate_trials(start, max(len(plan.queries) for plan in plans), depth))
    best: Settings = {}
    best_ndcg = compute_ndcg(unreranked, tuned_on).mean()
    for index, trial in enumerate(trials):
        progress(index, len(trials) + 1)
        if (mean := compute_ndcg(unreranked | best | trial, tuned_on).mean()) > best_ndcg + _MIN_GAIN:
            best, best_ndcg = best | trial, mean
    before = compute_ndcg({}, held_out)
    after = compute_ndcg(best, held_out)
    progress(len(trials) + 1, len(trials) + 1)
    gain, p_value = compute_paired_interval(after, before), compute_adjusted_p_values([after - before])[0]
    is_accepted = p_value < ALPHA and gain.mean > 0
    settings = _select_literal_settings(system.settings | best if is_accepted else system.settings)
    return Tuning(system.name, settings, list(best), len(tuned_on), len(held_out), gain, p_value, is_accepted)


def split_questions(questions: Sequence[Question]) -> tuple[list[Question], list[Question]]:
    """Return the tuning set and the held-out set. No text is in both."""
    ordered = shuffle_questions(questions)
    size = min(len(ordered) // 2, _MAX_TUNING_QUESTIONS)
    seen = {question.text.casefold() for question in ordered[:size]}
    held_out = [question for question in ordered[size:] if question.text.casefold() not in seen]
    return ordered[:size], held_out[:_MAX_HELD_OUT_QUESTIONS]


def _select_literal_settings(settings: Settings) -> dict[str, Any]:
    """Return the settings that can be pasted as code. An evaluation's timeout would not suit a service."""
    where = intersect_filters(settings.get("where"))
    values = {"mode": None, **settings, "where": where and where.to_dict(), "timeout": None}
    literals = {}
    for name, value in values.items():
        with suppress(ValueError, SyntaxError):
            # A filter is kept even if it holds a date, because without it the code would search everything.
            if value not in (None, []) and (name == "where" or ast.literal_eval(repr(value)) == value):
                literals[name] = value
    return literals


def _list_ranking_switches(settings: Settings) -> list[Settings]:
    """Return each boolean setting inverted, except those that would invalidate the recorded plans."""

    def build_prompts(changes: Settings) -> object:
        histories: list[list[Message]] = [[], [{"role": "user", "content": "?"}]]
        return [build_requests(settings | changes, "?", history, 1) for history in histories]

    inverted = (
        cast(Settings, {name: not value}) for name, value in settings.items() if isinstance(value, bool)
    )
    # `skip_llm` trades quality for latency, which the comparison of `auto` and `full` shows.
    return [
        changes
        for changes in inverted
        if "skip_llm" not in changes and build_prompts(changes) == build_prompts({})
    ]


def _generate_trials(start: Settings, max_query_count: int, depth: int) -> Iterator[Settings]:
    yield from (Settings(rrf_k=k) for k in _RRF_CONSTANTS if k != start["rrf_k"])
    yield from (Settings(score_weight=weight) for weight in _SCORE_WEIGHTS if weight != start["score_weight"])
    weights = cast(dict[str, float], start["weights"])
    # Only the ratios matter, so with two retrievers one weight is enough.
    for name in list(weights)[: len(weights) if len(weights) > 2 else len(weights) - 1]:
        yield from (Settings(weights=weights | {name: weights[name] * factor}) for factor in _WEIGHT_FACTORS)
    windows = [
        size for size in (start["window"] // 2, start["window"] * 2) if start["top_k"] <= size <= depth
    ]
    yield from (Settings(window=size) for size in windows)
    query_count = min(start["num_queries"], max_query_count)
    counts = {query_count // 2, query_count - 1, min(max_query_count, 2 * query_count)}
    yield from (Settings(num_queries=count) for count in sorted(counts) if 0 < count != query_count)
    yield from _list_ranking_switches(start)
