"""Gets each system's plan for each question: from the user, from a recording or from the LLM."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace

from fanfuse.errors import LLMError
from fanfuse.evaluation.datasets.dataset import Question, format_names
from fanfuse.evaluation.datasets.rewrites_file import format_plan, parse_plan, read_rewrites, select_covered
from fanfuse.evaluation.experiment.recorder import Entry, Recorder, serialize_request
from fanfuse.evaluation.experiment.systems import System
from fanfuse.limits import MAX_QUERY_CHARS
from fanfuse.planning.plan import Plan, PlannedQuery
from fanfuse.planning.plan_lines import format_plan_line
from fanfuse.planning.prompts import build_requests
from fanfuse.planning.reply_parser import get_planned_query_key
from fanfuse.types import Usage

type Rewrites = str | os.PathLike[str] | Mapping[str, Plan | Sequence[str]]
"""A rewrites file, or the plans by question id."""


@dataclass(frozen=True, slots=True)
class Recording:
    """A plan and its cost, which is None for a plan that the user supplied."""

    plan: Plan
    seconds: float | None = None
    usage: Usage | None = None


_NO_REQUEST = Recording(Plan(), 0.0, Usage())


@dataclass(slots=True)
class PlanSet:
    recordings: dict[str, dict[str, Recording]] = field(default_factory=dict)
    """By question id and system name. A question that lacks any of its plans is omitted."""
    errors: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def create_empty_plans(questions: Sequence[Question], systems: Sequence[System]) -> PlanSet:
    recordings = {system.name: _NO_REQUEST for system in systems}
    note = "No LLM took part, so this says nothing of what rewrites would gain."
    return PlanSet({question.id: recordings for question in questions}, notes=[note])


def load_plans(questions: Sequence[Question], systems: Sequence[System], rewrites: Rewrites) -> PlanSet:
    if isinstance(rewrites, Mapping):
        plans = {
            str(id_): plan if isinstance(plan, Plan) else parse_plan({"queries": plan})
            for id_, plan in rewrites.items()
        }
    else:
        plans = read_rewrites(rewrites, questions)
    result = PlanSet()
    for question in select_covered(questions, plans):
        recording = Recording(_normalize_plan(plans[question.id], question))
        result.recordings[question.id] = {
            system.name: recording if system.route(question).uses_llm else _NO_REQUEST for system in systems
        }
    result.notes.append(
        f"The rewrites are replayed and cover {len(result.recordings):,} of {len(questions):,} questions. "
        "Every mode gets the same ones, so this measures fusion, not prompts. "
        "A replay cannot know the LLM's time or tokens."
    )
    limit = max(system.resolved["num_queries"] for system in systems)
    if count := sum(len(plans[id_].queries) > limit for id_ in result.recordings):
        result.notes.append(
            f"Only the first {limit} rewrites count (num_queries); {count:,} questions have more."
        )
    return result


def record_plans(
    questions: Sequence[Question],
    systems: Sequence[System],
    recorder: Recorder,
    progress: Callable[[int, int], object],
) -> PlanSet:
    result = PlanSet()
    for index, question in enumerate(questions):
        progress(index, len(questions))
        recordings = {}
        for system in systems:
            recording = _record_plan(recorder, system.route(question), question)
            if isinstance(recording, LLMError):
                result.errors[question.id] = str(recording)
                break
            recordings[system.name] = recording
        else:
            result.recordings[question.id] = recordings
    progress(len(questions), len(questions))
    if not result.recordings:
        raise LLMError(f"The LLM failed on every question: {format_names(result.errors.values())}")
    if recorder.name is None:
        result.notes.append("The rewrites were not kept. To make a rerun free, name the model in record_as.")
    elif count := recorder.replay_counts["plan"]:
        result.notes.append(
            f"{count:,} plans were replayed from an earlier run, with the time and tokens they took then. "
            "A plan is reused on later days, so “last week” keeps the dates that it had when it was written. "
            "For new plans, or if the model's name now means another model, use fresh=True (--fresh)."
        )
    return result


def format_plan_lines(plan: Plan) -> list[str]:
    """Return the lines of `plan`, beginning with its standalone question."""
    lines = [format_plan_line(query) for query in plan.queries]
    if plan.standalone is None or plan.standalone in (query.text for query in plan.queries):
        return lines
    return [plan.standalone, *lines]


def parse_recording(entry: Entry, question: Question) -> Recording:
    """An entry of fanfuse 0.1 has no `plan`, only the texts in `rewrites`."""
    plan = (
        parse_plan(entry["plan"]) if "plan" in entry else _normalize_plan(Plan(entry["rewrites"]), question)
    )
    return Recording(plan, entry["seconds"], Usage(**entry["usage"]))


def _record_plan(recorder: Recorder, system: System, question: Question) -> Recording | LLMError:
    def request_plan() -> Entry:
        result = system.dry_run(question, recorder.llm)
        if result.failures:
            raise LLMError("; ".join(map(str, result.failures)))
        return {
            "rewrites": format_plan_lines(result.plan),
            "plan": format_plan(result.plan),
            "seconds": result.timings["plan"],
            "usage": asdict(result.usage),
        }

    if not system.uses_llm:
        return _NO_REQUEST
    count = system.resolved["num_queries"]
    max_request_count = getattr(recorder.llm, "max_parallel_requests", count)
    requests = build_requests(system.resolved, question.text, question.history, max_request_count)
    entry = recorder.fetch(
        "plan", [count, question.text, sorted(map(serialize_request, requests))], request_plan
    )
    return entry if isinstance(entry, LLMError) else parse_recording(entry, question)


def _normalize_plan(plan: Plan, question: Question) -> Plan:
    """Do as the planner does with a reply: take the standalone question, and drop repeated queries."""
    standalone = plan.standalone
    if question.history and standalone is None and plan.needs_search:
        standalone = plan.queries[0].text if plan.queries else question.text
    distinct: dict[object, PlannedQuery] = {}
    for query in (PlannedQuery(question.text[:MAX_QUERY_CHARS]), *plan.queries):
        distinct.setdefault(get_planned_query_key(query), query)
    return replace(plan, queries=tuple(distinct.values())[1:], standalone=standalone)
