"""The tables of an evaluation as plain text cells, for the terminal and the page alike."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from fanfuse.evaluation.analysis.comparison import SystemScores
from fanfuse.evaluation.analysis.diagnosis import CAUSE_DESCRIPTIONS
from fanfuse.evaluation.analysis.presence import PRESENCE_DEPTH, Presence
from fanfuse.evaluation.analysis.results import Results
from fanfuse.text.sanitization import make_excerpt

REPORT_TITLE = "Does fan-out help? A fanfuse evaluation"
BETTER, WORSE = "▲", "▼"
_NO_MARK = "\N{FIGURE SPACE}"  # keeps the digits aligned
_MAX_MISSING_QUERIES = 2


@dataclass(frozen=True, slots=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    caption: str = ""
    text_columns: Collection[int] = (0,)
    """The other columns are numeric."""


def build_quality_table(evaluation: Results) -> Table:
    overall, (ndcg, *others) = evaluation.groups[0], evaluation.measures.values()
    rows = []
    for name, system in overall.systems.items():
        first, *rest = (f"{system.scores[measure]:.3f}" for measure in evaluation.measures)
        gain = "baseline" if name == evaluation.baseline else f"{system.gains['ndcg']}{_format_mark(system)}"
        rows.append([name, first, gain, *rest])
    return Table(
        f"Quality on {overall.count:,} questions",
        ["", ndcg, "Gain [95% interval]", *others],
        rows,
        f"{BETTER} and {WORSE} mark gains and losses against {evaluation.baseline} that are significant "
        "at 5% after correcting for every system and type compared. The intervals are not corrected. "
        "First is how often the first hit is relevant.",
    )


def build_other_gains_table(evaluation: Results) -> Table:
    measures = {measure: title for measure, title in evaluation.measures.items() if measure != "ndcg"}
    rows = [
        [name, *(str(system.gains[measure]) for measure in measures)]
        for name, system in evaluation.groups[0].systems.items()
        if name != evaluation.baseline
    ]
    return Table(f"Gains over {evaluation.baseline} in the other measures", ["", *measures.values()], rows)


def build_type_table(evaluation: Results, measure: str = "ndcg") -> Table:
    rows = [
        [
            f"{make_excerpt(group.type or '', 40)} ({group.count:,})",
            *(
                f"{s.scores[measure]:.3f}{_format_mark(s) if measure == 'ndcg' else ''}"
                for s in group.systems.values()
            ),
        ]
        for group in evaluation.groups[1:]
    ]
    return Table(f"{evaluation.measures[measure]} by type", ["", *evaluation.groups[0].systems], rows)


def build_costs_table(evaluation: Results) -> Table:
    rows = [
        [
            name,
            cost.latency,
            f"{cost.searches:.1f}",
            f"{cost.llm_awaited:.0%}",
            cost.tokens,
            cost.answer_tokens,
        ]
        for name, cost in evaluation.costs.items()
    ]
    legend = {"?": "? marks what is not known.", "~": "~ marks an estimate."}
    caption = " ".join(
        text for sign, text in legend.items() if any(sign in "".join(row[-2:]) for row in rows)
    )
    header = ["", "Latency", "Searches", "Waits for LLM", "Plan tokens in / out", "Answer tokens in / out"]
    return Table("Cost per question", header, rows, caption)


def build_answers_table(evaluation: Results) -> Table:
    def format_value(value: object, spec: str) -> str:
        return "" if value is None else format(value, spec)

    rows = [
        [
            name,
            format_value(summary.recall, ".3f"),
            "baseline" if name == evaluation.baseline else format_value(summary.recall_gain, ""),
            format_value(summary.answered, ".0%"),
            format_value(summary.abstained, ".0%"),
        ]
        for name, summary in evaluation.answer_scores.items()
    ]
    answerable_count = sum(result.question.is_answerable for result in evaluation.answers)
    return Table(
        f"Answers to {answerable_count:,} answerable and {len(evaluation.answers) - answerable_count:,} "
        "unanswerable questions",
        ["", "Term recall", "Gain [95% interval]", "Answered", "Abstained"],
        rows,
        "Term recall is the share of a reference answer's content words that the answer has, so it misses "
        "paraphrases and contradictions. Answered is of the answerable questions, and Abstained of the "
        "unanswerable ones. The verdict is about retrieval alone.",
    )


def build_causes_table(evaluation: Results) -> Table:
    rows = [
        [CAUSE_DESCRIPTIONS[cause][0], f"{count:,}", CAUSE_DESCRIPTIONS[cause][1]]
        for cause, count in evaluation.causes.items()
    ]
    header = ["The relevant passage was", "Misses", "What may help"]
    return Table(f"Why {evaluation.diagnosed} missed", header, rows, text_columns=(0, 2))


def build_presence_table(sources: Sequence[Presence], subject: str) -> Table:
    rows = []
    for source in sources:
        missing = [f"“{make_excerpt(query, 50)}”" for query in source.missing[:_MAX_MISSING_QUERIES]]
        if more := len(source.missing) - len(missing):
            missing.append(f"and {more:,} more")
        rows.append(
            [
                make_excerpt(source.source, 80),
                f"{source.share:.0%}",
                f"{source.fused_rank:g}",
                " ".join(missing),
            ]
        )
    return Table(
        f"Presence in {subject}",
        ["Source", "Share", "Fused rank", "Not found for"],
        rows,
        f"The share of the sub-queries in whose top {PRESENCE_DEPTH} a source appears, "
        "and its median fused rank.",
        text_columns=(0, 3),
    )


def _format_mark(system: SystemScores) -> str:
    return f" {BETTER if system.is_better else WORSE if system.is_worse else _NO_MARK}"
