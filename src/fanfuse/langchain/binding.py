"""Bindings and compositions of a `FanoutRetriever` whose filters a call cannot replace.

LangChain lets a call's keyword argument override a bound one. So the bound filters travel under a unique key,
and each method that wraps the retriever returns a class of this module, which binds in that way too.
"""

from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, cast
from uuid import uuid4

from langchain_core.runnables import (
    Runnable,
    RunnableBinding,
    RunnableConfig,
    RunnableSequence,
    RunnableSerializable,
)
from langchain_core.runnables.base import RunnableBindingBase
from langchain_core.runnables.config import merge_configs
from langchain_core.runnables.configurable import DynamicRunnable, RunnableConfigurableFields
from langchain_core.runnables.utils import ConfigurableFieldSpec

from fanfuse.adapters.arguments import HISTORY_NAMES, split_call_arguments
from fanfuse.errors import ConfigError
from fanfuse.filters import intersect_filters
from fanfuse.langchain.composition import AnyRunnable, get_configured_filters, restore_configured_filters
from fanfuse.langchain.targets import TUNING_OPTIONS
from fanfuse.retrieval.fanout import Fanout
from fanfuse.settings import Settings

_BOUND_KEY_PREFIX = "fanfuse_bound_"
_REPLACEABLE_ARGUMENTS = {*Settings.__annotations__, *TUNING_OPTIONS, *HISTORY_NAMES, "k", "c", "verbose"} - {
    "where"
}


class _CompositionMixin:
    def __or__(self, other: Any) -> Any:
        return self.pipe(other)

    def pipe(self: Any, *others: Any, name: str | None = None) -> Any:
        names = (step.name for step in (self, *others) if isinstance(step, RunnableSequence) and step.name)
        return FanoutSequence(self, *others, name=name or next(names, None))  # type: ignore[call-arg, misc]

    def with_alisteners(self: Any, **kwargs: Any) -> AnyRunnable:
        return FanoutBinding(bound=Runnable.with_alisteners(self, **kwargs))

    def map(self: Any) -> AnyRunnable:
        return FanoutBinding(bound=Runnable.map(self))

    def with_fallbacks(self: Any, fallbacks: Sequence[AnyRunnable], **kwargs: Any) -> Any:
        return FanoutBinding(
            bound=Runnable.with_fallbacks(self, [_to_branch(f) for f in fallbacks], **kwargs)
        )

    def configurable_alternatives(self: Any, which: Any, **kwargs: Any) -> Any:
        branches: dict[str, Any] = {
            name: _to_branch(value) if isinstance(value, Runnable) else partial(_build_branch, value)
            for name, value in kwargs.items()
            if name not in ("default_key", "prefix_keys")
        }
        return FanoutBinding(
            bound=RunnableSerializable.configurable_alternatives(self, which, **kwargs | branches)
        )


class BindingMixin(_CompositionMixin):
    """For a Runnable that passes its keyword arguments to a `FanoutRetriever`, and is no binding itself."""

    def bind(self: Any, **kwargs: Any) -> AnyRunnable:
        return FanoutBinding(bound=self).bind(**kwargs)

    def with_config(self: Any, config: RunnableConfig | None = None, **kwargs: Any) -> AnyRunnable:
        return FanoutBinding(bound=self).with_config(config, **kwargs)

    def with_listeners(self: Any, **kwargs: Any) -> AnyRunnable:
        return FanoutBinding(bound=self).with_listeners(**kwargs)

    def with_types(self: Any, **kwargs: Any) -> AnyRunnable:
        return FanoutBinding(bound=self).with_types(**kwargs)

    def with_retry(self: Any, **kwargs: Any) -> AnyRunnable:
        return FanoutBinding(bound=Runnable.with_retry(self, **kwargs))


class FanoutSequence(BindingMixin, RunnableSequence[Any, Any]):
    """A sequence whose first step is a `FanoutRetriever`."""

    def get_name(self, suffix: str | None = None, *, name: str | None = None) -> str:
        return super().get_name(suffix, name=name or self.name or RunnableSequence.__name__)


