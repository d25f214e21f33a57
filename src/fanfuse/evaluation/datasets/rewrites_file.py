"""Reads the plans that a user supplies in place of an LLM."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from fanfuse.documents import Record, read_records
from fanfuse.errors import InputError
from fanfuse.evaluation.datasets import fields
from fanfuse.evaluation.datasets.dataset import Question, format_names
from fanfuse.limits import MAX_QUERY_CHARS
from fanfuse.planning.plan import Plan, PlannedQuery
from fanfuse.planning.plan_lines import build_planned_query, split_fields

_QUERY_FIELDS = ("scope", "after", "before")


def read_rewrites(path: str | os.PathLike[str], questions: Iterable[Question] = ()) -> dict[str, Plan]:
    """Return each line's plan by `_id`. A line's optional `question` must match the one of that id."""
    path = Path(path)
    texts = {question.id: question.text for question in questions}
    plans: dict[str, Plan] = {}
    for record in read_records(path):
        with fields.locate_errors(path, record):
            id_ = fields.parse_text(fields.get_required(record, *fields.ID))
            plan = parse_plan(record.fields)
            original_text = record.get("question")
            if original_text and id_ in texts and str(original_text).split() != texts[id_].split():
                raise InputError(f"Question {id_} has been edited since these rewrites were written.")
            if plans.setdefault(id_, plan) != plan:
                raise InputError(f"An earlier line has other rewrites for {id_}.")
    return plans


def select_covered(questions: Sequence[Question], plans: Mapping[str, object]) -> list[Question]:
    if covered := [question for question in questions if question.id in plans]:
        return covered
    raise InputError(
        f"The rewrites cover none of the questions. Their ids are {format_names(plans) or 'missing'}; "
        f"the questions' are {format_names(question.id for question in questions)}."
    )


def format_plan(plan: Plan) -> dict[str, Any]:
    """Return the JSON object that `parse_plan` reads."""
    queries = [
        {"query": query.text}
        | {name: str(value) for name in _QUERY_FIELDS if (value := getattr(query, name))}
        for query in plan.queries
    ]
    return {"queries": queries, "standalone": plan.standalone, "needs_search": plan.needs_search}


def parse_plan(values: Mapping[str, Any]) -> Plan:
    """Each of the `queries` is a line in the planner's format, or an object with its fields."""
    record = Record(0, values)
    needs_search = fields.read_flag(record, "needs_search") is not False
    queries = fields.parse_literal(fields.get_required(record, "queries", "rewrites")) if needs_search else ()
    if not isinstance(queries, list | tuple) or not all(isinstance(query, str | dict) for query in queries):
        raise InputError("A question's rewrites must be a list of texts, or of objects with a 'query'.")
    standalone = record.get("standalone")
    return Plan(
        list(filter(None, map(_parse_query, queries))),
        standalone and fields.parse_text(standalone),
        needs_search,
    )


def _parse_query(query: str | dict[str, Any]) -> PlannedQuery | None:
    text, values = split_fields(query) if isinstance(query, str) else (query.get("query"), query)
    if not isinstance(text, str) or not values.keys() <= {"query", *_QUERY_FIELDS}:
        raise InputError(
            f"A rewrite needs a 'query', and may have {', '.join(_QUERY_FIELDS)}: {query!r:.100}."
        )
    if len(text) > MAX_QUERY_CHARS:
        raise InputError(f"A rewrite has {len(text):,} characters; the limit is {MAX_QUERY_CHARS:,}.")
    values = {name: fields.parse_text(value) for name in _QUERY_FIELDS if (value := values.get(name))}
    planned = build_planned_query(text, values)
    if planned and any(name in values and getattr(planned, name) is None for name in ("after", "before")):
        raise InputError(f"The dates of {query!r:.100} must be written YYYY-MM-DD, with 'after' first.")
    return planned
