"""The manifest of an index: which files it holds, and in which segments. Replacing it commits an update."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fanfuse.index.fingerprint import Fingerprint
from fanfuse.index.storage import create_private_file

FORMAT_VERSION = 1
"""Incremented whenever the layout of a file, or the analyzer's terms for a text, change."""
_FILE_NAME = "manifest.json"


@dataclass(frozen=True)
class FileEntry:
    real_path: str
    identity: str
    """Everything but the content that the file's passages depend on."""
    fingerprint: Fingerprint
    passage_count: int
    skipped: list[str]
    """The reader's messages about what it left out."""


@dataclass(frozen=True)
class Shard:
    """The unit of an update: consecutive small files in one segment, or one large file in several."""

    files: list[FileEntry]
    segment_names: list[str]
    is_full: bool


@dataclass(frozen=True)
class Manifest:
    settings: dict[str, Any] = field(default_factory=dict)
    """The reader's options and the versions of the code. An index with other settings is rebuilt."""
    language: str | None = None
    shards: list[Shard] = field(default_factory=list)
    is_pruned: bool = False
    """Whether shards were dropped after `language` was detected."""

    def list_segment_names(self) -> list[str]:
        return [name for shard in self.shards for name in shard.segment_names]


def read_manifest(directory: Path) -> Manifest:
    """Return an empty manifest if the file is missing, corrupt or of another version."""
    try:
        data = json.loads((directory / _FILE_NAME).read_bytes())
        if data.pop("version") != FORMAT_VERSION:
            return Manifest()
        shards = [
            Shard(**shard | {"files": [*map(_parse_entry, shard["files"])]}) for shard in data["shards"]
        ]
        return Manifest(**data | {"shards": shards})
    except FileNotFoundError, ValueError, KeyError, TypeError, AttributeError:
        return Manifest()


def write_manifest(directory: Path, manifest: Manifest) -> None:
    temporary = directory / f"{_FILE_NAME}.tmp"
    with create_private_file(temporary) as file:
        file.write(json.dumps({"version": FORMAT_VERSION, **vars(manifest)}, default=vars).encode())
    temporary.replace(directory / _FILE_NAME)


def delete_unreferenced_files(directory: Path, manifest: Manifest) -> None:
    """Delete the segments that an update replaced, and whatever a killed process left."""
    names = set(manifest.list_segment_names())
    for path in directory.iterdir():
        if path.name != _FILE_NAME and path.name.partition(".")[0] not in names:
            path.unlink()


def _parse_entry(data: dict[str, Any]) -> FileEntry:
    return FileEntry(fingerprint=Fingerprint(**data.pop("fingerprint")), **data)
