"""Gives one retriever its search depth, its native options and its share of `where`."""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import RunnableLambda
from langchain_core.vectorstores import VectorStore, VectorStoreRetriever

from fanfuse.errors import ConfigError
from fanfuse.filters import Filter, intersect_filters
from fanfuse.langchain.composition import FILTER_OPTIONS, AnyRunnable, Enclosure
from fanfuse.langchain.convert import to_passage
from fanfuse.langchain.depth import DEPTH_NAMES, copy_with_depth, has_depth_field, raise_mmr_depth
from fanfuse.langchain.runnables import (
    get_parameter_names,
    get_vector_store,
    is_instance_of,
    list_class_names,
    overrides_method,
)
from fanfuse.langchain.translators.base import NO_MATCH, FilterTranslator
from fanfuse.runtime.job import get_current_job
from fanfuse.search.filtering import POST_FILTER_FACTOR, RECALL_WARNING

TUNING_OPTIONS = ("fetch_k", "lambda_mult", "score_threshold")
"""A call may replace these. Any other preset argument may be what keeps documents out of a search."""

_POST_FILTER_DEPTH = 200
_AZURE_RETRIEVER = "langchain_community.AzureSearchVectorStoreRetriever"
_FANOUT_RETRIEVER = {"fanfuse.FanoutRetriever"}
_SINGLE_STORE_RETRIEVERS = {
    "langchain_aws.AmazonKnowledgeBasesRetriever",
    "langchain_classic.MultiVectorRetriever",
    "langchain_community.BM25Retriever",
    "langchain_community.TFIDFRetriever",
}
_STORE_METHODS = {
    "mmr": "max_marginal_relevance_search",
    "similarity_score_threshold": "similarity_search_with_score",
}


