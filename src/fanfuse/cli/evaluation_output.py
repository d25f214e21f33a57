"""Shows an evaluation in the terminal, ending with the verdict."""

from collections.abc import Sequence

from rich import box
from rich.table import Column
from rich.table import Table as RichTable
from rich.text import Text

from fanfuse.cli.terminal import Terminal
from fanfuse.evaluation import Evaluation
from fanfuse.evaluation.analysis.diagnosis import CAUSE_DESCRIPTIONS
from fanfuse.evaluation.reporting import tables
from fanfuse.text.sanitization import make_excerpt, strip_control_characters

_STYLES = {tables.BETTER: "green", tables.WORSE: "red"}


def show_evaluation(
    evaluation: Evaluation,
    terminal: Terminal,
    *,
    misses: Sequence[str] | None,
    presence: Sequence[str] | None,
) -> None:
    """`misses` and `presence` name the questions to show them for: none if None, all if empty."""
    for build_table in (
        tables.build_quality_table,
        tables.build_type_table,
        tables.build_answers_table,
        tables.build_costs_table,
        tables.build_causes_table,
    ):
        _show_table(build_table(evaluation), terminal)
    if misses is not None:
        _show_misses(evaluation, misses, terminal)
    elif evaluation.causes:
        terminal.write("--misses or --report explains each miss.\n\n", "dim")
    if presence is not None:
        subject = ", ".join(f"“{name}”" for name in presence) or "all questions"
        _show_table(tables.build_presence_table(evaluation.presence(*presence), subject), terminal)
    if evaluation.tuning:
        terminal.write("Tuning\n", "bold")
        terminal.write(f"{evaluation.tuning}\n  {evaluation.tuning.code}\n\n")
    terminal.write("\n".join([*evaluation.notes, "\n"]), "dim")
    for warning in evaluation.warnings:
        terminal.write(f"Warning: {warning}\n\n", "yellow")
    terminal.write(f"Verdict: {evaluation.verdict.headline}\n", "bold")
    for line in evaluation.verdict.details:
        terminal.write(f"- {line}\n")


def _show_table(table: tables.Table, terminal: Terminal) -> None:
    if not table.rows:
        return
    columns = [
        Column(
            Text(strip_control_characters(title)),
            justify="left" if index in table.text_columns else "right",
            overflow="fold",
        )
        for index, title in enumerate(table.header)
    ]
    rich_table = RichTable(
        *columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True
    )
    for row in table.rows:
        rich_table.add_row(
            *(Text(strip_control_characters(cell), _STYLES.get(cell[-1:], "")) for cell in row)
        )
    terminal.write(f"{table.title}\n", "bold")
    terminal.out.print(rich_table)
    terminal.write(f"{table.caption}\n\n" if table.caption else "\n", "dim")


def _show_misses(evaluation: Evaluation, names: Sequence[str], terminal: Terminal) -> None:
    for result in evaluation.select(*names):
        if result.misses:
            terminal.write(f"{result.question.id}: {make_excerpt(result.question.text, 200)}\n", "bold")
            for miss in result.misses:
                terminal.write(
                    f"- {miss.document} was {CAUSE_DESCRIPTIONS[miss.cause][0]}. {miss.explanation}\n"
                )
            terminal.write("\n")
