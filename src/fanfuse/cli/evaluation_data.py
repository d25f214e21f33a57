"""Reads the corpus for `fanfuse eval`, and reads or generates its questions."""

import os
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from fanfuse.arguments import check_count
from fanfuse.cli import components
from fanfuse.cli.terminal import Terminal
from fanfuse.errors import ConfigError, InputError
from fanfuse.evaluation import Dataset, generate_questions, read_beir, read_questions
from fanfuse.evaluation.datasets.beir import is_beir, read_corpus
from fanfuse.evaluation.datasets.generated_file import GENERATED, write_generated_questions
from fanfuse.evaluation.question_generation import MAX_GENERATED_QUESTIONS
from fanfuse.evaluation.reporting.tables import REPORT_TITLE
from fanfuse.settings import Settings
from fanfuse.stores import KeywordSearch
from fanfuse.types import LLM, Passage

_QUESTION_FILES = ("questions.csv", "questions.tsv", "questions.jsonl")


def validate_data_arguments(args: Namespace) -> None:
    path = Path(args.path)
    if not path.exists():
        raise InputError(f"{path}: no such file or directory.")
    if args.split is not None and not (is_beir(path) and args.questions is None and args.generate is None):
        raise ConfigError("--split is for a BEIR directory's own questions, in queries.jsonl.")
    if args.generate is None:
        return
    check_count("--generate", args.generate, 1, MAX_GENERATED_QUESTIONS)
    if args.no_llm or args.rewrites is not None:
        raise ConfigError("--generate needs an LLM, so leave out --no-llm and --rewrites.")
    output = _get_generated_path(args)
    if not output.exists() and (output.suffix.lower() != ".csv" or not os.access(output.parent, os.W_OK)):
        raise ConfigError(
            f"{output} cannot be written. Give --questions a .csv file in a writable directory."
        )


def load_dataset(
    args: Namespace, llm: LLM | None, settings: Settings, terminal: Terminal
) -> tuple[Dataset, KeywordSearch | None]:
    """Return the data set and, if the cached index has exactly its passages, that index's keyword search."""
    path = Path(args.path)
    if is_beir(path) and args.questions is None and args.generate is None:
        return read_beir(path, args.split or "test", type_field=args.type_field), None
    questions_path = _find_questions(args) if args.generate is None else _get_generated_path(args)
    if is_beir(path):
        passages, keyword = read_corpus(path / "corpus.jsonl"), None
    else:
        passages, keyword = _read_documents(args, questions_path, terminal)
    warnings: Sequence[str] = ()
    if args.generate is not None and questions_path.exists():
        terminal.print_note(f"{questions_path} exists, so its questions are used and none are generated.")
    elif args.generate is not None:
        with terminal.show_progress("Writing questions") as progress:
            generated = generate_questions(
                passages,
                llm,
                args.generate,
                description=args.description,
                where=settings.get("where"),
                fresh=args.fresh,
                timeout=args.timeout,
                progress=progress,
            )
        write_generated_questions(generated, questions_path)
        warnings = generated.warnings
        terminal.print_note(
            f"{len(generated.questions):,} {GENERATED} questions are in {questions_path}. Edit it and run "
            "this command again. Keep it out of directories that you search."
        )
    dataset = read_questions(questions_path, passages, type_field=args.type_field)
    return replace(dataset, warnings=[*warnings, *dataset.warnings]), keyword


def _get_generated_path(args: Namespace) -> Path:
    """The default is not inside PATH, where other commands would index it as a document."""
    return Path(args.questions or f"{Path(args.path).resolve().name}-questions.csv")


def _find_questions(args: Namespace) -> Path:
    candidates = [*(Path(args.path, name) for name in _QUESTION_FILES), _get_generated_path(args)]
    if path := args.questions or next(filter(Path.exists, candidates), None):
        return Path(path)
    raise InputError(
        f"{args.path} has neither BEIR's corpus.jsonl and queries.jsonl nor a questions.csv. "
        "Name your questions with --questions FILE, or have the LLM write some with --generate 50."
    )


def _read_documents(
    args: Namespace, questions_path: Path, terminal: Terminal
) -> tuple[list[Passage], KeywordSearch | None]:
    """Exclude questions, rewrites and reports, which every question would retrieve first."""
    index = components.open_files([args.path], args, terminal)
    passages = list(index.passages)
    paths = [
        questions_path,
        args.rewrites,
        *(Path(args.path, name) for name in (*_QUESTION_FILES, "rewrites.jsonl")),
    ]
    real_paths = {os.path.realpath(path) for path in paths if path}
    excluded = {s for s in {p.metadata["source"] for p in passages} if os.path.realpath(s) in real_paths}
    excluded |= {
        passage.metadata["source"]
        for passage in passages
        if passage.metadata.get("origin") == GENERATED or passage.metadata.get("title") == REPORT_TITLE
    }
    if not (kept := [passage for passage in passages if passage.metadata["source"] not in excluded]):
        raise InputError(f"{args.path} has no documents besides the questions.")
    return kept, None if excluded else index.keyword
