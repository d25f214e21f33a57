"""Maps a file name to its reader, which is imported on first use."""

import os
from importlib import import_module
from pathlib import Path

from fanfuse.documents.model import Document
from fanfuse.errors import InputError, require_extra

_SUFFIXES_BY_READER = {
    "text": ".txt .text .rst .adoc",
    "markdown": ".md .markdown .mdx",
    "html": ".html .htm .xhtml",
    "pdf": ".pdf",
    "docx": ".docx",
    "pptx": ".pptx",
    "xlsx": ".xlsx .xlsm",
    "rows": ".csv .tsv .jsonl .ndjson",
    "json": ".json",
    "yaml": ".yaml .yml",
    "source_code": """.bash .bat .c .cc .cfg .cjs .clj .cmake .conf .cpp .cs .css .cxx .dart .erl .ex .exs .fs
        .go .gradle .graphql .groovy .h .hpp .hs .ini .java .jl .js .jsonc .jsx .kt .kts .lua .m .mjs .ml .php
        .pl .proto .ps1 .py .pyi .r .rb .rs .scala .scss .sh .sql .svelte .swift .tex .tf .toml .ts .tsx .vb
        .vue .xml .zig .zsh""",
}
_READERS = {suffix: reader for reader, suffixes in _SUFFIXES_BY_READER.items() for suffix in suffixes.split()}
_READERS[""] = "text"
# Read as text, these would give markup or nothing.
_CONVERTIBLE_SUFFIXES = (".rtf", ".doc", ".odt", ".epub", ".ppt", ".odp", ".xls", ".ods")


def get_reader_name(name: str | Path) -> str | None:
    return _READERS.get(os.path.splitext(name)[1].lower())


def describe_unsupported_format(name: str | Path) -> str:
    suffix = os.path.splitext(name)[1].lower()
    advice = " Save it as DOCX, XLSX, PPTX or PDF." if suffix in _CONVERTIBLE_SUFFIXES else ""
    return f"{suffix} files are not read.{advice}"


def read_document(path: Path) -> Document:
    """Parse `path` with the reader for its suffix. A file with an unknown suffix is read as text."""
    if path.suffix.lower() in _CONVERTIBLE_SUFFIXES:
        raise InputError(describe_unsupported_format(path))
    with require_extra("cli"):
        reader = import_module(f"fanfuse.documents.readers.{get_reader_name(path) or 'text'}")
    document: Document = reader.read_document(path)
    return document
