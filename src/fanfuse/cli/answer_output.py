"""Prints an answer as it streams: the queries, the text, its evidence and status, and last its sources."""

from collections.abc import Collection, Generator, Iterator, Sequence
from contextlib import closing
from itertools import chain

from fanfuse.cli.retrieval_output import QueryPrinter, format_location, show_ambiguous_records, show_summary
from fanfuse.cli.terminal import Terminal
from fanfuse.errors import LLMError
from fanfuse.generation.answer import Answer, Claim, Context
from fanfuse.generation.answerer import Event
from fanfuse.text.sanitization import make_excerpt
from fanfuse.types import Hit, Query

_CLAIM_CHARS = 200
_QUOTE_CHARS = 400
_EXCERPT_CHARS = 96
_STATUS_LINES = {
    "answered": ("answered", "dim"),
    "partial": ("partial (the sources cover only a part of the question)", "yellow"),
    "not_found": ("not found in the sources", "yellow"),
    "chat": ("chat (nothing needed searching)", "dim"),
}


def show_answer(events: Generator[Event], terminal: Terminal, *, explain: bool) -> Answer:
    printer = QueryPrinter(terminal)
    sources: Sequence[Hit] = ()
    with closing(events):
        try:
            event = next(events)
            while isinstance(event, Query | Context):  # a second round repeats both
                if isinstance(event, Query):
                    printer.show_query(event)
                    event = next(events)
                    continue
                sources = event.sources
                show_summary(event.retrieval, terminal, explain=explain)
                for note in event.notes:
                    terminal.print_warning(note)
                with terminal.show_spinner("Writing the answer"):
                    event = next(events)
                printer.start_round("Further searches")
            answer = _show_text(chain([event], events), terminal)
        except LLMError:
            if sources:  # the text so far may cite them
                _list_sources("Sources (all that the model was given)", sources, terminal)
            raise
    _show_claims(answer.claims, terminal)
    show_ambiguous_records(answer.retrieval.hits, terminal)
    status, style = _STATUS_LINES[answer.status]
    terminal.write(f"\nStatus: {status}\n", style)
    if answer.unmatched:
        terminal.print_warning(f"The model also cited {answer.unmatched}, which it was not given.")
    _show_sources(answer, terminal)
    return answer


def _show_text(events: Iterator[Event], terminal: Terminal) -> Answer:
    terminal.write_heading("Answer")
    try:
        while not isinstance(event := next(events), Answer):
            terminal.write(str(event))
    finally:
        terminal.write("\n")
    return event


def _show_claims(claims: Sequence[Claim], terminal: Terminal) -> None:
    if claims:
        terminal.write_heading("Evidence (the closest words in the sources, not proof)")
    for claim in claims:
        terminal.write(f"  {make_excerpt(claim.text, _CLAIM_CHARS)}\n")
        for evidence in claim.evidence:
            terminal.write(
                f'      [{evidence.number}] "{make_excerpt(evidence.quote, _QUOTE_CHARS)}"\n', "cyan"
            )
        if not claim.evidence:
            terminal.write("      No source matches this sentence.\n", "yellow")
        for label, values in (
            ("Unsupported (in no source)", claim.unsupported),
            ("Not in the quotes (elsewhere in the sources)", claim.unquoted),
        ):
            if values:
                terminal.write(f"      {label}: {make_excerpt('; '.join(values), _QUOTE_CHARS)}\n", "yellow")


def _show_sources(answer: Answer, terminal: Terminal) -> None:
    numbers = {citation.number for citation in answer.citations}
    numbers.update(evidence.number for claim in answer.claims for evidence in claim.evidence)
    if numbers:
        heading = "Sources" if answer.citations else "Sources (of the quotes; the model cited none)"
        _list_sources(heading, answer.sources, terminal, numbers)
    elif answer.sources:
        _list_sources("Sources (the model was given these, and cited none)", answer.sources, terminal)


def _list_sources(
    heading: str, sources: Sequence[Hit], terminal: Terminal, numbers: Collection[int] | None = None
) -> None:
    terminal.write_heading(heading)
    for number, hit in enumerate(sources, 1):
        if numbers is None or number in numbers:
            terminal.write(f"  [{number}] {format_location(hit.passage)}\n")
            terminal.write(f"      {make_excerpt(hit.passage.text, _EXCERPT_CHARS)}\n", "dim")