class SearchTarget:
    """A retriever or function, which takes the arguments that its signature names."""

    translator: FilterTranslator | None = None

    def __init__(self, runnable: AnyRunnable, enclosure: Enclosure) -> None:
        self.runnable = runnable
        self._enclosure = enclosure
        self._parameters = self._get_parameters()

    @property
    def accepts_feedback(self) -> bool:
        is_single_store = is_instance_of(self.runnable, _SINGLE_STORE_RETRIEVERS)
        return bool(getattr(self.runnable, "accepts_feedback", is_single_store))

    @property
    def returns_requested_depth(self) -> bool:
        """Whether a list shorter than the depth means that there are no more results."""
        return self._can_set_depth and not self._enclosure.is_post_processed

    @property
    def _can_set_depth(self) -> bool:
        return any(name in self._parameters for name in DEPTH_NAMES) or has_depth_field(self.runnable)

    def check_options(self, options: Mapping[str, Any]) -> None:
        if hasattr(self.runnable, "check_options"):
            self.runnable.check_options(options)
        elif not is_instance_of(self.runnable, _FANOUT_RETRIEVER):  # which checks its own retrievers
            for name, value in options.items():
                if value is not None and name not in self._parameters:
                    raise ConfigError(
                        f"it would ignore {name!r}. Check the spelling, pass the condition as where=, "
                        f"or name {name!r} in the retriever's signature."
                    )
        self._merge_arguments(options)

    def list_native_filters(self, options: Mapping[str, Any]) -> list[Any]:
        """Return the filters to check results against. A preset may name fields that are no metadata."""
        presets = {name: value for name, value in self._get_presets().items() if name in options}
        return _list_filters(presets, *self._enclosure.bindings, options)

    def can_push_down(self, where: Filter) -> bool:
        return "where" in self._parameters and "where" not in self._merge_arguments({})[0]

    def build_runnable(self, k: int, where: Filter | None, options: Mapping[str, Any]) -> AnyRunnable:
        """Return a Runnable that searches `k` deep with all filters and options."""
        arguments, preset_where = self._merge_arguments(options)
        is_early = where is not None and self._enclosure.is_compressed and not self.can_push_down(where)
        if preset_where is None and not is_early:
            return self._configure(k, where, arguments)
        # The core checks only the request's `where`, and only after any compressor has read the results.
        depth = k if preset_where is None or self.can_push_down(preset_where) else max(k, _POST_FILTER_DEPTH)
        where = intersect_filters(preset_where, where)
        post_filter = partial(
            _post_filter,
            where if is_early else preset_where,
            k=k,
            expected_count=k // POST_FILTER_FACTOR if is_early else k,  # the core has already multiplied k
            full_count=depth if self._can_set_depth else 0,
        )
        return self._configure(depth, where, arguments) | post_filter

    def _configure(self, k: int, where: Filter | None, arguments: dict[str, Any]) -> AnyRunnable:
        if where is not None and "where" in self._parameters:
            arguments.setdefault("where", where)
        runnable = self.runnable
        if depth_name := next((name for name in DEPTH_NAMES if name in self._parameters), None):
            arguments = {name: value for name, value in arguments.items() if name not in DEPTH_NAMES}
            arguments[depth_name] = k
        else:
            runnable = copy_with_depth(runnable, k)
        return runnable.bind(**arguments) if arguments else runnable

    def _get_parameters(self) -> Collection[str]:
        if is_instance_of(self.runnable, _FANOUT_RETRIEVER):
            return ("k", "where")
        return frozenset.intersection(*map(get_parameter_names, self._list_functions()))

    def _list_functions(self) -> list[Callable[..., Any]]:
        runnable = self.runnable
        if isinstance(runnable, BaseRetriever):
            has_async = overrides_method(runnable, "_aget_relevant_documents")
            return [
                runnable._get_relevant_documents,
                *([runnable._aget_relevant_documents] if has_async else []),
            ]
        if isinstance(runnable, RunnableLambda):
            return [getattr(runnable, name) for name in ("func", "afunc") if hasattr(runnable, name)]
        return [runnable.invoke]

    def _get_presets(self) -> Mapping[str, Any]:
        """Return the arguments that the retriever was built with, and that a passed one would replace."""
        if isinstance(self.runnable, RunnableLambda):
            function = self._list_functions()[0]
            return function.keywords if isinstance(function, partial) else {}
        if not self._parameters or is_instance_of(self.runnable, _FANOUT_RETRIEVER):
            return {}
        fields = getattr(self.runnable, "__dict__", {})
        presets = {name: fields[name] for name in FILTER_OPTIONS if fields.get(name)}
        presets |= fields.get("search_kwargs") or {}
        return {name: value for name, value in presets.items() if name in self._parameters}

    def _merge_arguments(self, options: Mapping[str, Any]) -> tuple[dict[str, Any], Filter | None]:
        """Return the native arguments with their filters intersected, and any preset `where`."""
        arguments: dict[str, Any] = {}
        preset_where = None
        for layer in (self._get_presets(), *self._enclosure.bindings):
            for name, value in layer.items():
                if name == "where":
                    with suppress(ConfigError):  # a value in the store's own syntax stays as it is
                        preset_where = intersect_filters(preset_where, value)
                        continue
                is_filter = name in FILTER_OPTIONS
                arguments[name] = self._narrow(name, arguments.get(name), value) if is_filter else value
        for name, value in options.items():
            if name == "where" and value is not None and preset_where is not None:
                raise ConfigError("it has its own where, which options['where'] would replace. Use where=.")
            if value is not None:
                preset = None if name in TUNING_OPTIONS else arguments.get(name)
                arguments[name] = self._narrow(name, preset, value)
            elif name in self._parameters and name != "where":
                arguments.setdefault(name, None)
        return arguments, preset_where

    def _narrow(self, name: str, preset: Any, value: Any) -> Any:
        if preset is None or preset is value:
            return value
        if value is None or value == preset:
            return preset
        return self._intersect(name, preset, value)

    def _intersect(self, name: str, preset: Any, value: Any) -> Any:
        if name == "filter" and callable(preset) and callable(value):
            return lambda document: preset(document) and value(document)
        if (
            name == "filter"
            and isinstance(preset, Mapping)
            and isinstance(value, Mapping)
            and all(preset[field] == value[field] for field in preset.keys() & value.keys())
        ):
            return {**preset, **value}
        raise ConfigError(
            f"it was built with its own {name!r}, which this one would replace. "
            "Pass the call's condition as where=, which is intersected with it."
        )


