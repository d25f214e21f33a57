"""Locates the programs that tests of real servers need."""

import os
import shutil
import socket

import pytest


def skip_missing(name):
    """Skip the test, except in CI, which installs everything."""
    if os.environ.get("CI"):
        pytest.fail(f"{name} must be installed in CI")
    pytest.skip(f"{name} is not installed")


def require_program(name):
    return shutil.which(name) or skip_missing(name)


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
