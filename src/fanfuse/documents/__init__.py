"""Reads text, Markdown, HTML, PDF, Office, table, JSON, YAML and source files into passages."""

from fanfuse.documents.discovery import SourceFile, list_files
from fanfuse.documents.passages import READER_VERSION, read_passages, stream_passages
from fanfuse.documents.records import Record, read_records

__all__ = [
    "READER_VERSION",
    "Record",
    "SourceFile",
    "list_files",
    "read_passages",
    "read_records",
    "stream_passages",
]
