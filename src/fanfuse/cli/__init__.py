"""The `fanfuse` command."""

from fanfuse.cli.program import main

__all__ = ["main"]
