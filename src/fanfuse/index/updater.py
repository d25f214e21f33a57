"""Brings an index's shards up to date with the files, reading only those that changed."""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

from fanfuse.documents import SourceFile, stream_passages
from fanfuse.errors import InputError
from fanfuse.index.fingerprint import Fingerprint, compute_fingerprint
from fanfuse.index.manifest import FileEntry, Shard
from fanfuse.index.segment import Segment
from fanfuse.types import Passage

# Bounds the memory of reading, and the text that is analysed again when one small file changes.
_SEGMENT_CHARS = 1_000_000
_OVERHEAD_CHARS = 100  # counted for each passage, so that short rows also fill a segment


class ShardUpdater:
    """Writes new segments into `directory`. They take effect when the caller writes the manifest."""

    def __init__(self, directory: Path, old_shards: Iterable[Shard], chunk_chars: int) -> None:
        self.shards: list[Shard] = []
        self.segments: dict[str, Segment] = {}
        self._directory = directory
        self._chunk_chars = chunk_chars
        self._stored: dict[str, tuple[FileEntry, Shard, int]] = {}
        for shard in old_shards:
            first_row = 0
            for entry in shard.files:
                self._stored[entry.identity] = entry, shard, first_row
                first_row += entry.passage_count
        self._pending_files: list[FileEntry] = []
        self._pending_passages: list[Passage] = []
        self._pending_chars = 0

    def update(self, files: Sequence[SourceFile], progress: Callable[[int, int], object]) -> None:
        """Fill `shards`, with the passages in the order of `files`, as a first build has them."""
        entries = list(map(self._find_unchanged_entry, files))
        index = 0
        while index < len(files):
            if shard := self._find_reusable_shard(entries, index):
                self._flush_pending()
                self.shards.append(shard)
                index += len(shard.files)
                continue
            if entry := entries[index]:
                self._append_pending(entry, self._copy_passages(entry))
            else:
                self._read_file(files[index])
            index += 1
            progress(index, len(files))
        self._flush_pending()

    def _find_unchanged_entry(self, file: SourceFile) -> FileEntry | None:
        if (stored := self._stored.get(_get_identity(file))) is None:
            return None
        entry, shard, _ = stored
        fingerprint = compute_fingerprint(file.path, entry.fingerprint)
        # A file that gave no passages is tried again when its status changes, even with the same content.
        is_unchanged = fingerprint is entry.fingerprint or (
            entry.passage_count > 0 and fingerprint.has_same_content(entry.fingerprint)
        )
        if is_unchanged and all(map(self._load_segment, shard.segment_names)):
            return replace(entry, fingerprint=fingerprint)
        return None

    def _load_segment(self, name: str) -> bool:
        if name not in self.segments and (segment := Segment.load(self._directory, name)):
            self.segments[name] = segment
        return name in self.segments

    def _find_intact_shard(self, entries: Sequence[FileEntry | None], start: int) -> Shard | None:
        """Return the stored shard whose files are unchanged, and come next from `start` on."""
        if (first := entries[start]) is None:
            return None
        shard = self._stored[first.identity][1]
        if first.identity != shard.files[0].identity:
            return None
        current = list(filter(None, entries[start : start + len(shard.files)]))
        is_intact = [entry.identity for entry in current] == [entry.identity for entry in shard.files]
        return replace(shard, files=current) if is_intact else None

    def _find_reusable_shard(self, entries: Sequence[FileEntry | None], start: int) -> Shard | None:
        """A shard that is not full is merged with adjacent changes, so that small ones do not accumulate."""
        shard = self._find_intact_shard(entries, start)
        if shard is None or shard.is_full:
            return shard
        end = start + len(shard.files)
        is_before_change = end < len(entries) and self._find_intact_shard(entries, end) is None
        return None if self._pending_files or is_before_change else shard

    def _copy_passages(self, entry: FileEntry) -> list[Passage]:
        if not entry.passage_count:
            return []
        _, shard, start = self._stored[entry.identity]
        (name,) = shard.segment_names  # a shard of several segments has one file, so it is reused whole
        return list(self.segments[name].read_passages(start, start + entry.passage_count))

    def _read_file(self, file: SourceFile) -> None:
        fingerprint = compute_fingerprint(file.path)
        skipped: list[str] = []
        passages = stream_passages(file, chunk_chars=self._chunk_chars, on_skip=skipped.append)
        try:
            batch = _take_batch(passages)
            segments = []
            if (following := next(passages, None)) is not None:
                passages = chain([following], passages)
                while batch:
                    segments.append(Segment.create(self._directory, batch))
                    batch = _take_batch(passages)
        except InputError as error:
            skipped.append(str(error))
            batch, segments = [], []
        after = compute_fingerprint(file.path, fingerprint)
        if (after.status, after.digest) != (fingerprint.status, fingerprint.digest):
            fingerprint = Fingerprint()  # it changed while it was read, so the next update reads it again
        passage_count = len(batch) + sum(segment.passage_count for segment in segments)
        entry = FileEntry(
            os.path.realpath(file.path), _get_identity(file), fingerprint, passage_count, skipped
        )
        if segments:
            self._flush_pending()
            self._append_shard([entry], segments, is_full=True)
        else:
            self._append_pending(entry, batch)

    def _append_pending(self, entry: FileEntry, passages: list[Passage]) -> None:
        self._pending_files.append(entry)
        self._pending_passages += passages
        self._pending_chars += sum(map(_measure_passage, passages))
        if self._pending_chars >= _SEGMENT_CHARS:
            self._flush_pending()

    def _flush_pending(self) -> None:
        if self._pending_files:
            passages = self._pending_passages
            segments = [Segment.create(self._directory, passages)] if passages else []
            self._append_shard(
                self._pending_files, segments, is_full=2 * self._pending_chars >= _SEGMENT_CHARS
            )
            self._pending_files, self._pending_passages, self._pending_chars = [], [], 0

    def _append_shard(self, files: list[FileEntry], segments: list[Segment], *, is_full: bool) -> None:
        self.shards.append(Shard(files, [segment.name for segment in segments], is_full))
        self.segments |= {segment.name: segment for segment in segments}


def _get_identity(file: SourceFile) -> str:
    return json.dumps([os.fspath(file.path), file.label, file.is_named])


def _measure_passage(passage: Passage) -> int:
    return len(passage.text) + _OVERHEAD_CHARS


def _take_batch(passages: Iterator[Passage]) -> list[Passage]:
    batch, char_count = [], 0
    for passage in passages:
        batch.append(passage)
        char_count += _measure_passage(passage)
        if char_count >= _SEGMENT_CHARS:
            break
    return batch
