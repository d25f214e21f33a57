"""Starts a real llama-server on a loopback port."""

import http.client
import subprocess
import tempfile
import time
from contextlib import closing, contextmanager

from tests.support.programs import find_free_port, require_program

SMALLEST_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_START_SECONDS = 180


@contextmanager
def run_llama_server(model=SMALLEST_MODEL, *, slots=1, context=4096, threads=1, arguments=()):
    """Yields the base URL. `slots` requests run at once, each with `context` tokens."""
    program = require_program("llama-server")
    from benchmarks.gguf_file import get_gguf_path  # slow to import, and a skipped test does not need it

    port = find_free_port()
    command = [program, "--model", get_gguf_path(model), "--host", "127.0.0.1", "--port", port]
    command += ["--parallel", slots, "--ctx-size", context * slots, "--threads", threads, *arguments]
    with tempfile.TemporaryFile() as log:
        server = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log)
        try:
            give_up = time.monotonic() + _START_SECONDS
            while not _is_healthy(port):
                if server.poll() is not None or time.monotonic() > give_up:
                    log.seek(0)
                    raise RuntimeError(f"llama-server did not start: {log.read()[-2000:]!r}")
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.kill()
            server.wait()


def _is_healthy(port):
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=5)) as connection:
        try:
            connection.request("GET", "/health")
            return connection.getresponse().status == 200
        except OSError:
            return False
