"""The fused rank of every candidate, including those below the top-k cut."""

from collections.abc import Sequence

from fanfuse.fusion.fused_ranking import FusedRanking
from fanfuse.metadata import find_field, get_source_name
from fanfuse.retrieval.result import Retrieval
from fanfuse.settings import Settings
from fanfuse.text.sanitization import make_excerpt
from fanfuse.types import Hit, Passage


def rank_candidates(retrieval: Retrieval, settings: Settings) -> list[Hit]:
    """Return the hits, then every other candidate in fused order."""
    fused = FusedRanking(retrieval.lists, retrieval.rrf_k, settings["score_weight"])
    hit_ids = {hit.candidate_id for hit in retrieval.hits}
    return retrieval.hits + [
        Hit(retrieval.candidates[id_], score, fused.get_votes(id_), candidate_id=id_)
        for id_, score in fused.scores.items()
        if id_ not in hit_ids
    ]


def get_display_name(passage: Passage, fields: Sequence[str]) -> str:
    """Return the first of `fields` that the passage has, or else its source or an excerpt."""
    if (field := find_field(passage.metadata, fields)) is not None:
        return str(passage.metadata[field])
    return get_source_name(passage) or make_excerpt(passage.text, 60)
