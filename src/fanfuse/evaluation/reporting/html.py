"""Writes an evaluation as one HTML page. Jinja escapes every value."""

import base64
import tempfile
from functools import cache
from pathlib import Path

from fanfuse.errors import require_extra
from fanfuse.evaluation.analysis.diagnosis import CAUSE_DESCRIPTIONS
from fanfuse.evaluation.analysis.presence import compute_presence
from fanfuse.evaluation.analysis.results import QuestionResult, Results
from fanfuse.evaluation.reporting import tables
from fanfuse.text.sanitization import make_excerpt, strip_control_characters

with require_extra("eval"):
    from jinja2 import Environment, PackageLoader, StrictUndefined

MAX_REPORT_QUESTIONS = 300
_MAX_SOURCES_PER_GROUP = 12
_MAX_SOURCES_PER_QUESTION = 5


def render_summary(evaluation: Results) -> str:
    return _get_environment().get_template("summary.html").render(evaluation=evaluation)


def write_report(evaluation: Results, path: Path) -> None:
    page = strip_control_characters(_render_page(evaluation))
    # Written beside the target and then moved, so that an interrupted run leaves no partial file.
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as directory:
        temporary_path = Path(directory, path.name)
        temporary_path.write_text(page, encoding="utf-8")
        temporary_path.replace(path)


def _render_page(evaluation: Results) -> str:
    from fanfuse.evaluation.reporting import plots

    def compute_gain(result: QuestionResult) -> float:
        return result.scores[evaluation.diagnosed]["ndcg"] - result.scores[evaluation.baseline]["ndcg"]

    def get_sort_key(result: QuestionResult) -> tuple[float, float]:
        return min(compute_gain(result), 0), result.scores[evaluation.diagnosed]["ndcg"]

    figures = {"gains": plots.plot_gains(evaluation)}
    if evaluation.causes:
        figures["causes"] = plots.plot_causes(evaluation)
    question_rows = [
        (
            result,
            compute_gain(result),
            tables.build_presence_table(
                compute_presence([result.source_ranks], _MAX_SOURCES_PER_QUESTION), "this question"
            ),
        )
        for result in sorted(evaluation.questions, key=get_sort_key)[:MAX_REPORT_QUESTIONS]
    ]
    presence = []
    for group in evaluation.groups:
        members = [r for r in evaluation.questions if group.type is None or group.type in r.question.types]
        sources = compute_presence([result.source_ranks for result in members], _MAX_SOURCES_PER_GROUP)
        presence.append(
            tables.build_presence_table(sources, f"“{group.type}”" if group.type else "all questions")
        )
    answers = sorted(evaluation.answers, key=lambda result: result.systems[evaluation.diagnosed].score)
    images = {name: base64.b64encode(plots.render_svg(figure)).decode() for name, figure in figures.items()}
    template = _get_environment().get_template("report.html")
    return template.render(
        answers=answers[:MAX_REPORT_QUESTIONS],
        evaluation=evaluation,
        question_rows=question_rows,
        presence=presence,
        images=images,
    )


@cache
def _get_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("fanfuse.evaluation.reporting"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(tables=tables, cause_descriptions=CAUSE_DESCRIPTIONS)
    environment.filters["excerpt"] = make_excerpt
    return environment
