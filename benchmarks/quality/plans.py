"""Reads recorded planner replies, and derives the replies of simulated conditions."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fanfuse.errors import InputError

type PlanLine = Mapping[str, str]
"""`question`, or `query` with an optional `scope`, `after` and `before`."""
type Reply = str | Sequence[PlanLine]
"""The raw text of a reply, or its lines."""

_SUFFIXES = {"scope": "in", "after": "after", "before": "before"}


def read_replies(path: Path) -> dict[str, Reply]:
    """Read each record's `reply` (raw text), `plan` (lines) or `queries` (texts), by `_id`."""
    records = [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines() if line.strip()]
    try:
        return {str(record["_id"]): _read_reply(record) for record in records}
    except KeyError as error:
        raise InputError(f"{path}: each record needs '_id' and 'reply', 'plan' or 'queries'.") from error


def format_reply(reply: Reply) -> str:
    """Return the text that the replayed LLM sends."""
    if isinstance(reply, str):
        return reply
    if not any(line.keys() - {"query"} for line in reply):
        # JSON keeps a hypothetical passage whole, and the escape keeps a tag in it from opening reasoning.
        return json.dumps([line["query"] for line in reply], ensure_ascii=False).replace("<", "\\u003c")
    return "\n".join(map(_format_line, reply))


def list_plain_queries(lines: Sequence[PlanLine]) -> list[str]:
    """Return the plan for a system without scopes: each scope's name opens its query."""
    return [line.get("question") or f"{line.get('scope', '')} {line['query']}".strip() for line in lines]


def replace_scopes(plans: Sequence[Sequence[PlanLine]]) -> list[list[PlanLine]]:
    """Give every query a scope from another plan, as an LLM that invents scopes would."""
    scopes_by_plan = [[line["scope"] for line in plan if "scope" in line] for plan in plans]
    replaced = []
    for index, plan in enumerate(plans):
        others = (scope for scopes in scopes_by_plan[index:] + scopes_by_plan[:index] for scope in scopes)
        wrong = next((scope for scope in others if scope not in scopes_by_plan[index]), None)
        replaced.append([{**line, "scope": wrong} if wrong and "query" in line else line for line in plan])
    return replaced


def _read_reply(record: Mapping[str, Any]) -> Reply:
    if "reply" in record or "plan" in record:
        return record.get("reply", record.get("plan"))
    return [{"query": " ".join(text.split())} for text in record["queries"] if text.strip()]


def _format_line(line: PlanLine) -> str:
    suffixes = (f"{label}: {line[key]}" for key, label in _SUFFIXES.items() if key in line)
    return " | ".join([line.get("question") or line["query"], *suffixes])
