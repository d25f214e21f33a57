"""`Fanout` as a LangChain retriever."""

import asyncio
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum
from operator import is_
from typing import TYPE_CHECKING, Any, Self

from langchain_core.callbacks import AsyncCallbackManagerForRetrieverRun, CallbackManagerForRetrieverRun
from langchain_core.documents import Document
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import Runnable, RunnableConfig, RunnableSerializable
from langchain_core.runnables.config import patch_config, var_child_runnable_config
from langchain_core.runnables.utils import (
    AnyConfigurableField,
    ConfigurableFieldSpec,
    get_unique_config_specs,
)
from pydantic import ConfigDict, Field, create_model

from fanfuse.adapters.arguments import HISTORY_NAMES, QUESTION_NAMES, resolve_aliases
from fanfuse.adapters.results import publish_retrieval
from fanfuse.errors import ConfigError, InputError
from fanfuse.filters import intersect_filters
from fanfuse.langchain.binding import BindingMixin, FanoutBinding, merge_bound_arguments
from fanfuse.langchain.convert import to_document, to_prompt
from fanfuse.retrieval.fanout import Fanout
from fanfuse.retrieval.result import Retrieval
from fanfuse.settings import Settings

_ALIASES = {"retriever": "retrievers", "k": "top_k", "c": "rrf_k", "chat_history": "history"}
_SETTING_FIELDS = (*Settings.__annotations__, "fixed_where")
_UNSUPPORTED_ARGUMENTS = {
    "llm_chain": "Pass the model as llm, and its template as prompt.",
    "parser_key": "The reply is read without an output parser.",
    "id_key": "Passages are matched by text, id and source, and by the metadata named in id_fields.",
    "search_kwargs": "Set top_k and window, and pass a filter as where.",
}


class _Unset(Enum):
    MODE_DEFAULT = "the mode's default"


if TYPE_CHECKING:
    _WithSettings = BaseRetriever
else:
    # A field for each setting, which is what `configurable_fields` needs.
    _WithSettings = create_model(
        "_WithSettings",
        __base__=BaseRetriever,
        **{name: (Any, Field(_Unset.MODE_DEFAULT, repr=False)) for name in Settings.__annotations__},
    )


@dataclass(frozen=True, slots=True)
class _CachedFanout:
    """A Fanout, and the field values that it was built from."""

    components: tuple[Any, ...]
    settings: tuple[Any, ...]
    base: Fanout
    fanout: Fanout
    config_specs: list[ConfigurableFieldSpec]


