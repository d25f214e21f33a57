"""Measures what the HTTP server adds to the time to the first token, with all chats arriving at once.

The LLM endpoints, the server and the client each have a process. The baseline is the same `Answerer`,
called directly.
"""

import argparse
import asyncio
import gc
import json
import multiprocessing
import random
import socket
import statistics
import time
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from multiprocessing.connection import Connection
from pathlib import Path

import psutil
import uvicorn

from fanfuse import Answerer, Fanout, OpenAIChat, Passage
from fanfuse.server import create_app
from tests.support.endpoint import Endpoint

_KEY = "benchmark-key"
_PLAN = "return period for unused parts\nrefund method\n"
_ANSWER = "Unused parts can be returned within 30 days [1]. The refund goes to the original card [2]. " * 3
_QUESTION = "Can I send back a part that I have not used?"
_HELP_DIRECTORY = Path(__file__).parents[2] / "examples/shop/help"


def _create_passages() -> list[Passage]:
    """Return distinct passages of about 1,000 characters."""
    words = " ".join(path.read_text(encoding="utf-8") for path in sorted(_HELP_DIRECTORY.iterdir())).split()
    return [
        Passage(
            " ".join(random.Random(n).choices(words, k=180)), str(n), {"source": f"help-{n}.md", "page": n}
        )
        for n in range(100)
    ]


def _build_answerer(planner_url: str, writer_url: str, search_seconds: float) -> Answerer:
    passages = _create_passages()

    async def search(query: str, k: int) -> list[Passage]:
        await asyncio.sleep(search_seconds)
        return passages[len(query) % 20 :][:k]

    fanout = Fanout(search, OpenAIChat("mock", planner_url), mode="full", plan_cache_size=0)
    return Answerer(fanout, OpenAIChat("mock", writer_url))


def _run_endpoints(pipe: Connection, first_token: float, tokens_per_second: float) -> None:
    options = {"first_token": first_token, "tokens_per_second": tokens_per_second, "keep_log": False}
    with Endpoint(_PLAN, **options) as planner, Endpoint(_ANSWER, **options) as writer:
        pipe.send((planner.url, writer.url))
        pipe.recv()


def _run_server(listener: socket.socket, *arguments: object) -> None:
    app = create_app(_build_answerer(*arguments), _KEY)
    gc.freeze()
    # The event loop and HTTP parser that the server extra installs, whatever else is present.
    uvicorn.Server(uvicorn.Config(app, log_config=None, loop="asyncio", http="httptools", ws="none")).run(
        [listener]
    )


async def _chat_directly(answerer: Answerer, question: str) -> float:
    """Return when the first text arrived, after reading the whole answer."""
    async with aclosing(answerer.aevents(question)) as events:
        return min([time.perf_counter() async for event in events if isinstance(event, str)])


async def _chat_over_http(port: int, question: str) -> float:
    """The same over a new connection. A bare socket keeps a client library's CPU time out of the figure."""
    body = json.dumps({"messages": [{"role": "user", "content": question}], "stream": True})
    headers = (
        f"Host: localhost\r\nAuthorization: Bearer {_KEY}\r\nContent-Length: {len(body)}\r\nConnection: close"
    )
    reader, writer = await asyncio.open_connection("127.0.0.1", port, limit=2**20)
    writer.write(f"POST /v1/chat/completions HTTP/1.1\r\n{headers}\r\n\r\n{body}".encode())
    await reader.readuntil(b'"content": "' + _ANSWER[:1].encode())
    arrived_at = time.perf_counter()
    if b"data: [DONE]" not in await reader.read():
        raise RuntimeError("The server did not finish an answer.")
    writer.close()
    return arrived_at


async def _compare(
    chats: dict[str, tuple[Callable[[str], Awaitable[float]], psutil.Process]], concurrency: int, rounds: int
) -> dict[str, tuple[float, float, float]]:
    """Return the median and 95th percentile in seconds, and CPU seconds a chat. Rounds alternate."""
    latencies = {name: [] for name in chats}
    cpu_seconds = dict.fromkeys(chats, 0.0)
    for round_index in range(rounds + 1):
        for name, (chat, process) in chats.items():
            cpu_before, started = sum(process.cpu_times()[:2]), time.perf_counter()
            arrivals = await asyncio.gather(*map(chat, [_QUESTION] * concurrency))
            if round_index:  # the first round warms up
                latencies[name] += [arrived_at - started for arrived_at in arrivals]
                cpu_seconds[name] += sum(process.cpu_times()[:2]) - cpu_before
    return {
        name: (
            statistics.median(values),
            statistics.quantiles(values, n=20)[-1],
            cpu_seconds[name] / len(values),
        )
        for name, values in latencies.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed.serving", description=__doc__)
    parser.add_argument("--concurrency", type=int, default=50)
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--first-token", type=float, default=0.4, help="seconds, for each LLM request")
    parser.add_argument("--tokens-per-second", type=float, default=60)
    parser.add_argument("--search-seconds", type=float, default=0.1)
    args = parser.parse_args()
    context = multiprocessing.get_context("fork")
    pipe, child_pipe = context.Pipe()
    pace = (args.first_token, args.tokens_per_second)
    context.Process(target=_run_endpoints, args=(child_pipe, *pace), daemon=True).start()
    arguments = (*pipe.recv(), args.search_seconds)
    with socket.create_server(("127.0.0.1", 0), backlog=2048) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # as in `fanfuse serve`
        server = context.Process(target=_run_server, args=(listener, *arguments), daemon=True)
        server.start()
        port = listener.getsockname()[1]
    answerer = _build_answerer(*arguments)
    gc.freeze()
    chats = {
        "direct": (lambda question: _chat_directly(answerer, question), psutil.Process()),
        "HTTP": (lambda question: _chat_over_http(port, question), psutil.Process(server.pid)),
    }
    results = asyncio.run(_compare(chats, args.concurrency, args.rounds))
    print(f"| {args.concurrency} chats at once | First token, median | 95th percentile | CPU time a chat |")
    print("|---|---|---|---|")
    for name, (median, p95, cpu) in results.items():
        print(f"| {name} | {median:.3f} s | {p95:.3f} s | {1000 * cpu:.1f} ms |")
    added = (f"{http / direct - 1:+.1%}" for direct, http in zip(*results.values(), strict=True))
    print(f"| added | {' | '.join(added)} |")


if __name__ == "__main__":
    main()
