"""Opens the index of a set of files."""

import logging
import os
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import Stemmer

from fanfuse.documents import READER_VERSION, SourceFile, list_files, read_passages
from fanfuse.errors import InputError
from fanfuse.index.directory import get_indexes_directory, lock_index_directory, prune_deleted_files
from fanfuse.index.manifest import Manifest, delete_unreferenced_files, read_manifest, write_manifest
from fanfuse.index.segment_corpus import SegmentCorpus
from fanfuse.index.updater import ShardUpdater
from fanfuse.stores.analyzer import Analyzer, detect_language
from fanfuse.stores.corpus import Corpus
from fanfuse.stores.keyword import KeywordSearch
from fanfuse.text.sanitization import make_excerpt
from fanfuse.types import Passage

logger = logging.getLogger(__name__)

type Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
type Progress = Callable[[int, int], object]


@dataclass(frozen=True, slots=True)
class FileIndex:
    """A snapshot of the files' passages. Later changes to the files or the cache do not affect it."""

    passages: Sequence[Passage]
    keyword: KeywordSearch
    skipped: list[str]
    """What could not be read, as "path: reason"."""


def open_index(
    paths: Paths, *, chunk_chars: int = 1000, progress: Progress = lambda done, total: None
) -> FileIndex:
    """Update and open the cached index of `paths`. Only new and changed files are read.

    If the cache cannot be used, a warning is logged and the result is that of `read_index`.
    """
    given = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    skipped: list[str] = []
    has_changed = True
    try:
        files = list_files(given, on_skip=skipped.append)
        with lock_index_directory(list(map(Path, given))) as directory:
            index, has_changed = _update_index(directory, files, skipped, chunk_chars, progress)
    except OSError as error:
        logger.warning(
            "The index is not being cached: %s. Check %s or set FANFUSE_CACHE_DIR.",
            error,
            get_indexes_directory(),
        )
        return read_index(given, chunk_chars=chunk_chars, progress=progress)
    finally:
        if has_changed:  # another index may hold a file that was deleted
            prune_deleted_files()
    if not index.passages:
        names = make_excerpt(", ".join(map(str, given)), 200) or "an empty list of paths"
        raise InputError(" ".join([f"No readable file in {names}.", *index.skipped[:3]]))
    return index


def read_index(
    paths: Paths, *, chunk_chars: int = 1000, progress: Progress = lambda done, total: None
) -> FileIndex:
    """Read and index all files in memory. Nothing is written to the cache."""
    skipped: list[str] = []
    corpus = Corpus(read_passages(paths, chunk_chars=chunk_chars, on_skip=skipped.append, progress=progress))
    return FileIndex(corpus, KeywordSearch(corpus), skipped)


def _update_index(
    directory: Path, files: Sequence[SourceFile], skipped: list[str], chunk_chars: int, progress: Progress
) -> tuple[FileIndex, bool]:
    """Return the index, and whether its manifest changed."""
    settings = {
        "chunk_chars": chunk_chars,
        "reader": READER_VERSION,
        "stemmer": Stemmer.version(),
        "unicode": unicodedata.unidata_version,
    }
    old = read_manifest(directory)
    updater = ShardUpdater(directory, old.shards if old.settings == settings else [], chunk_chars)
    updater.update(files, progress)
    names = Manifest(shards=updater.shards).list_segment_names()
    segments = [updater.segments[name] for name in names]
    corpus = SegmentCorpus(segments)
    is_language_current = names == old.list_segment_names() and not old.is_pruned
    analyzer = Analyzer(old.language if is_language_current else detect_language(corpus))
    manifest = Manifest(settings, analyzer.language, updater.shards)
    if manifest != old:
        write_manifest(directory, manifest)
    delete_unreferenced_files(directory, manifest)
    blocks = [segment.open_keyword_block(directory, analyzer) for segment in segments]
    skipped += (message for shard in manifest.shards for file in shard.files for message in file.skipped)
    return FileIndex(corpus, KeywordSearch.from_blocks(corpus, analyzer, blocks), skipped), manifest != old