class FanoutRetriever(BindingMixin, _WithSettings):
    """Rewrites the question, searches every query in every retriever, and fuses the lists.

    It takes the arguments of `Fanout`. A call takes `history`, `k` or any other setting for that call alone,
    and options such as `filter`, which reach every search or raise `ConfigError`. A `where` from the
    constructor, a binding, the config and the call are intersected.
    """

    model_config = ConfigDict(extra="forbid")

    retrievers: Any
    llm: Any = None
    verbose: bool = False
    """Log each question's queries at INFO level."""
    cached: Any = Field(None, exclude=True, repr=False)
    """Not public. It is a field so that the copies made by `configurable_fields` share the plan cache."""
    fixed_where: Any = Field(None, exclude=True, repr=False)
    """Not public. It keeps the constructor's `where` in the copies whose `where` is configured."""

    def __init__(self, **arguments: Any) -> None:
        fields = resolve_aliases(arguments, _ALIASES, _UNSUPPORTED_ARGUMENTS)
        if not fields.pop("include_original", True):
            raise ConfigError("The question itself is always searched; remove include_original=False.")
        if "retrievers" not in fields:
            raise ConfigError("FanoutRetriever needs retrievers: one, a list, or a mapping from names.")
        if isinstance(fields.get("where"), Mapping):  # parsed now, as the caller may reuse its dict
            fields["where"] = intersect_filters(fields["where"])
        unknown = {name: fields.pop(name) for name in fields.keys() - type(self).model_fields.keys()}
        super().__init__(**fields)
        self._fanout.with_settings(**unknown)  # fails now, and names the setting that was meant

    @classmethod
    def from_llm(cls, retriever: Any, llm: Any, prompt: Any = None, **settings: Any) -> Self:
        """The constructor, with the signature of `MultiQueryRetriever.from_llm`."""
        return cls(retrievers=retriever, llm=llm, prompt=prompt, **settings)

    @property
    def _fanout(self) -> Fanout:
        """Not public: a binding forwards attributes, and would expose it without the bound filter."""
        return self._get_cached_fanout().fanout

    @property
    def k(self) -> int:
        return self._fanout.settings["top_k"]

    @k.setter
    def k(self, value: int) -> None:
        self.top_k = value

    @property
    def config_specs(self) -> list[ConfigurableFieldSpec]:
        return self._get_cached_fanout().config_specs

    def configurable_fields(
        self, **kwargs: AnyConfigurableField
    ) -> RunnableSerializable[str, list[Document]]:
        retriever = self
        if "where" in kwargs:
            retriever = self.model_copy(update={"fixed_where": self._fanout.settings["where"]})
        fields = resolve_aliases(kwargs, _ALIASES, _UNSUPPORTED_ARGUMENTS)
        return FanoutBinding(bound=BaseRetriever.configurable_fields(retriever, **fields))

    def get_fanout_request(self, **kwargs: Any) -> tuple[Fanout, dict[str, Any]]:
        """Return the `Fanout` and the search options of a call with `kwargs`. `Answerer` calls this."""
        if not kwargs.keys().isdisjoint(HISTORY_NAMES):
            raise ConfigError("An Answerer ignores a bound history. Pass history= to its call.")
        return self._resolve_call(kwargs, can_cache_plans=not self.config_specs)

    # The base class does not pass the config on, but a configurable retriever may get its filter from it.
    def invoke(
        self, input: str | Mapping[str, Any], config: RunnableConfig | None = None, **kwargs: Any
    ) -> list[Document]:
        question, history = _read_input(input)
        return super().invoke(question, config, caller_config=config, **history, **kwargs)

    async def ainvoke(
        self, input: str | Mapping[str, Any], config: RunnableConfig | None = None, **kwargs: Any
    ) -> list[Document]:
        question, history = _read_input(input)
        return await super().ainvoke(question, config, caller_config=config, **history, **kwargs)

    def _get_relevant_documents(
        self, query: str, *, run_manager: CallbackManagerForRetrieverRun, **kwargs: Any
    ) -> list[Document]:
        with self._open_request(run_manager, **kwargs) as (fanout, arguments):
            return self._to_documents(fanout.retrieve(query, **arguments))

    async def _aget_relevant_documents(
        self, query: str, *, run_manager: AsyncCallbackManagerForRetrieverRun, **kwargs: Any
    ) -> list[Document]:
        try:
            with self._open_request(run_manager, **kwargs) as (fanout, arguments):
                return self._to_documents(await fanout.aretrieve(query, **arguments))
        except asyncio.CancelledError as error:
            await run_manager.on_retriever_error(error)  # the base class would leave the run open
            raise

    @contextmanager
    def _open_request(
        self,
        run_manager: CallbackManagerForRetrieverRun | AsyncCallbackManagerForRetrieverRun,
        caller_config: RunnableConfig | None = None,
        **kwargs: Any,
    ) -> Iterator[tuple[Fanout, dict[str, Any]]]:
        """Yield the Fanout and arguments of one call. Runnables called in the block nest in its run."""
        kwargs = resolve_aliases(kwargs, _ALIASES, {})
        history = kwargs.pop("history", None)
        config = patch_config(caller_config, callbacks=run_manager.get_child())
        # The cache's key cannot see a model or tenant that the config chooses. "model" is init_chat_model's.
        is_configured = config["configurable"].keys() & {"model", *(spec.id for spec in self.config_specs)}
        fanout, options = self._resolve_call(kwargs, can_cache_plans=not is_configured)
        token = var_child_runnable_config.set(config)
        try:
            yield fanout, {"history": history, "options": options}
        finally:
            var_child_runnable_config.reset(token)

    def _resolve_call(
        self, kwargs: Mapping[str, Any], *, can_cache_plans: bool
    ) -> tuple[Fanout, dict[str, Any]]:
        changes, options = merge_bound_arguments(resolve_aliases(kwargs, _ALIASES, {}))
        options.pop("verbose", None)  # LangChain's own argument
        if not can_cache_plans:
            changes["plan_cache_size"] = 0
        fanout = self._fanout
        return _apply_settings(fanout, changes) if changes else fanout, options

    def _to_documents(self, retrieval: Retrieval) -> list[Document]:
        return [to_document(*result) for result in publish_retrieval(retrieval, verbose=self.verbose)]

    def _get_cached_fanout(self) -> _CachedFanout:
        """Checked on each use, because assignment and `model_copy` change fields without a constructor."""
        settings = tuple(map(vars(self).get, _SETTING_FIELDS))
        components = (self.llm, self.retrievers, *_list_retrievers(self.retrievers))
        cached: _CachedFanout | None = self.cached
        if cached and _are_identical(components, cached.components):
            if _are_identical(settings, cached.settings):
                return cached
            base, specs = cached.base, cached.config_specs
        else:
            base = Fanout(self.retrievers, self.llm, mode="fast")
            wrapped = (
                getattr(component, "wrapped", None) for component in (*base.retrievers.values(), base.llm)
            )
            specs = get_unique_config_specs(
                spec
                for component in wrapped
                if isinstance(component, Runnable)
                for spec in component.config_specs
            )
        values = {
            name: value
            for name, value in zip(_SETTING_FIELDS, settings, strict=True)
            if value is not _Unset.MODE_DEFAULT
        }
        values["where"] = intersect_filters(values.pop("fixed_where"), values.get("where"))
        fanout = _apply_settings(base, {"mode": "auto", **values})
        self.cached = cached = _CachedFanout(components, settings, base, fanout, specs)
        return cached


def _list_retrievers(retrievers: Any) -> Iterable[Any]:
    """A list or dict can change in place, as when a keyword index is rebuilt."""
    if isinstance(retrievers, Mapping):
        return retrievers.values()
    return retrievers if isinstance(retrievers, list) else ()


def _are_identical(first: tuple[Any, ...], second: tuple[Any, ...]) -> bool:
    return len(first) == len(second) and all(map(is_, first, second, strict=False))


def _apply_settings(fanout: Fanout, changes: dict[str, Any]) -> Fanout:
    if "prompt" in changes:
        changes["prompt"] = to_prompt(changes["prompt"])
    return fanout.with_settings(**changes)


def _read_input(values: Any) -> tuple[Any, dict[str, Any]]:
    """Read the question and history from a chain's dict. Any other key is refused: it may be a filter."""
    if not isinstance(values, Mapping):
        return values, {}
    history = {name: values[name] for name in HISTORY_NAMES if name in values}
    others = [name for name in values if name not in history]
    if len(others) != 1 or others[0] not in QUESTION_NAMES:
        raise InputError(
            f'A dict input holds "question" and may hold "history", but this one has {list(values)}. '
            "Pass anything else as keyword arguments."
        )
    return values[others[0]], history
