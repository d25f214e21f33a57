"""Starts a real PostgreSQL on loopback."""

import secrets
import signal
import subprocess
from contextlib import contextmanager

import psycopg

from tests.support.programs import find_free_port, require_program, skip_missing
from tests.support.server_process import (
    UNPRIVILEGED,
    chown_to_server_user,
    create_server_directory,
    get_shared_server,
    run_server,
)


def get_postgres_url():
    """The URL of the server that all tests share. The first call starts it."""
    return get_shared_server(postgres_server)


@contextmanager
def postgres_server():
    """Yields a SQLAlchemy URL for the psycopg driver."""
    initdb, postgres, pg_isready = map(require_program, ("initdb", "postgres", "pg_isready"))
    port, password = find_free_port(), secrets.token_hex()

    def is_ready():
        return subprocess.run([pg_isready, "-q", "-h", "127.0.0.1", "-p", str(port)]).returncode == 0

    with create_server_directory() as directory:
        (directory / "password").write_text(password)
        chown_to_server_user(directory)
        account = ["--username=postgres", "--auth=scram-sha-256", "--pwfile=password"]
        create = [initdb, "-D", "data", "--encoding=UTF8", "--no-locale", "--no-sync", *account]
        subprocess.run(create, cwd=directory, check=True, stdout=subprocess.DEVNULL, **UNPRIVILEGED)
        command = [postgres, "-D", "data", "-F", "-h", "127.0.0.1", "-p", str(port), "-k", ""]
        with run_server(command, directory, is_ready, signal.SIGINT):
            address = f"postgres:{password}@127.0.0.1:{port}/postgres"
            with psycopg.connect(f"postgresql://{address}") as connection:
                if not connection.execute(
                    "SELECT 1 FROM pg_available_extensions WHERE name = 'vector'"
                ).fetchone():
                    skip_missing("pgvector")
            yield f"postgresql+psycopg://{address}"
