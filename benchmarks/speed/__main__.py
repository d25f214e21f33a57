"""Times fanfuse beside LangChain, LlamaIndex and Haystack, and prints the tables in Markdown."""

import argparse
import sys
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from platformdirs import user_cache_path

from benchmarks.quality.testbed import RETRIEVERS
from benchmarks.speed import cpu, latency, startup
from benchmarks.speed.processes import run_in_processes
from benchmarks.speed.recording import record_workload
from fanfuse.errors import InputError

SECTIONS = {
    "latency": latency.build_latency_tables,
    "conditions": latency.build_condition_tables,
    "burst": latency.build_burst_tables,
    "adapters": cpu.build_adapter_tables,
    "filters": cpu.build_filter_tables,
    "startup": startup.build_startup_tables,
}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = _build_parser()
    args = parser.parse_args(arguments)
    if args.questions < 1 or args.time_scale <= 0:
        parser.error("--questions and --time-scale must be above 0")
    retrievers = [args.only] if args.only else RETRIEVERS
    start_time = time.monotonic()
    try:
        record = partial(record_workload, args.directories, retrievers, args.questions, args.cache)
        (workload,) = run_in_processes([record])
        for name in args.sections:
            print(f"{time.monotonic() - start_time:.0f} s: measuring {name}", file=sys.stderr)
            markdown = "\n".join(
                table.format_markdown() for table in SECTIONS[name](workload, args.time_scale)
            )
            print(markdown, flush=True)
            if args.page:
                _replace_section(args.page, name, markdown)
    except InputError as error:
        parser.error(str(error))


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m benchmarks.speed", description=__doc__)
    add = parser.add_argument
    add("directories", nargs="+", type=Path, metavar="DIRECTORY", help="a data set in BEIR's layout")
    add("--sections", nargs="+", choices=SECTIONS, default=list(SECTIONS), help="default: all")
    add("--page", type=Path, metavar="FILE", help="also write the tables between that page's markers")
    add("--questions", type=int, default=40, metavar="N", help="from each set (default: %(default)s)")
    add("--only", choices=RETRIEVERS, help="use one retriever")
    add("--time-scale", type=float, default=1.0, metavar="X", help="multiplies every sleep, for a trial run")
    add("--cache", type=Path, default=user_cache_path("fanfuse") / "benchmarks", metavar="DIRECTORY")
    return parser


def _replace_section(page: Path, section: str, markdown: str) -> None:
    before, start_marker, rest = page.read_text(encoding="utf-8").partition(f"<!-- {section} -->\n")
    _, end_marker, after = rest.partition("<!-- end -->")
    if not end_marker:
        raise InputError(f"{page} needs the lines <!-- {section} --> and <!-- end -->.")
    page.write_text(f"{before}{start_marker}{markdown}\n{end_marker}{after}", encoding="utf-8")


if __name__ == "__main__":
    main()
