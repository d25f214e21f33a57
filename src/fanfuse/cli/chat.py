"""`fanfuse chat`: a conversation about files, in the terminal."""

import sys
from argparse import ArgumentParser, Namespace
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module

from fanfuse.cli import options
from fanfuse.errors import InputError, LLMError, SearchError
from fanfuse.types import Message

_MAX_HISTORY_MESSAGES = 40
_HELP = "Ask a question. /new starts a new conversation; /exit or Ctrl-D quits."


def add_arguments(parser: ArgumentParser) -> None:
    options.add_explain_argument(parser)
    options.add_answer_arguments(parser)


def run(args: Namespace) -> int:
    from fanfuse.cli.answer_output import show_answer
    from fanfuse.cli.components import open_answerer
    from fanfuse.cli.terminal import Terminal

    terminal = Terminal()
    answerer, _ = open_answerer(args, terminal)
    is_interactive = sys.stdin.isatty()
    if is_interactive:
        terminal.print_note(_HELP)
    history: deque[Message] = deque(maxlen=_MAX_HISTORY_MESSAGES)
    has_failed = False
    for line in filter(None, map(str.strip, _prompt_lines() if is_interactive else sys.stdin)):
        match line.lower():
            case "/exit" | "/quit":
                break
            case "/new":
                history.clear()
                terminal.print_note("Started a new conversation.")
            case "/help":
                terminal.print_note(_HELP)
            case _:
                try:
                    events = answerer.events(line, history=list(history))
                    answer = show_answer(events, terminal, explain=args.explain)
                    history += [
                        {"role": "user", "content": line},
                        {"role": "assistant", "content": answer.text},
                    ]
                except (InputError, LLMError, SearchError) as error:
                    terminal.print_warning(f"fanfuse: {error}")
                    has_failed = True
                except KeyboardInterrupt:
                    if not is_interactive:
                        raise
                    terminal.print_warning("Cancelled.")
                terminal.write("\n")
    return int(has_failed and not is_interactive)


def _prompt_lines() -> Iterator[str]:
    with suppress(ImportError):
        import_module("readline")  # gives input() line editing and the arrow keys' history
    with suppress(EOFError):
        while True:
            yield input("> ")
    sys.stdout.write("\n")
