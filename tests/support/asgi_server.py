"""Serves an ASGI application with uvicorn on a loopback port, in a thread."""

import asyncio
import socket
import threading
from contextlib import contextmanager

import uvicorn

THREAD_NAME = "asgi-server"


@contextmanager
def serve_app(app, loop_factory=asyncio.new_event_loop):
    """Yield the URL. The application runs on the loop that `loop_factory` returns."""
    config = uvicorn.Config(app, log_config=None, lifespan="off", ws="none", timeout_graceful_shutdown=5)
    server = uvicorn.Server(config)
    with socket.create_server(("127.0.0.1", 0), backlog=2048) as listener:
        thread = threading.Thread(
            target=lambda: asyncio.run(server.serve([listener]), loop_factory=loop_factory),
            name=THREAD_NAME,
            daemon=True,
        )
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()
