"""Results go to stdout; progress and warnings go to stderr. No text is ever read as markup."""

import json
import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from fanfuse.errors import require_extra
from fanfuse.text.sanitization import strip_control_characters

with require_extra("cli"):
    from rich import progress as bars
    from rich.console import Console
    from rich.text import Text

# Where stderr is a file, work that takes longer than this gets a line, and then one each interval.
_FIRST_LINE_DELAY_SECONDS = 1.0
_LINE_INTERVAL_SECONDS = 10.0


class Terminal:
    def __init__(self) -> None:
        self.out = Console(markup=False, emoji=False, highlight=False)
        self._err = Console(markup=False, emoji=False, highlight=False, stderr=True)
        # The commands print these loggers' events themselves, as skipped files and failures.
        for name in ("pypdf", "fanfuse"):
            logger = logging.getLogger(name)
            logger.handlers = logger.handlers or [logging.NullHandler()]
        for name in ("fanfuse.stores", "fanfuse.index"):
            logging.getLogger(name).handlers = [logging.StreamHandler()]

    def write(self, text: str, style: str = "") -> None:
        """Write `text` to stdout and flush it. No newline is added."""
        text = strip_control_characters(text)
        if style:
            with self.out.capture() as styled:  # rich would turn a closed pipe into exit code 1
                self.out.out(text, style=style, end="")
            text = styled.get()
        sys.stdout.write(text)
        sys.stdout.flush()

    def write_heading(self, heading: str) -> None:
        self.write(f"\n{heading}\n", "bold")

    def print_json(self, value: Any) -> None:
        self.write(json.dumps(value, indent=2) + "\n")

    def print_note(self, message: str) -> None:
        self._err.out(strip_control_characters(message), style="dim")

    def print_warning(self, message: str) -> None:
        self._err.out(strip_control_characters(message), style="yellow")

    @contextmanager
    def show_spinner(self, label: str) -> Iterator[None]:
        """Show `label` during work of unknown length."""
        if self._err.is_interactive:
            with self._create_progress(label, bars.SpinnerColumn(), bars.TimeElapsedColumn()):
                yield
        else:
            self.print_note(f"{label}...")
            yield

    @contextmanager
    def show_progress(self, label: str) -> Iterator[Callable[[int, int], None]]:
        """Yield a callback `(done, total)`."""
        if self._err.is_interactive:
            columns = bars.BarColumn(), bars.MofNCompleteColumn(), bars.TimeRemainingColumn()
            with self._create_progress(label, *columns) as display:
                yield lambda done, total: display.update(display.task_ids[0], completed=done, total=total)
            return
        next_line_time = time.monotonic() + _FIRST_LINE_DELAY_SECONDS

        def report_progress(done: int, total: int) -> None:
            nonlocal next_line_time
            if time.monotonic() >= next_line_time:
                next_line_time = time.monotonic() + _LINE_INTERVAL_SECONDS
                self.print_note(f"{label}: {done:,} of {total:,}")

        yield report_progress

    def _create_progress(self, label: str, *columns: bars.ProgressColumn) -> bars.Progress:
        display = bars.Progress(
            bars.RenderableColumn(Text(strip_control_characters(label))),
            *columns,
            console=self._err,
            transient=True,
            redirect_stdout=False,
            refresh_per_second=5,
        )
        display.add_task("", total=None)
        return display
