"""A Markdown list of an answer's sources, for front ends that show only the message text."""

import re
from typing import Any

_HEADING = "\n\n---\n\n**Sources**\n"
_MARKDOWN_PUNCTUATION = re.compile(r"[\\`*_\[\]<>&~|$]")


def format_source_list(details: dict[str, Any]) -> str:
    """List each source that the LLM cited or that is a claim's best evidence, and a failed search."""
    evidence = (claim["evidence"][0]["number"] for claim in details["claims"] if claim["evidence"])
    lines = []
    for number in sorted({*details["citations"], *evidence}):
        labels = details["sources"][number - 1]["labels"]
        names = {labels[key].casefold(): labels[key] for key in ("title", "name") if key in labels}.values()
        label = ", ".join([*names, *([f"page {labels['page']}"] if "page" in labels else [])])
        label = label or " ".join(details["sources"][number - 1]["text"].split()[:8])[:200]
        lines.append(f"\n- [{number}] " + _MARKDOWN_PUNCTUATION.sub(r"\\\g<0>", label))
    if details["degraded"]:
        lines.append("\n- Part of the search failed, so sources may be missing.")
    return _HEADING + "".join(lines) if lines else ""


def strip_source_list(content: str) -> str:
    """Return an earlier answer without its list, which the LLM would imitate."""
    return content.partition(_HEADING)[0]
