"""Prints the quality tables and then the speed tables, for the same data sets."""

import argparse
import subprocess
import sys
from collections.abc import Sequence

_PACKAGES = ("benchmarks.quality", "benchmarks.speed")


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        description=__doc__,
        epilog=f"The options --only, --questions and --cache are passed to {' and '.join(_PACKAGES)}.",
    )
    parser.add_argument("directories", nargs="+", metavar="DIRECTORY", help="a data set in BEIR's layout")
    for name in ("--only", "--questions", "--cache"):
        parser.add_argument(name)
    options = vars(parser.parse_args(arguments))
    forwarded = options.pop("directories")
    forwarded += [f"--{name}={value}" for name, value in options.items() if value is not None]
    # Each has its own process, so that the first does not fill the caches of the second.
    for package in _PACKAGES:
        if exit_code := subprocess.call([sys.executable, "-m", package, *forwarded]):
            sys.exit(exit_code)


if __name__ == "__main__":
    main()
