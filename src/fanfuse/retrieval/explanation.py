"""Shows each hit's votes, as text and as an HTML table."""

from collections.abc import Sequence
from html import escape

from fanfuse.metadata import get_source_name
from fanfuse.text.sanitization import make_excerpt
from fanfuse.types import Hit, Query, Vote

_WIDTH = 100


class Explanation(str):
    """Text that a notebook shows as a table."""

    html = ""

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return self.html


def build_explanation(
    question: str, summary: Sequence[str], queries: Sequence[Query], hits: Sequence[Hit]
) -> Explanation:
    labels = {(query.text, query.kind, query.where): f"q{number}" for number, query in enumerate(queries, 1)}
    header_lines = [make_excerpt(line, 3 * _WIDTH) for line in (f"Question: {question}", *summary)]
    header_lines += (
        f"{label} {kind}: {make_excerpt(text, _WIDTH)}"
        + (
            f" | where {make_excerpt(str(where.to_dict()), _WIDTH)}"
            if where and where != queries[0].where
            else ""
        )
        for (text, kind, where), label in labels.items()
    )
    if not hits:
        header_lines.append("Nothing was found.")
    text = [*header_lines]
    rows = []
    for rank, hit in enumerate(hits, 1):
        title, *details = _describe_hit(hit)
        votes = [_describe_vote(vote, labels.get((vote.query, vote.kind, vote.where))) for vote in hit.votes]
        text += ["", f"{rank}. {hit.score:.4f}  {title}", *(f"     {line}" for line in (*details, *votes))]
        cells = [[str(rank)], [f"{hit.score:.4f}"], [title, *details], votes]
        rows.append("".join(f'<td style="text-align:left">{_join_html_lines(cell)}</td>' for cell in cells))
    explanation = Explanation("\n".join(text))
    header = "".join(
        f'<th style="text-align:left">{name}</th>' for name in ("#", "score", "passage", "votes")
    )
    table = "".join(f"<tr>{row}</tr>" for row in (header, *rows))
    # The classes stop a notebook from reading two prices as a formula.
    body = f"<p>{_join_html_lines(header_lines)}</p><table>{table}</table>"
    explanation.html = f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'
    return explanation


def _describe_hit(hit: Hit) -> list[str]:
    source = get_source_name(hit.passage)
    lines = [f"[{make_excerpt(source, _WIDTH // 2)}] {hit.passage.text}" if source else hit.passage.text]
    if hit.pinned:
        lines.append(f"pinned: matches the code {hit.pinned}")
    if hit.ambiguous is not None:
        differences = ", ".join(f"{name} = {value}" for name, value in hit.ambiguous.items())
        lines.append(f"ambiguous: others share the code; this one has {differences}")
    lines += (f"best passage for: {part}" for part in hit.covers)
    lines += (f"near-duplicate: {get_source_name(copy) or copy.text}" for copy in hit.near_copies)
    if hit.rerank_score is not None:
        lines.append(f"reranker score: {hit.rerank_score:.4g}")
    return [make_excerpt(line, _WIDTH) for line in lines]


def _describe_vote(vote: Vote, label: str | None) -> str:
    source = make_excerpt(f"{label} in {vote.retriever}" if label else vote.query, _WIDTH)
    score = "" if vote.score is None else f", its score {vote.score:.4g}"
    return f"+{vote.points:.4f}  {source}: rank {vote.rank}, weight {vote.weight:.3g}{score}"


def _join_html_lines(lines: Sequence[str]) -> str:
    return "<br>".join(map(escape, lines))
