"""Turns the searched lists into hits: fusion stages, RRF, ranking stages and the cut."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

from fanfuse.errors import ConfigError
from fanfuse.fusion.fused_ranking import FusedRanking
from fanfuse.ranking.top_k import cut_hits, get_protected_ids
from fanfuse.retrieval.stages import list_fusion_stages, list_ranking_stages
from fanfuse.search.state import SearchState
from fanfuse.settings import get_fusion_depth
from fanfuse.types import Hit, RankedList, Vote


class _LazyVotes(Sequence[Vote]):
    """Most candidates miss the cut, and building their votes would cost more than fusing them."""

    def __init__(self, fused: FusedRanking, candidate_id: int) -> None:
        self._fused = fused
        self._candidate_id = candidate_id

    def __iter__(self) -> Iterator[Vote]:
        return iter(self._fused.get_votes(self._candidate_id))

    def __getitem__(self, index: Any) -> Any:
        return self._fused.get_votes(self._candidate_id)[index]

    def __len__(self) -> int:
        return sum(self._candidate_id in ranked.candidates for ranked in self._fused.lists)


def select_hits(state: SearchState, lists: list[RankedList]) -> list[Hit]:
    """Return the hits for the reranker or, without one, for the result."""
    state.search_lists = tuple(lists)
    for fusion_stage in list_fusion_stages(state.settings):
        lists = _validate_output(fusion_stage, fusion_stage.adjust_lists(state, lists), RankedList)
    fused = state.fused = state.fuse(lists)
    depth, passages = get_fusion_depth(state.settings), state.passages
    if not (stages := list_ranking_stages(state)):
        top_scores = islice(fused.scores.items(), depth)
        return [
            Hit(passages[id_], score, fused.get_votes(id_), candidate_id=id_) for id_, score in top_scores
        ]
    hits = [
        Hit(passages[id_], score, _LazyVotes(fused, id_), candidate_id=id_)
        for id_, score in fused.scores.items()
    ]
    for stage in stages:
        hits = _validate_output(stage, stage.rank_hits(state, hits), Hit)
        if stage in state.settings["ranking_stages"] and not all(
            hit.candidate_id in fused.scores for hit in hits
        ):
            raise ConfigError(
                f"{type(stage).__name__} returned a hit that it was not given. Use dataclasses.replace to "
                "change a hit, and a QuerySource to add passages."
            )
    return [
        replace(hit, votes=list(iter(hit.votes))) for hit in cut_hits(hits, depth, get_protected_ids(hits))
    ]


def _validate_output[Item](stage: object, output: list[Item], item_type: type[Item]) -> list[Item]:
    if not isinstance(output, list) or (output and not isinstance(output[0], item_type)):
        raise ConfigError(
            f"{type(stage).__name__} must return a list of {item_type.__name__}, not {output!r:.80}."
        )
    return output
