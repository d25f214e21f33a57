"""Runs `fanfuse eval`: reads the data, chooses where the rewrites come from, and evaluates."""

import os
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any, cast

from fanfuse.cli import components
from fanfuse.cli.evaluation_data import load_dataset, validate_data_arguments
from fanfuse.cli.evaluation_output import show_evaluation
from fanfuse.cli.terminal import Terminal
from fanfuse.errors import ConfigError
from fanfuse.evaluation import evaluate, read_rewrites
from fanfuse.evaluation.datasets.dataset import select_questions, shuffle_questions
from fanfuse.evaluation.datasets.rewrites_file import select_covered
from fanfuse.evaluation.evaluator import prepare_dataset, validate_budget
from fanfuse.evaluation.experiment.recorder import LazyLLM
from fanfuse.evaluation.experiment.systems import select_systems
from fanfuse.models import defaults
from fanfuse.models.local_llm_key import build_local_llm_key
from fanfuse.serialization import to_json_safe
from fanfuse.types import LLM


def run_evaluation(args: Namespace) -> int:
    terminal = Terminal()
    # Arguments and data are validated before the slow work of embedding and rewriting.
    _validate_arguments(args)
    settings = components.build_settings(args) | {"id_fields": args.id_field}
    if args.mode is None:
        del settings["mode"]
    llm = _build_llm(args, terminal)
    select_systems(
        ["keyword"], args.modes, settings, has_rewrites=llm is not None or args.rewrites is not None
    )
    dataset, keyword = load_dataset(args, llm, settings, terminal)
    dataset, _ = prepare_dataset(dataset, settings)
    rewrites = None if args.rewrites is None else read_rewrites(args.rewrites, dataset.questions)
    questions = dataset.questions if rewrites is None else select_covered(dataset.questions, rewrites)
    if args.sample is not None:
        questions = shuffle_questions(questions)[: args.sample]
        dataset = replace(dataset, questions=questions)
    select_questions([q for q in questions if q.relevant], [*(args.misses or ()), *(args.presence or ())])
    settings["reranker"] = components.build_reranker(args, terminal)
    retrievers = components.build_retrievers(dataset.passages, args, terminal, keyword)
    with _show_stages(terminal) as progress:
        evaluation = evaluate(
            dataset,
            retrievers,
            llm,
            rewrites=rewrites,
            fresh=args.fresh,
            modes=args.modes,
            tune=not args.no_tune,
            score_answers=not args.no_answers,
            max_context_tokens=args.max_context_tokens,
            progress=progress,
            **settings,
        )
    if args.report:
        evaluation.write_report(args.report)
    if args.json:
        extra_fields = (
            {} if args.presence is None else {"presence": to_json_safe(evaluation.presence(*args.presence))}
        )
        terminal.print_json(evaluation.to_dict() | extra_fields)
        for warning in evaluation.warnings:
            terminal.print_warning(warning)
    else:
        show_evaluation(evaluation, terminal, misses=args.misses, presence=args.presence)
    if args.report:
        terminal.print_note(f"The report is in {args.report}.")
    return 0


def _validate_arguments(args: Namespace) -> None:
    if (args.rewrites or args.no_llm) and (args.model or args.base_url):
        raise ConfigError("--rewrites and --no-llm use no LLM, so leave out --model and --base-url.")
    if args.sample is not None and args.sample < 1:
        raise ConfigError("--sample must be at least 1.")
    validate_data_arguments(args)
    validate_budget(args.max_context_tokens)
    components.validate_model_arguments(args)
    if args.report is not None:
        report = Path(args.report)
        if report.suffix.lower() not in (".html", ".htm"):  # so that a typo cannot overwrite the data
            raise ConfigError(f"--report must name an .html file, not {args.report!r}.")
        if report.is_dir() or not report.parent.is_dir() or not os.access(report.parent, os.W_OK):
            raise ConfigError(
                f"--report {args.report} cannot be written. Name a file in a writable directory."
            )


def _build_llm(args: Namespace, terminal: Terminal) -> LLM | None:
    if args.no_llm or args.rewrites is not None:
        return None
    if (
        args.base_url is None
        and args.model is None
        and not args.generate
        and find_spec("transformers") is None
    ):
        terminal.print_note(
            "There is no LLM, so only what needs none is compared. "
            'Give --rewrites, or --model and --base-url, or pip install "fanfuse[local]".'
        )
        return None
    llm: Any
    if args.base_url is not None or args.max_context_tokens:  # a budget needs the model's own tokenizer
        llm = components.build_llm(args, terminal)
    else:
        llm = LazyLLM(
            lambda: components.build_llm(args, terminal), build_local_llm_key(args.model or defaults.LLM)
        )
    if args.in_memory:
        llm.cache_key = None  # so that nothing is recorded: generated questions and answers quote the files
    return cast(LLM, llm)


@contextmanager
def _show_stages(terminal: Terminal) -> Iterator[Callable[[str, int, int], None]]:
    """Show one progress bar for each stage in turn."""
    bars: dict[str, Callable[[int, int], None]] = {}
    with ExitStack() as stack:

        def progress(stage: str, done: int, total: int) -> None:
            if stage not in bars:
                stack.close()
                bars[stage] = stack.enter_context(terminal.show_progress(stage))
            bars[stage](done, total)

        yield progress
