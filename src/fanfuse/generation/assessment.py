"""Derives the citations, claims and status of an answer from the LLM's complete reply."""

from typing import Any

from fanfuse.generation.answer import Citation, Claim, Context, Status
from fanfuse.generation.attribution import Source, find_claims
from fanfuse.generation.directives import DirectiveFilter
from fanfuse.generation.reply_reader import ReplyReader
from fanfuse.generation.sources import SourceFormatter


def assess_reply(reader: ReplyReader, context: Context, formatter: SourceFormatter) -> dict[str, Any]:
    """Return the fields of `Answer` that come from the reply."""
    text = reader.text
    markers = reader.citations.find_markers(text)
    sources = [
        Source(number, hit.passage, excerpt, " ".join(formatter.get_labels(hit).values()))
        for number, (hit, excerpt) in enumerate(zip(context.sources, context.excerpts, strict=True), 1)
    ]
    claims = find_claims(text, markers, sources) if sources else []
    if reader.directives.not_found_offset == 0 and claims and not claims[0].evidence:
        del claims[0]  # it says what is missing, even if it cites the sources that lack it
    if (start := reader.directives.not_found_offset) is not None:
        # What follows the directive says what is missing: the rest of its line, or all if it opens the reply.
        line_end = text.find("\n", start + 1) if start else -1
        end = len(text) if line_end < 0 else line_end
        claims = [claim for claim in claims if claim.citations or not start <= claim.start < end]
    status = _get_status(reader.directives, claims) if sources or not text else "chat"
    numbers = dict.fromkeys(number for marker in markers for number in marker.numbers)
    cited = [number for number in numbers if 1 <= number <= len(sources)]
    return {
        "text": text,
        "status": status,
        "claims": claims if status in ("answered", "partial") else [],
        "citations": [Citation(number, sources[number - 1].passage) for number in cited],
        "unmatched": list(reader.citations.unmatched | {n: None for n in numbers if n not in cited}),
    }


def _get_status(directives: DirectiveFilter, claims: list[Claim]) -> Status:
    uses_sources = any(claim.citations or claim.evidence for claim in claims)
    if directives.not_found_offset is not None:
        return "partial" if uses_sources else "not_found"
    return "chat" if directives.is_chat and not uses_sources else "answered"
