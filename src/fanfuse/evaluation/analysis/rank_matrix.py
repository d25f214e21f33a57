"""One retrieval as a matrix of passages by searches, small enough to keep for every question."""

from collections.abc import Sequence
from dataclasses import dataclass

from fanfuse.evaluation.analysis.candidates import get_display_name
from fanfuse.evaluation.analysis.diagnosis import Diagnosis
from fanfuse.text.sanitization import make_excerpt
from fanfuse.types import Hit, Query

_EXCERPT_CHARS = 200
_MAX_MISSED_ROWS = 3


@dataclass(frozen=True, slots=True)
class RankRow:
    rank: int
    is_hit: bool
    is_relevant: bool
    source: str
    excerpt: str
    score: float
    ranks: Sequence[int | None]
    """The passage's rank in each column's list."""


@dataclass(frozen=True, slots=True)
class RankMatrix:
    queries: Sequence[Query]
    columns: Sequence[tuple[int, str]]
    """For each fused list: the number of its query, from 1, and its retriever."""
    rows: Sequence[RankRow]


def build_rank_matrix(diagnosis: Diagnosis) -> RankMatrix:
    """The rows are the hits, then the best-ranked relevant candidates that are no hits."""
    retrieval = diagnosis.retrieval
    queries = list(dict.fromkeys(ranked.query for ranked in retrieval.lists))
    searches = dict.fromkeys((ranked.query, ranked.retriever) for ranked in retrieval.lists)
    columns = sorted(searches, key=lambda search: queries.index(search[0]))

    def build_row(rank: int, hit: Hit, is_hit: bool) -> RankRow:
        ranks = {(Query(vote.query, vote.kind, vote.where), vote.retriever): vote.rank for vote in hit.votes}
        qrel = diagnosis.find_qrel(hit.passage)
        return RankRow(
            rank,
            is_hit,
            qrel is not None,
            make_excerpt(qrel or get_display_name(hit.passage, diagnosis.settings["id_fields"]), 80),
            make_excerpt(hit.passage.text, _EXCERPT_CHARS),
            hit.score,
            [ranks.get(column) for column in columns],
        )

    retrieved = diagnosis.find_best_hits(retrieval.hits)
    missed = [
        best for qrel, best in diagnosis.find_best_hits(diagnosis.fused).items() if qrel not in retrieved
    ]
    rows = [build_row(rank, hit, True) for rank, hit in enumerate(retrieval.hits, 1)]
    rows += (build_row(rank, hit, False) for rank, hit in missed[:_MAX_MISSED_ROWS])
    return RankMatrix(queries, [(queries.index(query) + 1, retriever) for query, retriever in columns], rows)
