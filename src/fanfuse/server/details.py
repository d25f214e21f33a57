"""The `fanfuse` field of a response. Only what is named here leaves the server."""

from typing import Any

from fanfuse.generation.answer import Answer, Claim, Context
from fanfuse.generation.sources import SourceFormatter
from fanfuse.types import Hit, Query

# Feedback and custom queries may hold words of passages that a later stage removed.
_VISIBLE_QUERY_KINDS = ("original", "rewrite")


def describe_query(query: Query) -> dict[str, Any] | None:
    """`query.where` is omitted: it holds the key's filter and the metadata of matched documents."""
    if query.kind not in _VISIBLE_QUERY_KINDS:
        return None
    return {"text": query.text, "kind": query.kind, "scope": query.scope}


def describe_context(context: Context | Answer, formatter: SourceFormatter) -> dict[str, Any]:
    retrieval = context.retrieval
    return {
        "sources": [
            {"number": n, "text": hit.passage.text, "labels": formatter.get_labels(Hit(hit.passage, 0.0, ()))}
            for n, hit in enumerate(context.sources, 1)
        ],
        "scopes": [{"text": scope.text, "matched": scope.where is not None} for scope in retrieval.scopes],
        "degraded": bool(retrieval.failures),
    }


def describe_answer(answer: Answer) -> dict[str, Any]:
    return {
        "status": answer.status,
        "citations": [citation.number for citation in answer.citations],
        "claims": [_describe_claim(claim) for claim in answer.claims],
    }


def _describe_claim(claim: Claim) -> dict[str, Any]:
    return {
        "text": claim.text,
        "start": claim.start,
        "end": claim.end,
        "citations": [citation.number for citation in claim.citations],
        "evidence": [
            {"number": item.number, "quote": item.quote, "start": item.start, "end": item.end}
            for item in claim.evidence
        ],
        "unsupported": claim.unsupported,
        "unquoted": claim.unquoted,
    }
