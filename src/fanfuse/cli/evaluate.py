"""The arguments of `fanfuse eval`. `--help` imports this, so it imports nothing slow."""

from argparse import ArgumentParser, Namespace

from fanfuse.cli.options import add_corpus_arguments, add_json_argument, add_model_arguments
from fanfuse.settings import MODES


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", help="a data set in BEIR's layout, or your documents")
    data = parser.add_argument_group("questions")
    data.add_argument(
        "--questions",
        metavar="FILE",
        help="CSV, XLSX or JSON Lines with question and relevant or answer, and optionally id, type "
        "and history "
        "(default: questions.csv or questions.jsonl in PATH)",
    )
    data.add_argument(
        "--generate",
        metavar="N",
        type=int,
        help="have the LLM write N questions to the --questions file (default: ./NAME-questions.csv for a "
        "PATH called NAME), and evaluate them; a file that exists is used as it is",
    )
    data.add_argument("--split", metavar="NAME", help="of a BEIR data set (default: test)")
    data.add_argument(
        "--id-field",
        metavar="NAME",
        action="append",
        default=[],
        help="a column, such as sku, that identifies a record; judgements may then use it",
    )
    data.add_argument("--type-field", metavar="NAME", help="the field to group questions by (default: type)")
    data.add_argument("--sample", metavar="N", type=int, help="use only N questions, the same on every run")

    rewrites = parser.add_argument_group("rewrites", "What the LLM writes is recorded, so a rerun is free.")
    source = rewrites.add_mutually_exclusive_group()
    source.add_argument(
        "--rewrites", metavar="FILE", help="replay JSON Lines of _id and queries, with no LLM"
    )
    source.add_argument("--no-llm", action="store_true", help="compare only what needs no LLM")
    source.add_argument("--fresh", action="store_true", help="ask the LLM again, and record over the old")

    work = parser.add_argument_group("comparison")
    work.add_argument("--modes", nargs="+", choices=list(MODES), help="the modes to compare (default: all)")
    work.add_argument("--mode", choices=list(MODES), help="the mode to diagnose and tune (default: auto)")
    work.add_argument(
        "--top-k", metavar="N", type=int, default=10, help="the cutoff of the measures (default: %(default)s)"
    )
    work.add_argument("--max-context-tokens", metavar="N", type=int, help="also find what this budget drops")
    work.add_argument("--no-tune", action="store_true", help="do not search for better settings")
    work.add_argument(
        "--no-answers",
        action="store_true",
        help="do not have the LLM answer the questions that have a reference answer or are unanswerable",
    )

    output = parser.add_argument_group("output")
    output.add_argument("--report", metavar="FILE", help="write one HTML page with plots and every question")
    for name, what in (
        ("misses", "explain each miss"),
        ("presence", "each source's share of the sub-queries"),
    ):
        output.add_argument(
            f"--{name}",
            metavar="WHICH",
            nargs="*",
            help=f"{what}, for all questions or for these ids or types",
        )
    add_json_argument(parser)
    add_corpus_arguments(parser)
    add_model_arguments(parser)


def run(args: Namespace) -> int:
    from fanfuse.cli.evaluation_run import run_evaluation

    return run_evaluation(args)
