"""`Fanout` as a LlamaIndex retriever."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from typing import Any, Self

from llama_index.core import Settings as LlamaSettings
from llama_index.core.base.base_retriever import BaseRetriever
from llama_index.core.callbacks import CallbackManager
from llama_index.core.memory import BaseMemory
from llama_index.core.schema import NodeWithScore, QueryBundle, QueryType

from fanfuse.adapters.arguments import resolve_aliases, split_call_arguments
from fanfuse.adapters.results import publish_retrieval
from fanfuse.errors import ConfigError
from fanfuse.llama_index.compat import can_skip_instrumentation, strip_span
from fanfuse.llama_index.convert import to_nodes, to_prompt
from fanfuse.llama_index.search import current_bundle
from fanfuse.retrieval.fanout import Fanout
from fanfuse.settings import MODES

_ALIASES = {
    "similarity_top_k": "top_k",
    "retriever_weights": "weights",
    "query_gen_prompt": "prompt",
    "chat_history": "history",
}
_UNSUPPORTED_ARGUMENTS = dict.fromkeys(
    ("objects", "object_map"), "Give it to the retriever that returns the index nodes."
)
_SCORE_MODES = ("simple", "relative_score", "dist_based_score")


class _EntryPointsMixin:
    """Skips spans and events while no handler is attached. In a subclass, each override would get a span."""

    def retrieve(self: Any, str_or_query_bundle: QueryType) -> list[NodeWithScore]:
        is_silent = can_skip_instrumentation(self)
        method = strip_span(self._retrieve) if is_silent else super().retrieve  # type: ignore[misc]
        return method(_to_bundle(str_or_query_bundle))  # type: ignore[no-any-return]

    async def aretrieve(self: Any, str_or_query_bundle: QueryType) -> list[NodeWithScore]:
        is_silent = can_skip_instrumentation(self)
        method = strip_span(self._aretrieve) if is_silent else super().aretrieve  # type: ignore[misc]
        return await method(_to_bundle(str_or_query_bundle))  # type: ignore[no-any-return]


class FanoutRetriever(_EntryPointsMixin, BaseRetriever):
    """Rewrites the question, searches every query in every retriever, and fuses the lists.

    It takes the arguments of `Fanout`, and `llm` defaults to `Settings.llm`. Filters and history go
    through `for_request`. With `verbose`, each question's queries are logged at INFO level.
    """

    def __init__(
        self,
        retrievers: Any,
        llm: Any = None,
        *,
        callback_manager: CallbackManager | None = None,
        verbose: bool = False,
        **settings: Any,
    ) -> None:
        if settings.get("num_queries") == 1 and _may_be_query_fusion_call(llm, settings):
            raise ConfigError(
                "num_queries=1 turns the LLM off in QueryFusionRetriever, but here it asks for one rewrite. "
                'Pass num_queries=0 for none. For one, also name a mode, such as mode="auto".'
            )
        settings.pop("use_async", None)  # searches are concurrent either way
        settings = _translate_settings(settings)
        never_plans = settings.get("mode") == "fast" or settings.get("num_queries") == 0
        if llm is None and (settings.get("router") or not never_plans):
            llm = LlamaSettings.llm
        self._fanout = Fanout(retrievers, llm, **settings)
        self._history: Any = None
        self._options: dict[str, Any] = {}
        super().__init__(callback_manager=callback_manager, verbose=verbose)

    @property
    def similarity_top_k(self) -> int:
        return self._fanout.settings["top_k"]

    @similarity_top_k.setter
    def similarity_top_k(self, value: int) -> None:
        self._fanout = self._fanout.with_settings(top_k=value)

    def for_request(self, **arguments: Any) -> Self:
        """A cheap copy for one request or conversation, to build its engine on. It shares the plan cache.

        It takes `where`, which is intersected with any other filter, `history` (messages, or a memory that
        is read at each retrieval), any setting, and native options such as `filters`.
        """
        arguments = _translate_settings(arguments)
        bound = copy(self)
        bound._history = arguments.pop("history", self._history)
        changes, options = split_call_arguments(arguments)
        for name in options.keys() & self._options.keys():
            raise ConfigError(
                f"This retriever already has {name!r}, and replacing it could widen the search."
            )
        bound._options = self._options | options
        if changes:
            bound._fanout = self._fanout.with_settings(**changes)
        return bound

    def get_fanout_request(self) -> tuple[Fanout, dict[str, Any]]:
        """The `Fanout`, whose settings hold `where`, and the search options. `Answerer` calls this."""
        return self._fanout, dict(self._options)

    def _update_prompts(self, prompts: dict[str, Any]) -> None:
        self._fanout = self._fanout.with_settings(**_translate_settings(prompts))

    def _retrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        history = self._history.get() if isinstance(self._history, BaseMemory) else self._history
        with _bind_bundle(query_bundle) as question:
            retrieval = self._fanout.retrieve(question, history=history, options=self._options)
        return to_nodes(publish_retrieval(retrieval, verbose=self._verbose))

    async def _aretrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        history = await self._history.aget() if isinstance(self._history, BaseMemory) else self._history
        with _bind_bundle(query_bundle) as question:
            retrieval = await self._fanout.aretrieve(question, history=history, options=self._options)
        return to_nodes(publish_retrieval(retrieval, verbose=self._verbose))

    # The inner retrievers have expanded their index nodes. Doing it again would run past top_k, and would
    # drop one of two passages to which different stores gave the same id.
    def _handle_recursive_retrieval(
        self, query_bundle: QueryBundle, nodes: list[NodeWithScore]
    ) -> list[NodeWithScore]:
        return nodes

    async def _ahandle_recursive_retrieval(
        self, query_bundle: QueryBundle, nodes: list[NodeWithScore]
    ) -> list[NodeWithScore]:
        return nodes


def _to_bundle(query: QueryType) -> QueryBundle:
    return QueryBundle(query) if isinstance(query, str) else query


@contextmanager
def _bind_bundle(bundle: QueryBundle) -> Iterator[str]:
    token = current_bundle.set(bundle)
    try:
        yield bundle.query_str
    finally:
        current_bundle.reset(token)


def _may_be_query_fusion_call(llm: Any, given: dict[str, Any]) -> bool:
    if "mode" in given:
        return given["mode"] not in tuple(MODES)
    return llm is None or not given.keys().isdisjoint([*_ALIASES, "use_async"])


def _translate_settings(given: dict[str, Any]) -> dict[str, Any]:
    settings = resolve_aliases(given, _ALIASES, _UNSUPPORTED_ARGUMENTS)
    if settings.get("mode") == "reciprocal_rerank":
        settings["mode"] = "classic"
    elif settings.get("mode") in _SCORE_MODES:
        raise ConfigError(
            'Fusion is always by rank. Leave mode out, or use "full", "fast" or "classic"; '
            "score_weight blends in the retrievers' scores."
        )
    if "prompt" in settings:
        settings["prompt"] = to_prompt(settings["prompt"])
    return settings
