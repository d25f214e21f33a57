"""Writes files that only their owner can read, and memory-maps arrays from them."""

import json
import mmap
import os
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray


def create_private_directory(path: Path) -> None:
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    path.chmod(0o700)  # it may exist with another mode; fails if another user owns it


def create_private_file(path: Path) -> BinaryIO:
    return open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600))


def save_arrays(path: Path, arrays: Sequence[NDArray[Any]]) -> list[NDArray[Any]]:
    """Write a line of JSON with each array's type and length, the arrays, and a CRC-32 of both.

    Return the arrays as mapped from the file, so that the caller can release its own.
    """
    header = json.dumps([[array.dtype.str, len(array)] for array in arrays]).encode() + b"\n"
    parts = [header, *(array.tobytes() for array in arrays)]
    content = b"".join(part.ljust(_align(len(part)), b"\0") for part in parts)
    path.unlink(missing_ok=True)  # truncating it would crash a process that has it mapped
    with create_private_file(path) as file:
        file.write(content + zlib.crc32(content).to_bytes(4))
    if (saved := load_arrays(path)) is None:
        raise OSError(f"{path} could not be read back")
    return saved


def load_arrays(path: Path) -> list[NDArray[Any]] | None:
    """Return None if the file is missing or fails its checksum. The arrays outlive the file's deletion."""
    try:
        with path.open("rb") as file:
            content = file.read()
            if len(content) <= 4 or zlib.crc32(content[:-4]) != int.from_bytes(content[-4:]):
                return None
            # Windows cannot delete a mapped file, so there the arrays stay in memory.
            is_mapped = os.name == "posix"
            buffer = (
                mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ, trackfd=False) if is_mapped else content
            )
    except FileNotFoundError:
        return None
    offset = content.index(b"\n") + 1
    arrays = []
    for dtype, length in json.loads(content[:offset]):
        arrays.append(np.frombuffer(buffer, dtype, length, _align(offset)))
        offset = _align(offset) + arrays[-1].nbytes
    return arrays


def _align(offset: int) -> int:
    return offset + -offset % 8
