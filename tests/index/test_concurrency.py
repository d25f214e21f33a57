"""Kills and concurrent processes. Each scenario forks from a fresh interpreter, which has no threads."""

import os
import subprocess
import sys

import pytest

from tests.support.samples import ROOT

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")

PRELUDE = """
import itertools, os, shutil, signal, sys, traceback
from pathlib import Path
from fanfuse.index import manifest, open_index, read_index, storage, updater

updater._SEGMENT_CHARS = 300
docs, cache = Path(sys.argv[1]), Path(os.environ["FANFUSE_CACHE_DIR"])

def write_files(version):
    shutil.rmtree(docs, ignore_errors=True)
    docs.mkdir()
    (docs / "same.txt").write_text("lamp same " * 30)
    (docs / f"only{version}.txt").write_text(f"lamp only{version}")
    (docs / "rows.jsonl").write_text("".join(f'{{"text": "lamp v{version} r{n}"}}\\n' for n in range(5)))

def assert_current():
    actual, expected = open_index(docs), read_index(docs)
    assert list(actual.passages) == list(expected.passages)
    assert actual.keyword("lamp v1 same", 20) == expected.keyword("lamp v1 same", 20)

def assert_no_orphans():
    (directory,) = (path for path in (cache / "indexes").iterdir() if path.is_dir())
    names = manifest.read_manifest(directory).list_segment_names()
    assert len(list(directory.iterdir())) == 1 + 2 * len(names)

def start_process(function):
    if (pid := os.fork()) == 0:
        try:
            function()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    return pid

def wait_for_exit(pid):
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
"""


def run_scenario(code, tmp_path):
    process = subprocess.run(
        [sys.executable, "-W", "ignore::DeprecationWarning", "-c", PRELUDE + code, tmp_path / "docs"],
        cwd=ROOT,
        env=os.environ | {"FANFUSE_CACHE_DIR": str(tmp_path / "cache")},
        capture_output=True,
        text=True,
    )
    assert (process.returncode, process.stderr) == (0, "")
    return process.stdout


@pytest.mark.parametrize("is_first_build", [True, False])
def test_kill_at_any_file_operation_leaves_nothing_that_is_misread(is_first_build, tmp_path):
    code = f"""
def update_until(step):
    steps, create_file = itertools.count(), storage.create_private_file

    def kill_at_step(event, arguments):
        is_in_cache = event in ("open", "os.rename", "os.remove") and str(cache) in str(arguments[0])
        if (is_in_cache or event == "created") and next(steps) == step:
            if event == "created":
                os.write(arguments[0].fileno(), b"half a file")
            os.kill(os.getpid(), signal.SIGKILL)

    def create_and_report(path):
        sys.audit("created", file := create_file(path))
        return file

    storage.create_private_file = manifest.create_private_file = create_and_report
    sys.addaudithook(kill_at_step)
    open_index(docs)

for step in itertools.count():
    shutil.rmtree(cache, ignore_errors=True)
    if not {is_first_build}:
        write_files(0)
        open_index(docs)
    write_files(1)
    exit_code = wait_for_exit(start_process(lambda: update_until(step)))
    assert_current()
    assert_no_orphans()
    if exit_code != -signal.SIGKILL:
        break
print(exit_code, step)
"""
    exit_code, kill_count = map(int, run_scenario(code, tmp_path).split())
    assert exit_code == 0
    assert kill_count > 20


def test_concurrent_processes_read_each_file_once_and_agree(tmp_path):
    code = """
stream_passages = updater.stream_passages
updater.stream_passages = lambda file, **options: os.write(1, b"read ") and stream_passages(file, **options)
for version in range(5):
    write_files(version)
    pids = [start_process(assert_current) for _ in range(4)]
    assert list(map(wait_for_exit, pids)) == [0] * 4
    assert_no_orphans()
"""
    assert run_scenario(code, tmp_path).count("read") == 3 + 4 * 2
