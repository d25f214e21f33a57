"""The three extension points of the pipeline."""

from collections.abc import Iterable
from typing import Protocol

from fanfuse.search.state import SearchState
from fanfuse.types import Hit, Query, RankedList


class QuerySource(Protocol):
    def propose_queries(self, state: SearchState) -> Iterable[Query]:
        """Yield queries to search. It is called again from the start if it reads an unfinished value."""


class FusionStage(Protocol):
    def adjust_lists(self, state: SearchState, lists: list[RankedList]) -> list[RankedList]:
        """Reweight, add or remove lists before RRF."""


class RankingStage(Protocol):
    def rank_hits(self, state: SearchState, hits: list[Hit]) -> list[Hit]:
        """Reorder, annotate or remove hits after RRF and before the top-k cut."""
