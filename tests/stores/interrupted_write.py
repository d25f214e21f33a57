"""Runs code in a process that gets a signal between one of its database writes and the commit."""

import subprocess
import sys

from tests.support.samples import ROOT

_SET_UP = """
import signal, sqlite3
from functools import partial

signal.signal(signal.SIGINT, signal.default_int_handler)
writes = []

class Connection(sqlite3.Connection):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.execute("PRAGMA cache_size = 1")  # so that uncommitted pages reach the file

    def __exit__(self, *error):
        if self.in_transaction:
            writes.append(1)
            if len(writes) == {write}:
                signal.raise_signal({signal})
        return super().__exit__(*error)

sqlite3.connect = partial(sqlite3.connect, factory=Connection)
"""


def run_until_write(code, write, signal):
    program = _SET_UP.format(write=write, signal=int(signal)) + code
    process = subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True, text=True)
    assert process.returncode == -signal, process.stderr
