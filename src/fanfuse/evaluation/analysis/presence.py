"""How much of a topic each source covers: its share of the sub-queries that find it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import median

from fanfuse.errors import ConfigError
from fanfuse.evaluation.analysis.candidates import get_display_name, rank_candidates
from fanfuse.evaluation.experiment.runner import require_complete
from fanfuse.fusion.fused_ranking import FusedRanking
from fanfuse.retrieval.fanout import Fanout, Options
from fanfuse.retrieval.result import Retrieval
from fanfuse.settings import Settings
from fanfuse.types import Hit

PRESENCE_DEPTH = 10
PRESENCE_SETTINGS: Settings = {"skip_llm": False, "reranker": None}
"""Presence needs the sub-queries even where the skip rule matches."""


@dataclass(frozen=True, slots=True)
class Presence:
    """One source over the sub-queries of one or more questions."""

    source: str
    share: float
    """Of the sub-queries, in whose top 10 it appears."""
    fused_rank: float
    """Of its best passage: the median over the questions in which a sub-query found it."""
    missing: Sequence[str]
    """The sub-queries that do not find it."""


@dataclass(frozen=True, slots=True)
class SourceRanks:
    """The ranks of the sources in one retrieval."""

    sources: Mapping[str, Sequence[str]]
    """The sources in each sub-query's top 10."""
    fused_ranks: Mapping[str, int]


def presence(
    fanout: Fanout, questions: str | Iterable[str], *, field: str | None = None, options: Options = None
) -> list[Presence]:
    """Return each source's presence in one or more questions, by descending share. It needs no qrels.

    `field` names the metadata to group by, such as "domain", where a passage has it.
    """
    if not isinstance(fanout, Fanout):
        raise ConfigError(f"fanout must be a Fanout, not {type(fanout).__name__}.")
    fanout = fanout.with_settings(**PRESENCE_SETTINGS)
    fields = [field] if field else fanout.settings["id_fields"]
    source_ranks = []
    for question in [questions] if isinstance(questions, str) else questions:
        retrieval = require_complete(fanout.retrieve(question, options=options))
        source_ranks.append(rank_sources(retrieval, rank_candidates(retrieval, fanout.settings), fields))
    return compute_presence(source_ranks)


def rank_sources(retrieval: Retrieval, fused: Sequence[Hit], fields: Sequence[str]) -> SourceRanks:
    sources: dict[str, list[str]] = {}
    for query in retrieval.queries:
        is_raw_follow_up = query.kind == "original" and retrieval.standalone not in (None, query.text)
        lists = [ranked for ranked in retrieval.lists if ranked.query == query]
        if lists and query.kind in ("original", "rewrite") and not is_raw_follow_up:
            scores = FusedRanking(lists, retrieval.rrf_k).scores
            top = (retrieval.candidates[id_] for id_ in list(scores)[:PRESENCE_DEPTH])
            names = (get_display_name(passage, fields) for passage in top)
            sources[query.text] = list(dict.fromkeys([*sources.get(query.text, ()), *names]))
    found = {source for names in sources.values() for source in names}
    ranks: dict[str, int] = {}
    for rank, hit in enumerate(fused, 1):
        if (source := get_display_name(hit.passage, fields)) in found:
            ranks.setdefault(source, rank)
    return SourceRanks(sources, ranks)


def compute_presence(source_ranks: Sequence[SourceRanks], limit: int | None = None) -> list[Presence]:
    queries = [(query, sources) for item in source_ranks for query, sources in item.sources.items()]
    ranks: dict[str, list[int]] = {}
    counts: dict[str, int] = {}
    for item in source_ranks:
        for source, rank in item.fused_ranks.items():
            ranks.setdefault(source, []).append(rank)
            counts[source] = counts.get(source, 0) + sum(source in found for found in item.sources.values())
    ordered = sorted(ranks, key=lambda source: (-counts[source], median(ranks[source]), source))[:limit]
    return [
        Presence(
            source,
            counts[source] / len(queries),
            median(ranks[source]),
            [query for query, sources in queries if source not in sources],
        )
        for source in ordered
    ]
