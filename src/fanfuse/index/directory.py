"""Locates, locks and prunes the index directories in the cache."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from filelock import FileLock

from fanfuse.cache_directory import get_cache_directory
from fanfuse.index.manifest import delete_unreferenced_files, read_manifest, write_manifest
from fanfuse.index.storage import create_private_directory, create_private_file


def get_indexes_directory() -> Path:
    return get_cache_directory() / "indexes"


@contextmanager
def lock_index_directory(paths: Sequence[Path]) -> Iterator[Path]:
    """Yield the directory of the index of `paths`, once no other thread or process holds it."""
    # A passage's source has the path as given, and its document id depends on the real path.
    key = json.dumps([[os.fspath(path), os.path.realpath(path)] for path in paths])
    directory = get_indexes_directory() / hashlib.sha256(key.encode()).hexdigest()[:32]
    create_private_directory(directory.parent)
    # If the cache is inside a repository or an indexed directory, neither may take in its files.
    if not (ignore_file := directory.with_name(".gitignore")).exists():
        with create_private_file(ignore_file) as file:
            file.write(b"*\n")
    with _create_lock(directory):
        create_private_directory(directory)
        yield directory


def prune_deleted_files() -> None:
    """In each index that is not locked, drop the shards that hold a file which no longer exists."""
    for directory in get_indexes_directory().glob("[0-9a-f]" * 32):
        with suppress(OSError), _create_lock(directory).acquire(blocking=False):
            manifest = read_manifest(directory)
            shards = [s for s in manifest.shards if all(os.path.exists(file.real_path) for file in s.files)]
            if not shards:
                shutil.rmtree(directory)
                continue
            if len(shards) < len(manifest.shards):
                write_manifest(directory, manifest := replace(manifest, shards=shards, is_pruned=True))
            delete_unreferenced_files(directory, manifest)


def _create_lock(directory: Path) -> FileLock:
    """The operating system releases the lock when its process dies."""
    return FileLock(directory.with_name(f".{directory.name}.lock"), mode=0o600)
