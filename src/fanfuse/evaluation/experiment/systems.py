"""The configurations that an evaluation compares. Each is a `Fanout` with certain settings."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self, cast

from fanfuse.errors import ConfigError
from fanfuse.evaluation.datasets.dataset import Question
from fanfuse.planning.plan import Plan
from fanfuse.retrieval.fanout import Fanout
from fanfuse.retrieval.result import Retrieval
from fanfuse.runtime.frameworks import as_callable
from fanfuse.settings import Settings, resolve_settings
from fanfuse.types import LLM, Mode

BLEND = "blend"
ROUTED = "routed"
MODES_BY_COST: Sequence[Mode] = ("fast", "auto", "full", "classic")

_DEFAULT_CUTOFF = 10
# What a single-query system shares with the modes, so that only the fan-out differs.
_SHARED_SETTINGS = (
    "where", "top_k", "window", "timeout", "max_concurrency", "id_fields", "reranker", "rerank_depth"
)  # fmt: skip


@dataclass(frozen=True)
class System:
    name: str
    retrievers: Sequence[str]
    settings: Settings
    is_single_query: bool = False
    _routed_modes: dict[str, Mode] = field(default_factory=dict, repr=False, compare=False)

    @cached_property
    def resolved(self) -> Settings:
        return resolve_settings(self.settings, self.retrievers)

    @property
    def uses_llm(self) -> bool:
        return self.resolved["num_queries"] > 0

    def with_settings(self, changes: Settings) -> Self:
        return replace(self, settings=self.settings | changes)

    def route(self, question: Question) -> Self:
        """Return this system in the mode that its router, if any, selects for `question`."""
        if self.resolved["router"] is None:
            return self
        if question.text not in self._routed_modes:
            self._routed_modes[question.text] = self.dry_run(question).mode
        return self.with_settings({"mode": self._routed_modes[question.text]})

    def dry_run(self, question: Question, llm: LLM | None = None) -> Retrieval:
        """Route `question` and, given an `llm`, plan it, with retrievers that return nothing."""
        changes = Settings(skip_llm=False, plan=None if llm else Plan())
        fanout = Fanout(dict.fromkeys(self.retrievers, lambda query, k: []), llm, **self.settings | changes)
        return fanout.retrieve(question.text, history=question.history)


def select_systems(
    retrievers: Sequence[str], modes: Sequence[Mode] | None, settings: Settings, has_rewrites: bool
) -> tuple[list[System], System]:
    """Return all systems, and the one to diagnose and tune."""
    if isinstance(modes, str):
        raise ConfigError(f'modes must be a list, such as ["{modes}"].')
    if settings.get("plan") is not None:
        raise ConfigError("One plan cannot serve every question. Pass rewrites={question id: plan}.")
    modes = list(modes or (MODES_BY_COST if has_rewrites else ["fast"]))
    diagnosed_mode = settings.get("mode") or ("auto" if "auto" in modes else modes[0])
    modes.append(diagnosed_mode)
    settings = Settings(top_k=_DEFAULT_CUTOFF) | settings | {"mode": diagnosed_mode}
    if settings.get("reranker") is not None:
        settings["reranker"] = as_callable(settings["reranker"], "reranker")
    for mode in modes:
        if resolve_settings(settings | {"mode": mode}, retrievers)["num_queries"] and not has_rewrites:
            raise ConfigError(f"Mode {mode!r} needs an llm or rewrites.")
    if settings.get("router") and not has_rewrites:
        raise ConfigError("A router may choose any mode, so it needs an llm or rewrites.")
    systems = build_systems(retrievers, modes, settings)
    diagnosed_name = ROUTED if settings.get("router") else diagnosed_mode
    return systems, next(system for system in systems if system.name == diagnosed_name)


def build_systems(retrievers: Sequence[str], modes: Sequence[Mode], settings: Settings) -> list[System]:
    """Return each retriever alone, their blend, each mode and the user's router, cheapest first."""

    def build_single_query(name: str, names: Sequence[str], keys: Sequence[str]) -> System:
        shared = cast(Settings, {key: value for key, value in settings.items() if key in keys})
        return System(name, names, shared | {"mode": "classic", "num_queries": 0}, is_single_query=True)

    systems = [build_single_query(f"{name} alone", [name], _SHARED_SETTINGS) for name in retrievers]
    if len(retrievers) > 1:
        systems.append(
            build_single_query(BLEND, retrievers, (*_SHARED_SETTINGS, "weights", "rrf_k", "score_weight"))
        )
    unrouted = settings | {"router": None}
    systems += (
        System(mode, retrievers, unrouted | {"mode": mode}) for mode in MODES_BY_COST if mode in modes
    )
    if settings.get("router"):
        systems.append(System(ROUTED, retrievers, settings))
    return systems
