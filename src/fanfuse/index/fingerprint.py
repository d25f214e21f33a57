"""Detects whether a file has changed since it was read."""

import hashlib
import stat
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

# File systems round timestamps by up to 2 s, so a file this new can change again and keep its status.
_TIMESTAMP_GRANULARITY_NS = 3 * 10**9
_MAX_HASHED_BYTES = 2**30


@dataclass(frozen=True)
class Fingerprint:
    status: str | None = None
    """Size, inode and timestamps. None if the file is unreadable."""
    digest: str | None = None
    """SHA-256 of the content. None if the file is unreadable or too large."""
    is_settled: bool = False
    """Whether the file was old enough that any later write changes its status."""

    def has_same_content(self, other: Fingerprint) -> bool:
        return self.digest is not None and self.digest == other.digest


def compute_fingerprint(path: Path, previous: Fingerprint | None = None) -> Fingerprint:
    """Return `previous`, without reading the file, if the file's status proves that it is unchanged."""
    now = time.time_ns()
    with suppress(OSError):
        info = path.stat()
        # ctime changes even if a tool restores the mtime.
        status = f"{info.st_size} {info.st_ino} {info.st_mtime_ns} {info.st_ctime_ns}"
        if previous is not None and previous.is_settled and previous.status == status:
            return previous
        is_settled = now - max(info.st_mtime_ns, info.st_ctime_ns) > _TIMESTAMP_GRANULARITY_NS
        digest = None
        if stat.S_ISREG(info.st_mode) and info.st_size <= _MAX_HASHED_BYTES:
            with path.open("rb") as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()
        return Fingerprint(status, digest, is_settled)
    return Fingerprint()
