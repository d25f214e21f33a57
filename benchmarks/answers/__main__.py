"""Prints the tables of docs/answer-quality.md."""

import argparse
import logging
from collections.abc import Sequence
from pathlib import Path

from benchmarks.answers import attribution, status, token_counts
from benchmarks.answers.replies import ReplyStore

_TOKENIZERS = [
    "o200k_base",
    "cl100k_base",
    "HuggingFaceTB/SmolLM2-360M-Instruct",
    "FacebookAI/xlm-roberta-base",
]


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.answers", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    command = commands.add_parser("attribution", help="evidence for sentences without citations")
    command.add_argument("expertqa", type=Path, help="ExpertQA's answers, as JSON lines")
    command.add_argument("directories", type=Path, nargs="*", help="sets in BEIR layout")
    command = commands.add_parser("tokens", help="the token estimate against real tokenizers")
    command.add_argument("directories", type=Path, nargs="+", help="sets in BEIR layout")
    command.add_argument("--tokenizers", nargs="+", default=_TOKENIZERS)
    command = commands.add_parser("status", help="status and the second round, from recorded replies")
    command.add_argument("directories", type=Path, nargs="+", help="sets in BEIR layout")
    command.add_argument(
        "--questions", type=int, default=40, help="answerable ones a set; 1.5 times as many others"
    )
    command.add_argument("--replies", type=Path, default=Path(__file__).with_name("replies.jsonl"))
    command.add_argument(
        "--batches", type=Path, help="import replies-*.jsonl from here, and export batch-*.txt"
    )
    args = parser.parse_args(argv)
    if args.command == "attribution":
        print(attribution.measure_expertqa(args.expertqa).format_markdown())
        if args.directories:
            print(attribution.measure_questions(args.directories).format_markdown())
    elif args.command == "tokens":
        print(token_counts.measure_estimate(args.directories, args.tokenizers).format_markdown())
    else:
        print_status(args)


def print_status(args: argparse.Namespace) -> None:
    store = ReplyStore(args.replies, args.batches)
    outcomes = [
        o for directory in args.directories for o in status.run_questions(directory, args.questions, store)
    ]
    if args.batches:
        store.save_records()
        store.export_pending(args.batches)
    if store.pending:  # the finished questions are those with one round, so their figures would be biased
        print(f"{len(store.pending)} prompts have no reply yet. --batches DIRECTORY exports them.")
    else:
        print(*(table.format_markdown() for table in status.build_tables(outcomes)), sep="\n")
    if store.outdated_count:
        print(f"{store.outdated_count} replies were written for a different prompt than today's.")


if __name__ == "__main__":
    logging.getLogger("fanfuse").setLevel(logging.ERROR)  # each missing reply is logged as a failed answer
    main()
