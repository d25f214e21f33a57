"""The ordered stages of the pipeline. Each is listed with the settings that enable it."""

from collections.abc import Mapping, Sequence
from typing import Any

from fanfuse.queries.feedback import FeedbackQueries
from fanfuse.queries.merged import MergedQuery
from fanfuse.queries.rewrites import Rewrites
from fanfuse.queries.scoped import ScopedQueries, list_scoped_searches
from fanfuse.ranking.centroid_similarity import CentroidSimilarity
from fanfuse.ranking.coverage import Coverage
from fanfuse.ranking.document_prior import DocumentPrior
from fanfuse.ranking.feedback_weights import FeedbackWeights
from fanfuse.ranking.identifier_pins import IdentifierPins
from fanfuse.ranking.near_duplicates import NearDuplicates
from fanfuse.ranking.query_drift import QueryDrift
from fanfuse.ranking.question_weight import QuestionWeight
from fanfuse.ranking.scope_weights import ScopePriority, ScopeWeights, UnscopedResult
from fanfuse.ranking.title_links import TitleLinks
from fanfuse.search.protocols import FusionStage, QuerySource, RankingStage
from fanfuse.search.state import SearchState
from fanfuse.settings import Settings

type _StageList[Stage] = Sequence[tuple[Stage, Sequence[str]]]

_QUERY_SOURCES: _StageList[QuerySource] = (
    (MergedQuery(), ["merged_query"]),
    (ScopedQueries(), ["scopes"]),
    (FeedbackQueries(), ["feedback"]),
)
_FUSION_STAGES: _StageList[FusionStage] = (
    (QuestionWeight(), ["adaptive_weights"]),
    (QueryDrift(), ["adaptive_weights"]),
    (FeedbackWeights(), ["feedback"]),
    (TitleLinks(), ["follow_names"]),
    (CentroidSimilarity(), ["feedback"]),
    (ScopeWeights(), ["scopes"]),
    (DocumentPrior(), ["document_prior"]),
    (ScopePriority(), ["scopes"]),
)
_RANKING_STAGES: _StageList[RankingStage] = (
    (IdentifierPins(), ["pin_identifiers"]),
    (Coverage(), ["cover_parts"]),
    (NearDuplicates(), ["demote_near_copies"]),
)


def list_query_sources(settings: Settings) -> list[QuerySource]:
    return [
        Rewrites(),
        *_select_enabled(_QUERY_SOURCES, settings),
        *settings["query_sources"],
    ]


def list_fusion_stages(settings: Settings) -> list[FusionStage]:
    return [*_select_enabled(_FUSION_STAGES, settings), *settings["fusion_stages"]]


def list_ranking_stages(state: SearchState) -> list[RankingStage]:
    """The user's stages run first, so that pins and near-duplicates are placed in the order they produce."""
    settings = state.settings
    scope_stages = [UnscopedResult()] if list_scoped_searches(state) else []
    return [*scope_stages, *settings["ranking_stages"], *_select_enabled(_RANKING_STAGES, settings)]


def _select_enabled[Stage](stages: _StageList[Stage], settings: Mapping[str, Any]) -> list[Stage]:
    return [stage for stage, switches in stages if any(map(settings.__getitem__, switches))]
