"""Finds the stage at which a relevant passage was lost."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from heapq import nlargest
from itertools import product
from typing import Literal, cast

from fanfuse.evaluation.analysis.candidates import get_display_name
from fanfuse.evaluation.datasets.dataset import Question
from fanfuse.evaluation.datasets.qrels import QrelsMatcher
from fanfuse.evaluation.experiment.search_cache import CachedRetriever
from fanfuse.retrieval.result import Retrieval
from fanfuse.settings import Settings, get_fusion_depth
from fanfuse.text.sanitization import make_excerpt
from fanfuse.types import Hit, Passage, Provenance, Vote

type Cause = Literal[
    "token_budget", "reranker", "displaced", "outvoted", "zero_weight", "beyond_window", "no_list"
]

CAUSE_DESCRIPTIONS: Mapping[Cause, tuple[str, str]] = {
    "token_budget": ("dropped by the token budget", "raise max_context_tokens or use shorter passages"),
    "reranker": ("dropped by the reranker", "try another reranker, or none"),
    "displaced": ("displaced after fusion", "check pin_identifiers, cover_parts and demote_near_copies"),
    "outvoted": ("outvoted in fusion", "tune rrf_k and weights, raise top_k or rerank that deep"),
    "zero_weight": ("found by a retriever of weight 0", "give that retriever a weight"),
    "beyond_window": ("beyond the window", "raise window, with a reranker to bring it up"),
    "no_list": ("in no list", "fusion cannot help: change the retrievers, the rewrites or the text"),
}
"""The description and remedy of each cause. The nearest miss comes first."""

_MAX_COMPETITORS = 3


@dataclass(frozen=True, slots=True)
class RetrievedRank:
    """Where one search ranked a passage."""

    query: str
    retriever: str
    rank: int

    def __str__(self) -> str:
        return f"{self.retriever} ranks it {self.rank} for “{make_excerpt(self.query, 80)}”"


@dataclass(frozen=True, slots=True)
class Miss:
    document: str
    cause: Cause
    explanation: str
    found_by: RetrievedRank | None = None
    """The search that ranked it best."""
    fused_rank: int | None = None
    outvoted_by: Sequence[str] = ()
    """The best hits that are not judged relevant."""


@dataclass(frozen=True, slots=True)
class Diagnosis:
    """Traces one question's relevant documents through the stages of its retrieval."""

    question: Question
    retrieval: Retrieval
    fused: Sequence[Hit]
    """All candidates before reranking, beginning with those that a reranker received."""
    packed: Sequence[Hit]
    """The hits that fit the token budget."""
    settings: Settings
    matcher: QrelsMatcher
    caches: Mapping[str, CachedRetriever]

    def list_misses(self) -> list[Miss]:
        """Return the nearest misses first, and no more than `top_k` has positions for."""
        packed = self.find_best_hits(self.packed)
        nearest: dict[str, Miss] = {}
        miss_count = min(self.settings["top_k"], len(self.question.relevant)) - len(packed)
        for miss in self._iterate_misses() if miss_count > 0 else ():
            if miss.document not in packed:
                nearest.setdefault(miss.document, miss)
            if len(nearest) == miss_count:
                break
        return list(nearest.values())

    def _iterate_misses(self) -> Iterator[Miss]:
        hits, fusion_depth = self.retrieval.hits, get_fusion_depth(self.settings)
        for document, (rank, hit) in self.find_best_hits(hits).items():
            yield self._explain_candidate(
                document, "token_budget", f"It is hit {rank}, but does not fit.", hit, rank
            )
        irrelevant = [hit for hit in hits if self.find_qrel(hit.passage) is None]
        fields = self.settings["id_fields"]
        names = dict.fromkeys(get_display_name(hit.passage, fields) for hit in irrelevant)
        competitors = list(names)[:_MAX_COMPETITORS]
        # Not the last hit's score: that hit may be pinned, with fewer votes than any miss.
        threshold = min(nlargest(fusion_depth, (hit.score for hit in self.fused)), default=0.0)
        for document, (rank, hit) in self.find_best_hits(self.fused).items():
            if rank <= fusion_depth:
                yield self._explain_candidate(document, "reranker", f"Fusion ranks it {rank}.", hit, rank)
            elif sum(other.score >= hit.score for other in self.fused) <= fusion_depth:
                yield self._explain_candidate(
                    document, "displaced", self._explain_displacement(hit), hit, rank
                )
            else:
                reason = (
                    f"It ranks {rank} with {hit.score:.3f} from {len(hit.votes)} of "
                    f"{len(self.retrieval.lists)} lists, and the top {fusion_depth} needs {threshold:.3f}. "
                    f"Ahead of it: {', '.join(competitors) or 'other relevant passages'}."
                )
                yield self._explain_candidate(document, "outvoted", reason, hit, rank, competitors)
        for retrieved, document in sorted(self._search_past_window(), key=lambda pair: pair[0].rank):
            yield self._explain_unfused(document, retrieved)
        depth = min(cache.depth for cache in self.caches.values())
        reason = f"No search returned it when asked for {depth} results."
        if not self.retrieval.plan.needs_search:
            reason = "The plan says that this message needs no search."
        for document in sorted(self.question.relevant, key=lambda name: -self.question.relevant[name]):
            yield Miss(document, "no_list", reason)

    def _explain_unfused(self, document: str, retrieved: RetrievedRank) -> Miss:
        window = self.settings["window"]
        has_zero_weight = retrieved.retriever in self._list_zero_weight_retrievers()
        if retrieved.rank > window:
            suffix = " That retriever also has weight 0." if has_zero_weight else ""
            reason = f"{retrieved}, and the window ends at {window}.{suffix}"
            return Miss(document, "beyond_window", reason, retrieved)
        if has_zero_weight:
            return Miss(document, "zero_weight", f"{retrieved}, but has weight 0.", retrieved)
        reason = f"{retrieved}, but it was merged with another passage that has the same text."
        return Miss(document, "displaced", reason, retrieved)

    def _explain_candidate(
        self, document: str, cause: Cause, reason: str, hit: Hit, rank: int, competitors: Sequence[str] = ()
    ) -> Miss:
        ranks = (
            self._get_retrieved_rank(hit, vote) for vote in hit.votes if vote.provenance is Provenance.SEARCH
        )
        best = min(ranks, key=lambda retrieved: retrieved.rank, default=None)
        return Miss(
            document, cause, f"{reason} At best, {best}." if best else reason, best, rank, competitors
        )

    def _get_retrieved_rank(self, hit: Hit, vote: Vote) -> RetrievedRank:
        """The vote's rank may be better, because a feedback list omits the feedback documents."""
        passages = self.caches[vote.retriever].search_past_window(vote.query, vote.where)
        ranks = (rank for rank, passage in enumerate(passages, 1) if passage.text == hit.passage.text)
        return RetrievedRank(
            vote.query, vote.retriever, next((r for r in ranks if r >= vote.rank), vote.rank)
        )

    def _explain_displacement(self, displaced: Hit) -> str:
        fields = self.settings["id_fields"]
        for hit in self.fused:
            if displaced.passage in hit.near_copies:
                return (
                    f"It has the votes, but is a near-duplicate of {get_display_name(hit.passage, fields)}."
                )
        protected = (hit for hit in self.fused if hit.protected and hit.score < displaced.score)
        if not (names := ", ".join(get_display_name(hit.passage, fields) for hit in protected)):
            return "It has the votes, but a ranking stage moved it down."
        return f"It has the votes, but gave way to {names}, which is pinned or covers a part of the question."

    def _search_past_window(self) -> Iterator[tuple[RetrievedRank, str]]:
        searches = [(r.query, r.retriever) for r in self.retrieval.lists if r.provenance is Provenance.SEARCH]
        # A retriever of weight 0 has no fused list, and gets no feedback query.
        searches += (
            (query, name)
            for query, name in product(self.retrieval.queries, self._list_zero_weight_retrievers())
            if query.kind != "feedback" and (query.retrievers is None or name in query.retrievers)
        )
        for query, name in searches:
            for rank, passage in enumerate(self.caches[name].search_past_window(query.text, query.where), 1):
                if (document := self.find_qrel(passage)) is not None:
                    yield RetrievedRank(query.text, name, rank), document

    def _list_zero_weight_retrievers(self) -> list[str]:
        weights = cast(Mapping[str, float], self.settings["weights"])
        return [name for name, weight in weights.items() if weight == 0]

    def find_best_hits(self, hits: Sequence[Hit]) -> dict[str, tuple[int, Hit]]:
        """Return each relevant document's best hit, with its rank."""
        best: dict[str, tuple[int, Hit]] = {}
        for rank, hit in enumerate(hits, 1):
            if (document := self.find_qrel(hit.passage)) is not None:
                best.setdefault(document, (rank, hit))
        return best

    def find_qrel(self, passage: Passage) -> str | None:
        return self.matcher.find_qrel(passage, self.question)
