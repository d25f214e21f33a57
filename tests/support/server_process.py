"""Runs a real server as an unprivileged user."""

import atexit
import os
import shutil
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

_START_SECONDS = 300
# OpenSearch and PostgreSQL both refuse to run as root.
_NOBODY = 65534
UNPRIVILEGED = {"user": _NOBODY, "group": _NOBODY, "extra_groups": []} if os.geteuid() == 0 else {}
# A global, because a forked child clears `atexit`, and collecting the stack would delete the servers' data.
_shared_servers = ExitStack()


@contextmanager
def create_server_directory():
    """A directory that the server's user can reach, which pytest's own temporary directories are not."""
    with tempfile.TemporaryDirectory(prefix="fanfuse-server-") as directory:
        yield Path(directory)


def chown_to_server_user(directory):
    """Change the owner of `directory` recursively, without following symbolic links."""
    if UNPRIVILEGED:
        for path in (directory, *directory.rglob("*")):
            if not path.is_symlink():
                shutil.chown(path, _NOBODY, _NOBODY)


@contextmanager
def run_server(command, directory, is_ready, stop_signal, env=None):
    log = directory / "output.log"
    with log.open("wb") as output:
        process = subprocess.Popen(
            command,
            cwd=directory,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            **UNPRIVILEGED,
        )
    try:
        deadline = time.monotonic() + _START_SECONDS
        while not is_ready():
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{command[0]} did not start:\n{log.read_text(errors='replace')[-4000:]}")
            time.sleep(0.2)
        yield
    finally:
        process.send_signal(stop_signal)
        process.wait()


@cache
def get_shared_server(start_server):
    """Enter the context manager `start_server()` once, and exit it when the test session ends."""
    atexit.register(_shared_servers.close)
    return _shared_servers.enter_context(start_server())
