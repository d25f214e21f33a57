"""`fanfuse serve`: files in, an OpenAI-compatible chat backend and a chat page out."""

import gc
import ipaddress
import json
import logging
import os
import secrets
import socket
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fanfuse.arguments import check_count
from fanfuse.cli.options import add_answer_arguments
from fanfuse.errors import ConfigError, require_extra

_SHUTDOWN_TIMEOUT_SECONDS = 5
# A local model writes one answer at a time, so a long queue would only run into timeouts.
_LOCAL_MODEL_CONCURRENCY, _ENDPOINT_CONCURRENCY = 8, 256


def add_arguments(parser: ArgumentParser) -> None:
    add_answer_arguments(parser)
    group = parser.add_argument_group(
        "server", "Every request needs a key: FANFUSE_SERVER_KEY, or else one that the command prints."
    )
    group.add_argument(
        "--port", metavar="N", type=int, default=8000, help="0 picks a free one (default: %(default)s)"
    )
    group.add_argument("--host", default="127.0.0.1", help="the address to bind (default: %(default)s)")
    group.add_argument(
        "--keys",
        metavar="FILE",
        type=Path,
        help="accept only the keys in this JSON object, which maps each to its filter or to null",
    )
    group.add_argument(
        "--max-concurrent-requests",
        metavar="N",
        type=int,
        help=f"more get HTTP 429 (default: {_ENDPOINT_CONCURRENCY} with --base-url, "
        f"else {_LOCAL_MODEL_CONCURRENCY})",
    )


def run(args: Namespace) -> int:
    # Imported here, so that --help is quick and needs no extra.
    with require_extra("server"):
        import uvicorn

        from fanfuse.cli import components
        from fanfuse.cli.terminal import Terminal
        from fanfuse.server import create_app
        from fanfuse.server.keys import KEY_VARIABLE, KeyStore

    # The keys, limits and port are checked before the slow steps.
    keys = _read_keys(args.keys, args.paths) if args.keys else os.environ.get(KEY_VARIABLE, "").strip()
    generated_key = "" if keys else secrets.token_urlsafe(24)
    KeyStore(keys or generated_key)
    concurrency = args.max_concurrent_requests
    if concurrency is None:
        concurrency = _ENDPOINT_CONCURRENCY if args.base_url else _LOCAL_MODEL_CONCURRENCY
    check_count("--max-concurrent-requests", concurrency, 1, 1_000_000)
    terminal = Terminal()
    with _bind_socket(args.host, args.port) as listener:
        answerer, _ = components.open_answerer(args, terminal)
        app = create_app(answerer, keys or generated_key, max_concurrent_requests=concurrency)
        host, port = listener.getsockname()[:2]
        address = ipaddress.ip_address(host)
        if not address.is_loopback:
            terminal.print_warning("Other machines can connect, and without TLS. Put a proxy in front.")
        host = "localhost" if address.is_unspecified else f"[{host}]" if address.version == 6 else host
        url = f"http://{host}:{port}"
        # A browser never sends the fragment. A key that the user supplied is never printed.
        terminal.write(f"Chat page: {url}/{generated_key and f'#{generated_key}'}\n")
        terminal.write(f"Base URL:  {url}/v1\n")
        terminal.write(f"API key:   {generated_key or f'from {args.keys or KEY_VARIABLE}'}\n")
        logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
        logging.getLogger("uvicorn.error").addFilter(_is_not_cancellation)
        gc.freeze()  # each full collection would otherwise pause all chats to scan the index and the models
        config = uvicorn.Config(
            app, log_config=None, ws="none", timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_SECONDS
        )
        uvicorn.Server(config).run([listener])
    return 0


def _is_not_cancellation(record: logging.LogRecord) -> bool:
    """uvicorn logs a traceback for each request that it cancels at shutdown."""
    from asyncio import CancelledError  # too slow to import for --help

    return not (record.exc_info and isinstance(record.exc_info[1], CancelledError))


def _read_keys(path: Path, served_paths: Sequence[str]) -> dict[str, Any]:
    if any(path.resolve().is_relative_to(Path(served).expanduser().resolve()) for served in served_paths):
        raise ConfigError(f"--keys {path} is among the served files, so an answer could quote it. Move it.")
    try:
        keys = json.loads(path.read_bytes(), object_pairs_hook=_reject_duplicates)
    except (OSError, ValueError, RecursionError) as error:
        raise ConfigError(f"--keys {path} cannot be read as JSON: {error}") from None
    if not isinstance(keys, dict) or not keys:
        raise ConfigError(f'--keys {path} must hold an object such as {{"KEY": {{"tenant": "acme"}}}}.')
    return keys


def _reject_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """`json` would keep the last value, which could widen a filter."""
    if len(fields := dict(pairs)) < len(pairs):
        raise ValueError("an object has the same name twice.")
    return fields


def _bind_socket(host: str, port: int) -> socket.socket:
    check_count("--port", port, 0, 65_535)
    if not host.strip():  # an unset shell variable must not select every interface
        raise ConfigError("--host is empty.")
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        raise ConfigError(f"Cannot listen on --host {host} --port {port}: {error.strerror}") from None
    # Connections inherit this. Without it, Nagle's algorithm delays a token until the last is acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
