import math

import numpy as np
import pytest
from scipy import stats

from fanfuse.evaluation import Question
from fanfuse.evaluation.analysis.comparison import compare_systems
from fanfuse.evaluation.analysis.metrics import compute_scores
from fanfuse.evaluation.analysis.significance import compute_adjusted_p_values, compute_paired_interval
from fanfuse.evaluation.analysis.verdict import SystemRecommender
from fanfuse.evaluation.experiment.systems import build_systems


def test_measures_match_the_arithmetic():
    rankings = [["x", "x", "灯\0a", "b"], [], ["a"], [*"0123456789", "a"]]
    scores = compute_scores(rankings, [{"灯\0a": 1, "b": 2, "c": 1}, {"a": 1}, {"a": 1}, {"a": 1}])
    ndcg = (1 / math.log2(3) + 2 / math.log2(4)) / (2 + 1 / math.log2(3) + 1 / math.log2(4))
    assert list(scores["ndcg"]) == pytest.approx([ndcg, 0, 1, 0])
    assert list(scores["recall"]) == pytest.approx([2 / 3, 0, 1, 0])
    assert list(scores["mrr"]) == [0.5, 0, 1, 0]
    assert list(scores["first"]) == [0, 0, 1, 0]


def test_interval_is_that_of_the_paired_t_test():
    scores, baseline = np.random.default_rng(1).random((2, 30))
    interval = compute_paired_interval(scores, baseline)
    assert (interval.low, interval.high) == pytest.approx(
        stats.ttest_rel(scores, baseline).confidence_interval()
    )


def test_three_equal_gains_are_not_significant():
    assert compute_adjusted_p_values([np.full(3, 0.5)]) == [pytest.approx(2 / 2**3, abs=0.02)]
    assert compute_adjusted_p_values([np.zeros(50)]) == [1]


def test_correction_controls_the_family_wise_error_rate():
    samples = np.random.default_rng(2).normal(size=(60, 25, 30))
    uncorrected = sum(stats.ttest_1samp(gains, 0, axis=1).pvalue.min() < 0.05 for gains in samples)
    corrected = sum(min(compute_adjusted_p_values(list(gains))) < 0.05 for gains in samples)
    assert uncorrected > 30
    assert corrected <= 7


def build_verdict(sizes, **gains):
    """`gains` has each system's gain over the blend for each type."""
    questions = [
        Question(f"{type_}{n}", "Why?", "a", type_) for type_, size in sizes.items() for n in range(size)
    ]
    systems = build_systems(["keyword", "vector"], ["fast", "full"], {})
    ndcg = {}
    for system in systems:
        gain_by_type = gains.get(system.name.split()[0], {})
        ndcg[system.name] = np.array([0.5 + gain_by_type.get(question.types[0], 0) for question in questions])
    groups = compare_systems(questions, {name: {"ndcg": values} for name, values in ndcg.items()}, "blend")
    return SystemRecommender(questions, systems, ndcg, groups, "blend").build_verdict()


def test_equal_systems_show_no_measurable_difference():
    verdict = build_verdict({"broad": 40})
    assert verdict.choice is None
    assert verdict.headline.startswith("No measurable difference")


def test_large_gain_on_few_questions_is_not_claimed():
    verdict = build_verdict({"broad": 4}, full={"broad": 0.4})
    assert verdict.choice is None
    assert "too few questions" in str(verdict)


def test_cheaper_of_two_equal_winners_is_chosen():
    assert build_verdict({"broad": 40}, fast={"broad": 0.2}, full={"broad": 0.2}).choice == "fast"
    assert build_verdict({"broad": 40}, fast={"broad": 0.1}, full={"broad": 0.2}).choice == "full"


def test_gain_on_broad_questions_does_not_hide_a_loss_on_lookups():
    verdict = build_verdict({"broad": 80, "lookup": 20}, full={"broad": 0.3, "lookup": -0.2})
    assert verdict.headline.startswith("Use full, except for “lookup” questions")
    assert "fan-out loses to a single blended query: full -0.200" in str(verdict)


def test_opposite_effects_are_reported_by_type():
    sizes, gains = {"broad": 20, "lookup": 20}, {"broad": -0.2, "lookup": 0.2}
    assert build_verdict(sizes, full=gains).headline.startswith("Fan out only “lookup” questions")
    verdict = build_verdict(sizes, keyword=gains)
    assert verdict.headline.startswith("Blend only these types: “broad”")
    assert "For “lookup” (20 questions), use keyword alone" in str(verdict)


def test_worse_fan_out_is_not_recommended():
    verdict = build_verdict({"hops": 30}, fast={"hops": -0.1}, full={"hops": -0.2})
    assert verdict.headline.startswith("Do not fan out")


def test_baseline_near_the_ceiling_is_pointed_out():
    gains = {name: {"easy": 0.48} for name in ("keyword", "vector", "blend", "fast", "full")}
    assert "blend already scores 0.980" in str(build_verdict({"easy": 30}, **gains))