class FanoutBinding(_CompositionMixin, RunnableBinding[Any, Any]):
    """A binding of a `FanoutRetriever`, or of a composition that passes its keyword arguments to one."""

    def bind(self, **kwargs: Any) -> AnyRunnable:
        kept = {
            name: kwargs.pop(name)
            for name in list(kwargs)
            if name in _REPLACEABLE_ARGUMENTS or _is_bound_key(name)
        }
        if "where" in kwargs:
            kwargs["where"] = intersect_filters(kwargs["where"])
        return super().bind(**kept, **({f"{_BOUND_KEY_PREFIX}{uuid4().hex}": kwargs} if kwargs else {}))

    def with_config(self, config: RunnableConfig | None = None, **kwargs: Any) -> AnyRunnable:
        changes: Any = {**(config or {}), **kwargs}
        if kept := get_configured_filters(self.bound, self.config):
            restored = restore_configured_filters(kept, changes)["configurable"]
            changes["configurable"] = changes.get("configurable", self.config["configurable"]) | restored
        binding = cast(FanoutBinding, super().with_config(changes))
        if filters := get_configured_filters(self.bound, changes):
            binding.config_factories = [partial(restore_configured_filters, filters), *self.config_factories]
        return binding

    def configurable_fields(self, **kwargs: Any) -> Any:
        return self.model_copy(update={"bound": cast(Any, self.bound).configurable_fields(**kwargs)})

    def get_fanout_request(self) -> tuple[Fanout, dict[str, Any]]:
        """Return the `Fanout` and options that a call would use, with every bound and configured filter."""
        runnable: Any = self
        config: RunnableConfig = {}
        arguments: dict[str, Any] = {}
        while isinstance(runnable, RunnableBindingBase | DynamicRunnable):
            config = merge_configs(runnable.config, config)
            if isinstance(runnable, DynamicRunnable):
                is_fields = isinstance(runnable, RunnableConfigurableFields)
                fields = runnable.fields.values() if is_fields else [runnable.which]
                if unset := [field.id for field in fields if field.id not in config.get("configurable", {})]:
                    raise ConfigError(
                        f"An Answerer takes no config, so it would ignore a later value of {unset}. "
                        "Set them with with_config(configurable=...), or pass where= to the Answerer's call."
                    )
                runnable, config = runnable.prepare(config)
            else:
                runnable, arguments = runnable.bound, {**runnable.kwargs, **arguments}
        if not hasattr(type(runnable), "get_fanout_request"):
            raise ConfigError(
                f"An Answerer takes a FanoutRetriever, and would skip this {type(runnable).__name__}."
            )
        if inner := [spec.id for spec in runnable.config_specs if spec.id in config.get("configurable", {})]:
            raise ConfigError(
                f"An Answerer does not pass the configured {inner} to inner retrievers and models. "
                "Call with_config on those objects instead."
            )
        request: tuple[Fanout, dict[str, Any]] = runnable.get_fanout_request(**arguments)
        return request


class _ForeignBranch(Runnable[Any, Any]):
    """A fallback or alternative that may ignore a filter, so a filtered call searches it through fanfuse."""

    def __init__(self, runnable: AnyRunnable) -> None:
        self._runnable = runnable

    @property
    def config_specs(self) -> list[ConfigurableFieldSpec]:
        return self._runnable.config_specs

    @cached_property
    def _filtering_retriever(self) -> AnyRunnable:
        from fanfuse.langchain.retriever import FanoutRetriever  # which imports this module

        return FanoutRetriever(retrievers=self._runnable, mode="fast", feedback=False)

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return self._select_runnable(kwargs).invoke(input, config)

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return await self._select_runnable(kwargs).ainvoke(input, config)

    def stream(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Iterator[Any]:
        return self._select_runnable(kwargs).stream(input, config)

    def astream(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> AsyncIterator[Any]:
        return self._select_runnable(kwargs).astream(input, config)

    def _select_runnable(self, arguments: Mapping[str, Any]) -> AnyRunnable:
        settings, options = merge_bound_arguments(arguments)
        merged = {name: value for name, value in (settings | options).items() if value is not None}
        if merged.keys() <= _REPLACEABLE_ARGUMENTS:
            return self._runnable.bind(**merged) if merged else self._runnable
        return self._filtering_retriever.bind(**arguments)


def _to_branch(runnable: AnyRunnable) -> AnyRunnable:
    return runnable if isinstance(runnable, _CompositionMixin) else _ForeignBranch(runnable)


def _build_branch(factory: Callable[[], AnyRunnable]) -> AnyRunnable:
    return _to_branch(factory())


def merge_bound_arguments(arguments: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return a call's setting overrides and options, with those of every binding that it came through."""
    settings, options = split_call_arguments({k: v for k, v in arguments.items() if not _is_bound_key(k)})
    for key in filter(_is_bound_key, arguments):
        bound_settings, bound_options = split_call_arguments(arguments[key])
        settings["where"] = intersect_filters(bound_settings.get("where"), settings.get("where"))
        for name, value in bound_options.items():
            if options.get(name) is None:
                options[name] = value
            elif value is not None and name not in TUNING_OPTIONS and options[name] != value:
                raise ConfigError(
                    f"The option {name!r} would replace the one that is bound to the retriever. "
                    "Pass the call's condition as where=, which is intersected with it."
                )
    return settings, options


def _is_bound_key(name: str) -> bool:
    return name.startswith(_BOUND_KEY_PREFIX)
