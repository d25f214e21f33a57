"""Opens a file as bytes or text, within the size limits."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from fanfuse.errors import InputError, require_extra
from fanfuse.runtime.redaction import describe_error

MAX_FILE_BYTES = 256 * 2**20
MAX_PARSED_BYTES = 64 * 2**20
"""For the formats whose parser builds a tree of the whole file."""
MAX_LINES = 4_000_000

# One code page for Latin script: statistics cannot tell two of them apart in a short file.
_LATIN_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_ALL_ENCODINGS = (
    *_LATIN_ENCODINGS,
    *("cp1251", "koi8-r", "cp1253", "cp1255", "cp1256", "cp874"),
    *("gb18030", "big5", "cp932", "euc-jp", "cp949"),
)
# Words in other scripts have runs of non-ASCII bytes. Without one, "20°C" would sometimes be read as Big5.
_NON_ASCII_RUN = re.compile(rb"[\x80-\xff](?:[@-~]?[\x80-\xff]){2}")


def read_bytes(path: Path, max_bytes: int = MAX_FILE_BYTES) -> bytes:
    if path.exists() and not path.is_file():
        raise InputError("not a regular file.")
    if (size := path.stat().st_size) > max_bytes:
        raise InputError(f"{size:,} bytes is over the limit of {max_bytes >> 20} MiB for this format.")
    return path.read_bytes()


def open_text(path: Path, max_bytes: int = MAX_FILE_BYTES) -> TextIO:
    """Open a text file with universal newlines. Its content is not kept in memory."""
    with require_extra("cli"):
        import chardet

    data = read_bytes(path, max_bytes)
    if (line_count := data.count(b"\n") or data.count(b"\r")) > MAX_LINES:
        raise InputError(f"{line_count:,} lines is over the limit of {MAX_LINES:,}.")
    encodings = _ALL_ENCODINGS if not data.isascii() and _NON_ASCII_RUN.search(data) else _LATIN_ENCODINGS
    detected = chardet.detect(data, max_bytes=len(data) + 1, include_encodings=encodings)
    if detected["encoding"] is None:
        raise InputError("a binary file, not text.")
    return path.open(encoding=detected["encoding"])


def read_text(path: Path, max_bytes: int = MAX_PARSED_BYTES) -> str:
    with open_text(path, max_bytes) as file:
        return file.read()


@contextmanager
def prefix_errors(path: Path) -> Iterator[None]:
    """Raise each failure to read `path` as an InputError that starts with the path."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from error.__cause__
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from error
    except UnicodeError as error:
        raise InputError(f"{path}: its encoding is mixed or unknown. Save it as UTF-8.") from error


@contextmanager
def convert_parser_errors(format_name: str) -> Iterator[None]:
    """Raise an InputError for a damaged file, on which parsers raise exceptions of every type."""
    try:
        yield
    except InputError, MemoryError:
        raise
    except Exception as error:
        raise InputError(f"not a readable {format_name} file ({describe_error(error)}).") from error
