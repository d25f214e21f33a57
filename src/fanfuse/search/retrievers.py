"""Names the user's retrievers, and validates their options and results."""

import inspect
from annotationlib import Format
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

from fanfuse.errors import ConfigError
from fanfuse.runtime.frameworks import as_callable, as_passage
from fanfuse.runtime.job import get_current_job
from fanfuse.types import Passage, Retriever


def name_retrievers(retrievers: Any) -> dict[str, Retriever]:
    """Convert one retriever, a list or a mapping to callables by name."""
    if not isinstance(retrievers, Mapping):
        listed = retrievers if isinstance(retrievers, list | tuple) else [retrievers]
        retrievers = {}
        for retriever in listed:
            name = stem = _get_default_name(retriever)
            suffix = 1
            while name in retrievers:
                suffix += 1
                name = f"{stem}_{suffix}"
            retrievers[name] = retriever
    if not retrievers:
        raise ConfigError("Fanout needs at least one retriever.")
    named = {str(name): as_callable(retriever, "retriever") for name, retriever in retrievers.items()}
    for name, retriever in named.items():
        _check_second_parameter(name, retriever)
    return named


def check_options(name: str, retriever: Retriever, options: Mapping[str, Any]) -> None:
    """Raise `ConfigError` unless the signature and any `check_options` method accept `options`."""
    try:
        _get_signature(retriever).bind("query", 1, **options)
        if hasattr(retriever, "check_options"):
            retriever.check_options(options)
    except (TypeError, ConfigError) as error:
        raise ConfigError(
            f"The retriever {name!r} cannot apply the options {list(options)}: {error}"
        ) from error


def has_parameter(retriever: Retriever, name: str) -> bool:
    """Whether `retriever` and its `acall` and `search_many`, if any, all name the parameter `name`."""
    variants = (retriever, getattr(retriever, "acall", None), getattr(retriever, "search_many", None))
    return all(name in _get_parameter_names(variant) for variant in variants if variant is not None)


def _get_signature(function: Any) -> inspect.Signature:
    # Evaluating the annotations would fail on a name that is imported only for type checking.
    return inspect.signature(function, annotation_format=Format.FORWARDREF)


def _get_parameter_names(function: Any) -> Collection[str]:
    # inspect.signature costs 20 µs a call, so a plain function's names are read from its code object.
    if not inspect.isroutine(function) and not isinstance(function, partial):
        function = type(function).__call__
    function = getattr(function, "__func__", function)
    if inspect.isfunction(function) and not hasattr(function, "__wrapped__"):
        code = function.__code__
        return code.co_varnames[code.co_posonlyargcount : code.co_argcount + code.co_kwonlyargcount]
    try:
        return _get_signature(function).parameters
    except ValueError:  # a built-in with no signature
        return ()


def copy_containers(options: Any) -> Any:
    """Copy nested dicts, lists and sets, so that a search that mutates its filter cannot affect the next."""
    if type(options) is dict:
        return {key: copy_containers(value) for key, value in options.items()}
    if type(options) is set:
        return set(options)
    return [copy_containers(value) for value in options] if type(options) is list else options


def validate_passages(results: Any, window: int) -> list[Passage]:
    """Convert the first `window` results to passages. One whose text is None is skipped and reported."""
    if (
        isinstance(results, str | bytes | Mapping)
        or not isinstance(results, Iterable)
        or hasattr(results, "columns")
    ):
        raise TypeError(f"a retriever must return a list of Passage, not {type(results).__name__}")
    passages = [
        passage
        if type(passage) is Passage
        and type(passage.text) is str
        and type(passage.metadata) is dict
        and (passage.id is None or type(passage.id) is str)
        and (passage.score is None or type(passage.score) is float)
        else _normalize_passage(passage)
        for passage in islice(results, window)
    ]
    valid = list(filter(None, passages))
    if len(valid) < len(passages):
        message = f"{len(passages) - len(valid)} of {len(passages)} results have no text and were skipped"
        if not valid:
            raise TypeError(message)
        get_current_job().problems.append(message)
    return valid


def _check_second_parameter(name: str, retriever: Retriever) -> None:
    """In `search(query, tenant="all", k=5)`, the window would be passed as `tenant`."""
    is_plain = inspect.isfunction(retriever) or inspect.ismethod(retriever)
    parameters = list(_get_signature(retriever).parameters.values()) if is_plain else []
    if (
        any(later.name == "k" for later in parameters[2:])
        and parameters[1].default is not parameters[1].empty
    ):
        raise ConfigError(f"The retriever {name!r} is called as (query, k), so k must come second.")


def _normalize_passage(passage: Any) -> Passage | None:
    if isinstance(passage, str):
        return Passage(passage)
    if not isinstance(passage, Passage):
        passage = as_passage(passage)
    if not isinstance(passage, Passage):
        raise TypeError(f"a retriever must return Passage objects, not {type(passage).__name__}")
    if passage.text is None or passage.text != passage.text:  # an empty database or data frame cell
        return None
    if not isinstance(passage.text, str):
        raise TypeError(f"Passage.text must be a str, not {type(passage.text).__name__}")
    return replace(
        passage,
        id=None if passage.id is None else str(passage.id),
        metadata=dict(passage.metadata),
        score=None if passage.score is None else float(passage.score),
    )


def _get_default_name(retriever: Any) -> str:
    for attribute in ("name", "__name__"):
        name = getattr(retriever, attribute, None)
        if isinstance(name, str) and name:
            return "retriever" if name == "<lambda>" else name
    return type(retriever).__name__
