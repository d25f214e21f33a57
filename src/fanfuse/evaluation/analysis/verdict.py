"""Recommends a system from the results of the significance tests."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from fanfuse.evaluation.analysis.comparison import Group, compute_type_masks
from fanfuse.evaluation.analysis.metrics import Scores
from fanfuse.evaluation.analysis.significance import Interval, compute_paired_interval
from fanfuse.evaluation.datasets.dataset import Question
from fanfuse.evaluation.experiment.systems import BLEND, System

# Fewer than this cannot pass a two-sided sign-flip test at 5%, whatever they show.
_MIN_TESTABLE_COUNT = 6
# With few questions even a large lead is unproven, which is no reason to give it up.
_NEGLIGIBLE_GAIN = 0.02
_CEILING_NDCG = 0.95


@dataclass(frozen=True, slots=True)
class Verdict:
    choice: str | None
    """The system to use, if any is measurably better than the baseline over all questions."""
    headline: str
    details: Sequence[str]

    def __str__(self) -> str:
        return "\n".join([self.headline, *self.details])


class SystemRecommender:
    """`systems` come cheapest first. Only a difference that passed the corrected test is stated as a fact."""

    def __init__(
        self,
        questions: Sequence[Question],
        systems: Sequence[System],
        ndcg: Mapping[str, Scores],
        groups: Sequence[Group],
        baseline: str,
    ) -> None:
        self._masks = compute_type_masks(questions)
        self._ndcg = ndcg
        self._overall, *self._type_groups = groups
        self._baseline = baseline
        self._label = "a single blended query" if baseline == BLEND else "a single query"
        self._single_query_systems = [system.name for system in systems if system.is_single_query]
        self._fan_out_systems = [system.name for system in systems if not system.is_single_query]

    def build_verdict(self, failure_count: int = 0) -> Verdict:
        choice = self._select_system(self._overall)
        details = [*self._describe_overall(choice), *self._describe_types(choice)]
        caveat = f" {failure_count:,} more failed and could not be scored." if failure_count else ""
        return Verdict(choice, self._format_headline(choice) + caveat, details)

    def _select_system(self, group: Group) -> str | None:
        """Return the cheapest system that beats the baseline and is not measurably worse than the best."""
        better_systems = [name for name, scores in group.systems.items() if scores.is_better]
        if not better_systems:
            return None
        best = max(better_systems, key=lambda name: group.systems[name].scores["ndcg"])
        gaps = ((name, self._compute_gain(best, name, group)) for name in better_systems)
        return next(name for name, gap in gaps if gap.low <= 0 and gap.mean < _NEGLIGIBLE_GAIN)

    def _format_headline(self, choice: str | None) -> str:
        overall = self._overall
        if choice:
            gain = overall.systems[choice].gains["ndcg"]
            losing = [group for group in self._type_groups if group.systems[choice].is_worse]
            exceptions = f", except for {_format_types(losing)} questions" if losing else ""
            return (
                f"Use {choice}{exceptions}: nDCG {gain} against {self._label}, "
                f"on {overall.count:,} questions."
            )
        choices = {group.type: self._select_system(group) for group in self._type_groups}
        if helped := [group for group in self._type_groups if choices[group.type] in self._fan_out_systems]:
            return (
                f"Fan out only {_format_types(helped)} questions. "
                "Over all questions there is no measurable gain."
            )
        if any(choices.values()):
            if blended := [group for group in self._type_groups if not choices[group.type]]:
                return (
                    f"Blend only these types: {_format_types(blended)}. "
                    "One retriever alone is better for the rest."
                )
            return "Do not blend: for each type, one retriever alone is better."
        if self._fan_out_systems and all(overall.systems[name].is_worse for name in self._fan_out_systems):
            return f"Do not fan out: every mode is measurably worse than {self._label}."
        if any(overall.systems[name].is_worse for name in self._fan_out_systems):
            return f"Keep {self._label}: nothing is measurably better on these {overall.count:,} questions."
        subject = self._fan_out_systems[0] if len(self._fan_out_systems) == 1 else "fan-out"
        return f"No measurable difference between {subject} and {self._label} on {overall.count:,} questions."

    def _describe_overall(self, choice: str | None) -> Iterator[str]:
        overall = self._overall
        best = max(overall.systems, key=lambda name: overall.systems[name].scores["ndcg"])
        if choice and best != choice:
            gain = self._compute_gain(best, choice, overall)
            yield f"{best} scores highest: {gain} over {choice}."
        if choice in self._fan_out_systems and choice:
            single = max(self._single_query_systems, key=lambda name: overall.systems[name].scores["ndcg"])
            if single != self._baseline and (gain := self._compute_gain(choice, single, overall)).low <= 0:
                yield f"{choice} is not shown to be better than {single}, which costs less: {gain}."
        if not choice and (ndcg := overall.systems[self._baseline].scores["ndcg"]) >= _CEILING_NDCG:
            yield f"{self._baseline} already scores {ndcg:.3f}, which leaves almost nothing to gain."
        if overall.count < _MIN_TESTABLE_COUNT:
            yield "That is too few questions to show any difference. Aim for 50 or more."
        elif not choice and (gain := overall.systems[best].gains["ndcg"]).mean > 0:
            yield (
                f"{best} scores highest, at {gain}, but among this many comparisons that could be chance. "
                "More questions would narrow it down."
            )
        for name, scores in overall.systems.items():
            if scores.is_worse:
                yield f"{name} is measurably worse than {self._label}: {scores.gains['ndcg']}."

    def _describe_types(self, choice: str | None) -> Iterator[str]:
        for group in self._type_groups:
            prefix = f"For “{group.type}” ({group.count:,} questions)"
            group_choice = self._select_system(group)
            if (
                group_choice
                and group_choice != choice
                and not (choice and self._compute_gain(group_choice, choice, group).low <= 0)
            ):
                gain = group.systems[group_choice].gains["ndcg"]
                yield f"{prefix}, use {group_choice}: {gain} against {self._label}."
            if worse_systems := [name for name in self._fan_out_systems if group.systems[name].is_worse]:
                losses = ", ".join(f"{name} {group.systems[name].gains['ndcg']}" for name in worse_systems)
                yield f"{prefix}, fan-out loses to {self._label}: {losses}."
            if choice and choice not in worse_systems and group.count >= _MIN_TESTABLE_COUNT:
                # A possible loss is worth a look on weaker evidence than a gain is worth a claim.
                single = max(self._single_query_systems, key=lambda name: group.systems[name].scores["ndcg"])
                if single != group_choice and (gain := self._compute_gain(choice, single, group)).high < 0:
                    yield f"{prefix}, {choice} may lose to {single}: {gain}. That could be chance."

    def _compute_gain(self, name: str, other: str, group: Group) -> Interval:
        mask = self._masks[group.type]
        return compute_paired_interval(self._ndcg[name][mask], self._ndcg[other][mask])


def _format_types(groups: Sequence[Group]) -> str:
    return ", ".join(f"“{group.type}”" for group in groups)
