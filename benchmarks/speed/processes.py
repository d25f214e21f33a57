"""Runs functions in forked processes, which inherit the imports and leave the parent's caches cold."""

import multiprocessing
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection, wait
from typing import Any

from fanfuse.errors import InputError


def run_in_processes(functions: Sequence[Callable[[], Any]], concurrency: int = 1) -> list[Any]:
    """Return the result of each function. Each gets a new process, and `concurrency` run at a time."""
    context = multiprocessing.get_context("fork")
    queued = list(enumerate(functions))
    running: dict[Connection, tuple[int, Any]] = {}
    results = [None] * len(functions)
    try:
        while queued or running:
            while queued and len(running) < concurrency:
                index, function = queued.pop(0)
                receiver, sender = context.Pipe(duplex=False)
                with sender:
                    process = context.Process(target=_send_result, args=(function, sender))
                    process.start()
                running[receiver] = index, process
            for receiver in wait(running):
                index, process = running.pop(receiver)
                results[index] = _receive_result(receiver, process)
    finally:
        for _, process in running.values():
            process.kill()
    return results


def _send_result(function: Callable[[], Any], sender: Connection) -> None:
    try:
        sender.send(function())
    except InputError as error:
        sender.send(error)


def _receive_result(receiver: Connection, process: Any) -> Any:
    try:
        with receiver:
            result = receiver.recv()
    except EOFError:
        raise RuntimeError("A benchmark process failed; its traceback is on stderr.") from None
    finally:
        process.join()
    if isinstance(result, InputError):
        raise result
    return result
