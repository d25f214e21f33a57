"""Compares the ranking of fanfuse with LangChain's, LlamaIndex's and Haystack's on BEIR directories."""

import argparse
import json
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import asdict
from functools import cache
from pathlib import Path

from platformdirs import user_cache_path

from benchmarks.quality import comparisons, stress
from benchmarks.quality.memo import Memo
from benchmarks.quality.tables import Table
from benchmarks.quality.testbed import (
    RETRIEVERS,
    Condition,
    DataDirectory,
    MemoisedEmbedder,
    MemoisedReranker,
    Testbed,
)
from fanfuse.errors import InputError

_TABLES = ("comparison", "ablations", "conditions", "plans", "coverage", "duplicates", "reranking")
_CONDITIONS = {
    "no-pushdown": {"has_pushdown": False},
    "keyword-only": {"retrievers": ["keyword"]},
    "vector-only": {"retrievers": ["vector"]},
    "no-scores": {"has_scores": False},
    "titles-in-metadata": {"has_titles_in_text": False},
    "wrong-scopes": {"has_wrong_scopes": True},
    "off-topic": {"is_off_topic": True},
}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = _build_parser()
    args = parser.parse_args(arguments)
    tables = []
    with closing(Memo(args.cache)) as memo:
        try:
            for table in _build_tables(args, memo):
                print(table.format_markdown(), flush=True)
                tables.append(asdict(table))
                if args.json:
                    args.json.write_text(json.dumps(tables, indent=1))
        except InputError as error:
            parser.error(str(error))


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m benchmarks.quality", description=__doc__)
    add = parser.add_argument
    add("directories", nargs="+", type=Path, metavar="DIRECTORY", help="a data set in BEIR's layout")
    add("--tables", nargs="+", choices=_TABLES, default=_TABLES[:1], help="default: comparison")
    add("--conditions", nargs="+", choices=_CONDITIONS, default=list(_CONDITIONS), help="default: all")
    add(
        "--plans",
        nargs="+",
        default=[],
        metavar="PATTERN",
        help="recorded replies: a file name in each directory, or a path with {set}. The plans table has a "
        "row for each; without that table, the first replaces the default file",
    )
    add("--only", choices=RETRIEVERS, help="use one retriever")
    add("--questions", type=_parse_count, default=300, metavar="N", help="from each set with replies")
    add("--json", type=Path, metavar="FILE", help="also write the tables there, unrounded")
    add("--cache", type=Path, default=user_cache_path("fanfuse") / "benchmarks", metavar="DIRECTORY")
    return parser


def _parse_count(text: str) -> int:
    if int(text) < 4:
        raise argparse.ArgumentTypeError("must be at least 4")
    return int(text)


def _build_tables(args: argparse.Namespace, memo: Memo) -> Iterator[Table]:
    get_embedder = cache(lambda: MemoisedEmbedder(memo))
    directories = [DataDirectory(path, get_embedder) for path in args.directories]
    retrievers = [args.only] if args.only else RETRIEVERS
    default_plans = None if "plans" in args.tables else next(iter(args.plans), None)

    def build_testbeds(**changes: object) -> list[Testbed]:
        condition = Condition(**{"retrievers": retrievers, "plans": default_plans} | changes)
        selected = [directory for directory in directories if directory.find_plans(condition.plans)]
        if not selected and (condition.plans or set(args.tables) != {"comparison"}):
            raise InputError(
                f"No data set has the file {condition.plans or 'plans.jsonl or rewrites.jsonl'}."
            )
        return [directory.build_testbed(condition, args.questions) for directory in selected]

    testbeds = build_testbeds()
    if "comparison" in args.tables:
        for has_description in (True, False):
            if group := [t for t in testbeds if (t.description is not None) == has_description]:
                yield from comparisons.build_comparison_tables(group, memo)
        for directory in directories:
            if not directory.find_plans():
                testbed = directory.build_testbed(Condition(retrievers), None)
                yield comparisons.build_first_rank_table(testbed, memo)
    if "ablations" in args.tables:
        yield comparisons.build_ablation_table(testbeds)
    if "conditions" in args.tables:
        others = {name: build_testbeds(**_CONDITIONS[name]) for name in args.conditions}
        yield comparisons.build_condition_table({"default": testbeds} | others, memo)
    if "plans" in args.tables:
        others = {Path(pattern).name: build_testbeds(plans=pattern) for pattern in args.plans}
        yield comparisons.build_condition_table({"default": testbeds} | others, memo)
    if "coverage" in args.tables:
        yield stress.build_coverage_table(testbeds)
    if "duplicates" in args.tables:
        yield stress.build_duplicate_table(testbeds)
    if "reranking" in args.tables:
        yield comparisons.build_reranking_table(testbeds, memo, MemoisedReranker(memo))


if __name__ == "__main__":
    main()
