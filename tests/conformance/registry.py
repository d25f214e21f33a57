"""The stores under test. Each `*_stores.py` module in this directory lists its own in `STORES`."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, Literal


@dataclass(frozen=True)
class Store:
    name: str
    build: Callable[[Path], Any]
    """Given an empty directory, returns a retriever over `corpus.PASSAGES`. Called once a session."""
    framework: Literal["core", "langchain", "llama_index"]
    has_pushdown: bool = True
    """Whether the store itself applies an equality filter on a string."""


def load_stores():
    paths = sorted(Path(__file__).parent.glob("*_stores.py"))
    return [store for path in paths for store in import_module(f"tests.conformance.{path.stem}").STORES]
