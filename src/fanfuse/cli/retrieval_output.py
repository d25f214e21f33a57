"""Prints a retrieval: its queries, scopes, failures and passages."""

import json
import textwrap
from collections.abc import Generator, Sequence
from contextlib import closing

from fanfuse.cli.terminal import Terminal
from fanfuse.retrieval.result import Retrieval
from fanfuse.text.sanitization import make_excerpt
from fanfuse.types import Hit, Passage, Query

_LINE_CHARS = 200
_LOCATION_CHARS = 1000


def show_retrieval(events: Generator[Query | Retrieval], terminal: Terminal, *, explain: bool) -> None:
    printer = QueryPrinter(terminal)
    with closing(events):
        while not isinstance(retrieval := next(events), Retrieval):
            printer.show_query(retrieval)
    show_summary(retrieval, terminal, explain=explain)
    for note in retrieval.notes:
        terminal.print_note(note)
    show_ambiguous_records(retrieval.hits, terminal)
    terminal.write_heading("Passages" if retrieval.hits else "No passages were found.")
    for number, hit in enumerate(retrieval.hits, 1):
        terminal.write(f"  [{number}] {format_location(hit.passage)}\n", "bold")
        terminal.write(textwrap.indent(hit.passage.text.strip(), " " * 6) + "\n")


class QueryPrinter:
    """Lists the question and each planned query once, as its search starts."""

    def __init__(self, terminal: Terminal) -> None:
        self._terminal = terminal
        self._texts: set[str] = set()
        self._heading = "Searches"

    def start_round(self, heading: str) -> None:
        """Print `heading` before the next query, if there is one."""
        self._heading = f"\n{heading}"

    def show_query(self, query: Query) -> None:
        if query.kind in ("merged", "feedback") or query.text in self._texts:
            return
        if self._heading:
            self._terminal.write(f"{self._heading}\n", "bold")
            self._heading = ""
        self._texts.add(query.text)
        self._terminal.write(f"  {make_excerpt(query.text, _LINE_CHARS)}\n")


def show_summary(retrieval: Retrieval, terminal: Terminal, *, explain: bool) -> None:
    """Print what follows the list of queries."""
    if derived_count := sum(query.kind in ("merged", "feedback") for query in retrieval.queries):
        terminal.write(f"  and {derived_count} more, built from these and from the first hits\n", "dim")
    if retrieval.skipped_llm:
        terminal.write(f"  No sub-queries were needed: {retrieval.skipped_llm}\n", "dim")
    _show_scopes(retrieval, terminal)
    show_failures(retrieval, terminal)
    if explain:
        terminal.write_heading("Ranking")
        terminal.write(f"{retrieval.explain()}\n")


def show_failures(retrieval: Retrieval, terminal: Terminal) -> None:
    for failure in dict.fromkeys(map(str, retrieval.failures)):
        terminal.print_warning(f"Failed: {failure}")


def show_ambiguous_records(hits: Sequence[Hit], terminal: Terminal) -> None:
    if ambiguous := [hit for hit in hits if hit.ambiguous is not None]:
        terminal.write_heading("Several records share a code in the question")
    for hit in ambiguous:
        differences = ", ".join(f"{name} = {value}" for name, value in (hit.ambiguous or {}).items())
        location = format_location(hit.passage)
        terminal.write(f"  {hit.pinned}: {location} ({make_excerpt(differences, _LINE_CHARS)})\n")


def format_location(passage: Passage) -> str:
    metadata = passage.metadata
    parts = (f"{name} {metadata[name]}" for name in ("sheet", "page", "row") if name in metadata)
    return make_excerpt(", ".join([metadata["source"], *parts]), _LOCATION_CHARS)


def _show_scopes(retrieval: Retrieval, terminal: Terminal) -> None:
    if retrieval.scopes:
        terminal.write_heading("Scopes")
    for scope in retrieval.scopes:
        name = make_excerpt(scope.text, _LINE_CHARS)
        if scope.where is None:
            terminal.write(f"  {name}: nothing in these files matches\n", "yellow")
        else:
            condition = json.dumps(scope.where.to_dict(), ensure_ascii=False)
            terminal.write(f"  {name}: {make_excerpt(condition, _LINE_CHARS)}\n")
