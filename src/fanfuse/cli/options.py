"""The arguments that subcommands share. `--help` imports this module, so it imports nothing slow."""

from argparse import ArgumentParser

from fanfuse.models import defaults
from fanfuse.settings import MODES

API_KEY_VARIABLE = "FANFUSE_API_KEY"


def add_path_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("paths", metavar="PATH", nargs="+", help="files or directories of documents")


def add_corpus_arguments(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("corpus")
    group.add_argument(
        "--where",
        metavar="FILTER",
        action="append",
        default=[],
        help='search only passages whose metadata matches FIELD=VALUE or JSON such as {"page": {"$lte": 3}}; '
        "if repeated, all must match",
    )
    group.add_argument("--description", metavar="TEXT", help="what the files are; the LLM plans with it")
    group.add_argument(
        "--in-memory", action="store_true", help="read every file again, and keep no text in the cache"
    )


def add_retrieval_arguments(parser: ArgumentParser, default_mode: str = "full") -> None:
    """`default_mode` is only shown: `args.mode` is None unless the user gives it."""
    parser.add_argument(
        "--mode",
        choices=list(MODES),
        help="full always has the LLM write sub-queries, auto only when needed, fast never; "
        f"classic is plain RRF (default: {default_mode})",
    )
    parser.add_argument(
        "--top-k",
        metavar="N",
        type=int,
        default=MODES["full"]["top_k"],
        help="how many passages to retrieve (default: %(default)s)",
    )


def add_answer_arguments(parser: ArgumentParser) -> None:
    """Add every option that `components.open_answerer` reads, after `paths`."""
    add_path_arguments(parser)
    add_retrieval_arguments(parser)
    parser.add_argument(
        "--max-context-tokens",
        metavar="N",
        type=int,
        help="the size limit of the answer's prompt (default: 4000, plus the length of a long question)",
    )
    add_corpus_arguments(parser)
    add_model_arguments(parser)


def add_explain_argument(parser: ArgumentParser) -> None:
    parser.add_argument("--explain", action="store_true", help="show why each passage ranks where it does")


def add_json_argument(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def add_model_arguments(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("models", "Without --base-url, no text leaves this machine.")
    group.add_argument(
        "--model",
        metavar="NAME",
        help=f"the LLM: a hub name or directory (default: {defaults.LLM}), or the model at --base-url",
    )
    group.add_argument(
        "--base-url",
        metavar="URL",
        help=f"an OpenAI-compatible endpoint; its key, if it needs one, is read from {API_KEY_VARIABLE}",
    )
    search = group.add_mutually_exclusive_group()
    search.add_argument(
        "--embedder", metavar="NAME", help="a hub name or directory (default: by the text's language)"
    )
    search.add_argument("--keyword-only", action="store_true", help="leave out the vector search")
    group.add_argument(
        "--reranker", metavar="NAME", help=f"rerank with a local cross-encoder, such as {defaults.RERANKER}"
    )
    group.add_argument(
        "--timeout",
        metavar="SECONDS",
        type=float,
        default=120.0,
        help="the longest that one retrieval may take (default: %(default)g)",
    )