class VectorStoreTarget(SearchTarget):
    """LangChain's own retriever over a vector store, which passes its `search_kwargs` to the store."""

    runnable: VectorStoreRetriever

    def __init__(
        self, runnable: AnyRunnable, enclosure: Enclosure, translator: FilterTranslator | None
    ) -> None:
        self.translator = translator
        super().__init__(runnable, enclosure)

    @property
    def accepts_feedback(self) -> bool:
        return bool(getattr(self.runnable, "accepts_feedback", True))

    @property
    def _can_set_depth(self) -> bool:
        return True

    def list_native_filters(self, options: Mapping[str, Any]) -> list[Any]:
        if self.translator is None:
            return super().list_native_filters(options)
        layers = (self._get_presets(), *self._enclosure.bindings, options)
        return _list_filters(*layers) if self.translator.has_checkable_filters else []

    def can_push_down(self, where: Filter) -> bool:
        translator = self._get_prefiltering_translator(self._merge_arguments({})[0])
        return translator is not None and translator.translate(where).is_exact

    def _configure(self, k: int, where: Filter | None, arguments: dict[str, Any]) -> AnyRunnable:
        retriever, store = self.runnable, self.runnable.vectorstore
        for name in (*FILTER_OPTIONS, "search_kwargs"):
            if self.translator and arguments.get(name) and name not in self._parameters:
                raise ConfigError(
                    f"{type(store).__name__} would ignore the {name!r} that its retriever was built or bound "
                    f"with. Its filter argument is {self.translator.option!r}; or use where=."
                )
        if where is not None and (translator := self._get_prefiltering_translator(arguments)):
            native = translator.translate(where).native
            if native is NO_MATCH:
                return RunnableLambda(lambda query: [], name=retriever.get_name())
            if native is not None:
                preset = arguments.get(translator.option)
                arguments[translator.option] = translator.intersect(preset, native) if preset else native
        arguments["k"] = k
        if retriever.search_type == "mmr" and "fetch_k" in self._parameters:
            raise_mmr_depth(arguments)
        if self.translator is not None:
            store = self.translator.prepare_search(retriever.search_type, arguments)
        changes = {"vectorstore": store, "search_kwargs": arguments}
        if "k" in vars(retriever):  # Azure's retriever passes this field to the store itself
            changes["k"] = arguments.pop("k")
        return retriever.model_copy(update=changes)

    def _get_parameters(self) -> Collection[str]:
        search_type = self.runnable.search_type
        method = getattr(self.runnable.vectorstore, _STORE_METHODS.get(search_type, "similarity_search"))
        names = get_parameter_names(method)
        if search_type.endswith("score_threshold"):
            names |= {"score_threshold"}
        return names if self.translator is None else names.union(self.translator.list_options(search_type))

    def _get_presets(self) -> Mapping[str, Any]:
        return self.runnable.search_kwargs

    def _get_prefiltering_translator(self, arguments: Mapping[str, Any]) -> FilterTranslator | None:
        translator = self.translator
        if translator is None or translator.option not in self._parameters:
            return None
        return translator if translator.can_prefilter(self.runnable.search_type, arguments) else None

    def _intersect(self, name: str, preset: Any, value: Any) -> Any:
        if self.translator is None or name != self.translator.option:
            return super()._intersect(name, preset, value)
        return self.translator.intersect(preset, value) if preset and value else preset or value


def get_directly_searched_store(runnable: AnyRunnable) -> VectorStore | None:
    """Return the store of a retriever that is known to pass it `search_kwargs` and search nothing else."""
    cls: Any = type(runnable)
    is_standard = (
        isinstance(runnable, VectorStoreRetriever)
        and cls._get_relevant_documents is VectorStoreRetriever._get_relevant_documents
        and cls._aget_relevant_documents is VectorStoreRetriever._aget_relevant_documents
    )
    return get_vector_store(runnable) if is_standard or list_class_names(cls)[0] == _AZURE_RETRIEVER else None


def _post_filter(
    where: Any, results: list[Any], *, k: int, expected_count: int, full_count: int
) -> list[Any]:
    """Keep the `k` best matches. With fewer than `full_count` results, the retriever had no more."""
    kept = [result for result in results if where.matches(getattr(to_passage(result), "metadata", {}))]
    if len(kept) < min(expected_count, len(results)) and len(results) >= full_count:
        get_current_job().problems.append(f"where was post-filtered, {RECALL_WARNING}")
    return kept[:k]


def _list_filters(*layers: Mapping[str, Any]) -> list[Any]:
    return [
        layer[name] for layer in layers if layer for name in FILTER_OPTIONS if layer.get(name) is not None
    ]
