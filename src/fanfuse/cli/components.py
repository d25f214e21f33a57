"""Builds the index, LLM, retrievers and answerer that the arguments ask for."""

import os
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from importlib.util import find_spec

from fanfuse import models, stores
from fanfuse.cli.options import API_KEY_VARIABLE
from fanfuse.cli.terminal import Terminal
from fanfuse.cli.where_option import parse_where_options
from fanfuse.errors import ConfigError
from fanfuse.filters import Filter
from fanfuse.generation.answerer import Answerer
from fanfuse.generation.tokens import Tokenizer
from fanfuse.index import FileIndex, open_index, read_index
from fanfuse.models import defaults
from fanfuse.models.model_name import find_model_directory
from fanfuse.retrieval.fanout import Fanout
from fanfuse.settings import Settings, resolve_settings
from fanfuse.stores.corpus import build_corpus
from fanfuse.text.sanitization import make_excerpt
from fanfuse.types import LLM, Mode, Passage, Reranker, Retriever

_MAX_SKIPPED_LINES = 20
_ENDPOINT_TIMEOUT_SECONDS = 600


def open_answerer(args: Namespace, terminal: Terminal, question: str = "text") -> tuple[Answerer, FileIndex]:
    """Build an answerer from `options.add_answer_arguments`. The quickest checks come first.

    `question` is what `--max-context-tokens` must have room for.
    """
    settings = build_settings(args)
    endpoint = validate_model_arguments(args)
    count_tokens = Tokenizer(None, endpoint).get_counter()
    # A local model's tokenizer is not loaded yet, so half of the estimate serves as a lower bound.
    _validate_budget(args, question, count_tokens if endpoint else lambda text: count_tokens(text) // 2)
    index = open_files(args.paths, args, terminal)
    llm = endpoint or build_llm(args, terminal)
    if endpoint is None:
        _validate_budget(args, question, Tokenizer(None, llm).get_counter())
    fanout = build_fanout(index, llm, settings, args, terminal)
    # A local model is slow but never hangs, and its reply is bounded.
    timeout = _ENDPOINT_TIMEOUT_SECONDS if endpoint else None
    return Answerer(fanout, llm, args.max_context_tokens, timeout=timeout), index


def build_settings(args: Namespace, default_mode: Mode = "full") -> Settings:
    """Return the validated settings for --mode, --top-k, --timeout, --where and --description."""
    settings: Settings = {"mode": args.mode or default_mode, "top_k": args.top_k, "timeout": args.timeout}
    if where := parse_where_options(args.where):
        settings["where"] = where
    if args.description:
        settings["description"] = args.description
    resolve_settings(settings, ["keyword"])
    return settings


def build_fanout(
    index: FileIndex, llm: LLM | None, settings: Settings, args: Namespace, terminal: Terminal
) -> Fanout:
    reranker = build_reranker(args, terminal)
    retrievers = build_retrievers(index.passages, args, terminal, index.keyword)
    return Fanout(retrievers, llm, **settings | {"reranker": reranker})


def validate_model_arguments(args: Namespace) -> LLM | None:
    """Check the model options without loading a model. Return the endpoint's client, if there is one."""
    for name in (args.embedder, args.reranker):
        if name is not None:
            find_model_directory(name)
    if args.base_url is not None:
        return _build_endpoint(args)
    if args.model is not None:
        with _add_endpoint_hint():
            find_model_directory(args.model)
    return None


def open_files(paths: Sequence[str], args: Namespace, terminal: Terminal) -> FileIndex:
    """Open the index of `paths`, and report skipped files and a --where that matches no passage."""
    with terminal.show_progress("Indexing files") as progress:
        index = (read_index if args.in_memory else open_index)(paths, progress=progress)
    _show_skipped(index.skipped, terminal)
    if where := parse_where_options(args.where):
        _warn_if_no_match(where, index, terminal)
    return index


def build_llm(args: Namespace, terminal: Terminal) -> LLM:
    """Only --base-url selects an endpoint; neither --model nor the environment does."""
    if args.base_url is not None:
        return _build_endpoint(args)
    name = args.model or defaults.LLM
    _announce_loading(name, terminal)
    with _add_endpoint_hint():
        return models.LocalLLM(name)


def build_retrievers(
    passages: Sequence[Passage],
    args: Namespace,
    terminal: Terminal,
    keyword: stores.KeywordSearch | None = None,
) -> dict[str, Retriever]:
    """`keyword` is the keyword search over `passages`, if it exists already."""
    if keyword is None:
        with terminal.show_spinner(f"Indexing {len(passages):,} passages"):
            keyword = stores.KeywordSearch(passages)
    retrievers: dict[str, Retriever] = {"keyword": keyword}
    if args.keyword_only:
        return retrievers
    if args.embedder is None and find_spec("sentence_transformers") is None:
        terminal.print_note('Searching by keyword only. For vector search too: pip install "fanfuse[local]"')
        return retrievers
    default_name = defaults.EMBEDDER if keyword.language == "english" else defaults.MULTILINGUAL_EMBEDDER
    name = args.embedder or default_name
    _announce_loading(name, terminal)
    embedder = models.LocalEmbedder(name)
    with terminal.show_progress("Embedding new passages") as progress:
        return retrievers | {"vector": stores.VectorSearch(passages, embedder, progress=progress)}


def build_reranker(args: Namespace, terminal: Terminal) -> Reranker | None:
    if args.reranker is None:
        return None
    _announce_loading(args.reranker, terminal)
    return models.LocalReranker(args.reranker)


def _validate_budget(args: Namespace, question: str, count_tokens: Callable[[str], int]) -> None:
    """Answer `question` from one short passage with a stub LLM, which raises if the prompt does not fit."""
    if args.max_context_tokens is not None:
        fanout = Fanout(lambda query, k: ["text"], mode="classic", num_queries=0)
        Answerer(fanout, lambda messages: "text", args.max_context_tokens, count_tokens=count_tokens).answer(
            question
        )


def _warn_if_no_match(where: Filter, index: FileIndex, terminal: Terminal) -> None:
    corpus = build_corpus(index.passages)
    if corpus.compute_mask(where).any():
        return
    keys = corpus.metadata_keys
    hint = "Values are compared exactly, and the cells of a CSV file are strings."
    for field in (comparison.field for comparison in where.list_comparisons()):
        if field not in keys and field.partition(".")[0] not in keys:
            similar = get_close_matches(field, keys) or sorted(keys)
            hint = f"None has the field {field!r}. Try: {make_excerpt(', '.join(similar), 500)}."
    terminal.print_warning(f"No passage matches --where. {hint}")


def _show_skipped(skipped: Sequence[str], terminal: Terminal) -> None:
    """Group many files by cause, so that a directory of photos does not hide the one PDF that failed."""
    is_grouped = len(skipped) > _MAX_SKIPPED_LINES
    groups: dict[str, list[str]] = {}
    for message in skipped:
        groups.setdefault(message.rpartition(": ")[2] if is_grouped else message, []).append(message)
    for first, *others in list(groups.values())[:_MAX_SKIPPED_LINES]:
        more = f" The same goes for {len(others):,} more." if others else ""
        terminal.print_warning(f"Skipped {make_excerpt(first, 1000)}{more}")
    if is_grouped:
        terminal.print_warning(f"Skipped {len(skipped):,} in all; --json names each.")


def _build_endpoint(args: Namespace) -> LLM:
    if not args.base_url.strip():  # an unset shell variable must not select OpenAI
        raise ConfigError("--base-url is empty.")
    if not args.model:
        raise ConfigError("--base-url needs --model, the name of a model at that endpoint.")
    return models.OpenAIChat(args.model, args.base_url, os.environ.get(API_KEY_VARIABLE) or None)


@contextmanager
def _add_endpoint_hint() -> Iterator[None]:
    try:
        yield
    except (ConfigError, ImportError) as error:
        raise ConfigError(
            f"{error}\nFor a model behind an API, give --model and --base-url, "
            "such as https://api.openai.com/v1."
        ) from error


def _announce_loading(model: str, terminal: Terminal) -> None:
    # No spinner: it would garble the bar that the hub draws while it downloads.
    terminal.print_note(f"Loading {model}...")
