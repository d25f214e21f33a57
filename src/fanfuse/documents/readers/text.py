"""Reads plain text."""

from pathlib import Path

from fanfuse.documents.file_io import MAX_FILE_BYTES, read_text
from fanfuse.documents.model import Document, Section
from fanfuse.documents.normalization import normalize_lines
from fanfuse.documents.outline import OutlinedText


def read_document(path: Path) -> Document:
    return Document([Section(OutlinedText(normalize_lines(read_text(path, MAX_FILE_BYTES))))])
