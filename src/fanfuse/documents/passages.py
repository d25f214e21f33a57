"""Reads files into passages."""

from collections.abc import Callable, Iterator

from fanfuse.documents.discovery import Paths, SkipCallback, SourceFile, list_files, log_skip, parse_paths
from fanfuse.documents.exclusions import check_no_credentials
from fanfuse.documents.file_io import prefix_errors
from fanfuse.documents.formats import get_reader_name, read_document
from fanfuse.documents.packed_metadata import pack_metadata
from fanfuse.documents.passage_builder import PassageBuilder
from fanfuse.errors import ConfigError, InputError
from fanfuse.text.sanitization import make_excerpt
from fanfuse.types import Passage

READER_VERSION = 6
"""Incremented whenever the same file gives different passages, so that stored ones are read again."""

_MIN_CHUNK_CHARS = 50
_MIN_PACKED_FILE_BYTES = 4 * 2**20


def read_passages(
    paths: Paths,
    *,
    chunk_chars: int = 1000,
    on_skip: SkipCallback = log_skip,
    progress: Callable[[int, int], object] = lambda done, total: None,
) -> list[Passage]:
    """Read the files in `paths`, and the files under its directories.

    Metadata holds `source`, `file_label`, `title`, `doc_id` and `position`, and where they apply `date`,
    `page`, `sheet`, and `row` with the row's columns. `on_skip` receives the name of whatever is not read,
    with the reason. If nothing is read, an InputError is raised.
    """
    _validate_chunk_chars(chunk_chars)
    roots = parse_paths(paths)
    skip_reasons: list[str] = []

    def record_skip(reason: str) -> None:
        skip_reasons.append(reason)
        on_skip(reason)

    files = list_files(roots, on_skip=record_skip)
    passages: list[Passage] = []
    for done, file in enumerate(files, 1):
        previous_count = len(passages)
        try:
            stream = stream_passages(file, chunk_chars=chunk_chars, on_skip=record_skip)
            passages += pack_metadata(stream) if _is_large_table(file) else stream
        except InputError as error:
            del passages[previous_count:]
            record_skip(str(error))
        progress(done, len(files))
    if not passages:
        location = make_excerpt(", ".join(map(str, roots)), 200) or "an empty list of paths"
        raise InputError(" ".join([f"No readable file in {location}.", *skip_reasons[:3]]))
    return passages


def stream_passages(
    file: SourceFile, *, chunk_chars: int = 1000, on_skip: SkipCallback = log_skip
) -> Iterator[Passage]:
    """Yield one file's passages. `on_skip` receives the parts that are not read, such as scanned pages.

    An unreadable or empty file raises an InputError. Discard any passages that were yielded before it.
    """
    _validate_chunk_chars(chunk_chars)
    with prefix_errors(file.path):
        if not file.is_named:
            check_no_credentials(file.path)
        passages = PassageBuilder(file, read_document(file.path), chunk_chars, on_skip).build_passages()
        if (first := next(passages, None)) is None:
            raise InputError("no text or rows in it.")
        yield first
        yield from passages


def _is_large_table(file: SourceFile) -> bool:
    with prefix_errors(file.path):
        return get_reader_name(file.path) == "rows" and file.path.stat().st_size > _MIN_PACKED_FILE_BYTES


def _validate_chunk_chars(chunk_chars: int) -> None:
    if not isinstance(chunk_chars, int) or chunk_chars < _MIN_CHUNK_CHARS:
        raise ConfigError(f"chunk_chars must be at least {_MIN_CHUNK_CHARS}, not {chunk_chars!r}.")
