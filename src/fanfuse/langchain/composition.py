"""Finds the retrievers inside a composed Runnable, and rebuilds it around replacements for them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import (
    Runnable,
    RunnableBinding,
    RunnableConfig,
    RunnableSequence,
    RunnableWithFallbacks,
)
from langchain_core.runnables.base import RunnableBindingBase
from langchain_core.runnables.config import merge_configs
from langchain_core.runnables.configurable import DynamicRunnable, RunnableConfigurableFields

from fanfuse.errors import ConfigError
from fanfuse.langchain.runnables import get_child_field, iter_leaves, iter_nodes
from fanfuse.search.filtering import NATIVE_FILTER_OPTIONS

FILTER_OPTIONS = (*NATIVE_FILTER_OPTIONS, "expr")
_RESTRICTING_OPTIONS = (*FILTER_OPTIONS, "namespace", "tenant", "partition_names")

type AnyRunnable = Runnable[Any, Any]


@dataclass(frozen=True, slots=True)
class Enclosure:
    """What the wrappers around one retriever add to its calls."""

    bindings: tuple[Mapping[str, Any], ...] = ()
    """The keyword arguments of each binding, innermost first."""
    config: RunnableConfig | None = None
    is_post_processed: bool = False
    """Whether a later step may change the number of results."""
    is_compressed: bool = False
    """Whether a document compressor, which may prompt an LLM, reads the results before the core does."""


def replace_retrievers(
    runnable: AnyRunnable,
    replace_retriever: Callable[[AnyRunnable, Enclosure], AnyRunnable],
    outer: Enclosure,
) -> AnyRunnable:
    """Copy `runnable` with each retriever replaced. The replacement has to apply `Enclosure.bindings`."""

    def visit(child: AnyRunnable, **changes: Any) -> AnyRunnable:
        return replace_retrievers(child, replace_retriever, replace(outer, **changes))

    match runnable:
        case BaseRetriever() if field := get_child_field(runnable):
            children = getattr(runnable, field)
            if isinstance(children, list):
                children = [visit(child, is_post_processed=True) for child in children]
            else:
                children = visit(children, is_post_processed=True, is_compressed=True)
            return runnable.model_copy(update={field: children})
        case BaseRetriever():
            pass
        case DynamicRunnable():
            prepared, config = runnable.prepare(outer.config and _merge_bound_config(runnable, outer.config))
            bindings = (_get_default_filters(runnable, prepared), *outer.bindings)
            own_config: RunnableConfig = {**(runnable.config or {}), "configurable": config["configurable"]}
            return RunnableBinding(bound=visit(prepared, config=config, bindings=bindings), config=own_config)
        case RunnableBindingBase():
            bindings = (runnable.kwargs, *outer.bindings)
            bound = visit(
                runnable.bound, config=_merge_bound_config(runnable, outer.config), bindings=bindings
            )
            return runnable.model_copy(update={"bound": bound, "kwargs": {}})
        case RunnableWithFallbacks():
            first, *fallbacks = map(visit, runnable.runnables)
            return runnable.model_copy(update={"runnable": first, "fallbacks": fallbacks})
        case RunnableSequence() if not any(map(_contains_retriever, runnable.steps[1:])):
            return runnable.model_copy(update={"first": visit(runnable.first, is_post_processed=True)})
    return replace_retriever(runnable, outer)


def get_configured_filters(runnable: AnyRunnable, config: RunnableConfig | None) -> dict[str, Any]:
    """Return the configurable values in `config` that are a filter of `runnable`, or hold one."""
    if not (values := (config or {}).get("configurable")):
        return {}
    filter_ids = {
        field.id
        for node in iter_nodes(runnable)
        if isinstance(node, RunnableConfigurableFields)
        for name, field in node.fields.items()
        if name in _RESTRICTING_OPTIONS
    }
    return {
        key: value
        for key, value in values.items()
        if (value and key in filter_ids)
        or (isinstance(value, dict) and any(map(value.get, _RESTRICTING_OPTIONS)))
    }


def restore_configured_filters(filters: dict[str, Any], config: RunnableConfig) -> RunnableConfig:
    """Return the config that sets `filters` again, or raise if `config` has another value for one."""
    for key, value in filters.items():
        if config.get("configurable", {}).get(key) not in (None, value):
            raise ConfigError(
                f"The configurable {key!r} would replace the filter that with_config has set. "
                "Pass the call's condition as where=, which is intersected with it."
            )
    return {"configurable": filters}


def _merge_bound_config(wrapper: Any, outer: RunnableConfig | None) -> RunnableConfig:
    config = merge_configs(wrapper.config, outer)
    filters = get_configured_filters(wrapper, wrapper.config)
    return merge_configs(config, restore_configured_filters(filters, config)) if filters else config


def _get_default_filters(runnable: DynamicRunnable[Any, Any], prepared: AnyRunnable) -> dict[str, Any]:
    """Return the default's filters, which no configured value removes, and its namespace if none is set."""
    if not isinstance(runnable, RunnableConfigurableFields):
        return {}
    defaults, configured = (vars(r).get("search_kwargs") or {} for r in (runnable.default, prepared))
    names = (name for name in _RESTRICTING_OPTIONS if name in FILTER_OPTIONS or configured.get(name) is None)
    return {name: defaults[name] for name in names if name in defaults}


def _contains_retriever(runnable: AnyRunnable) -> bool:
    return any(isinstance(leaf, BaseRetriever) for leaf in iter_leaves(runnable))
