"""Parses the command line, runs a subcommand, and turns each error into an exit code."""

import argparse
import atexit
import gc
import io
import os
import sys
from collections.abc import Sequence
from typing import TextIO

from fanfuse.cli import ask, chat, evaluate, search, serve
from fanfuse.cli.options import API_KEY_VARIABLE
from fanfuse.errors import ConfigError, FanfuseError, InputError
from fanfuse.text.sanitization import strip_control_characters

EXIT_FAILURE, EXIT_USAGE, EXIT_INTERRUPTED, EXIT_BROKEN_PIPE = 1, 2, 130, 141

# Imports allocate millions of long-lived objects, which the default threshold rescans many times.
_GC_THRESHOLD = 100_000
_SUBCOMMANDS = (
    ("ask", ask, "Answer a question from your files, with sources."),
    ("search", search, "List the best passages in your files. It needs no LLM."),
    ("chat", chat, "Talk about your files in the terminal."),
    ("serve", serve, "Serve your files as an OpenAI-compatible chat backend, with a chat page."),
    ("eval", evaluate, "Measure whether fan-out helps on your data."),
)


def main(argv: Sequence[str] | None = None) -> int:
    args = _build_parser().parse_args(argv)
    if argv is None:  # called as the entry point, not from another program
        gc.set_threshold(_GC_THRESHOLD)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # for a terminal that cannot show every character
    try:
        exit_code: int = args.run(args)
        sys.stdout.flush()
        return exit_code
    except KeyboardInterrupt:
        return _report_error("interrupted", EXIT_INTERRUPTED)
    except BrokenPipeError:
        _discard_output(sys.stdout)  # or the flush at exit fails again
        return EXIT_BROKEN_PIPE
    except (ConfigError, InputError, ImportError) as error:
        hint = f"\nThe command reads api_key from {API_KEY_VARIABLE}." if "api_key" in str(error) else ""
        return _report_error(f"{error}{hint}", EXIT_USAGE)
    except (FanfuseError, OSError) as error:
        return _report_error(str(error), EXIT_FAILURE)
    finally:
        if argv is None:
            atexit.register(_prepare_exit)  # registered last, so that it runs first


def _prepare_exit() -> None:
    gc.freeze()  # collecting torch's objects would add over a second to the exit
    # Native libraries print diagnostics as they unload, such as triton's "nanobind: leaked" lines.
    sys.stderr.flush()
    _discard_output(sys.stderr)


def _discard_output(stream: TextIO) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="fanfuse", description="Query fan-out RAG: several searches, one fused ranking, a cited answer."
    )
    subparsers = parser.add_subparsers(title="commands", required=True)
    for name, module, summary in _SUBCOMMANDS:
        subparser = subparsers.add_parser(name, help=summary, description=summary)
        module.add_arguments(subparser)
        subparser.set_defaults(run=module.run)
    return parser


def _report_error(message: str, exit_code: int) -> int:
    sys.stderr.write(f"fanfuse: {strip_control_characters(message)}\n")
    return exit_code
