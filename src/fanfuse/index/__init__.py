"""Keeps the passages and the keyword index of a set of files in the user's cache."""

from fanfuse.errors import require_extra

with require_extra("cli"):
    from fanfuse.index.file_index import FileIndex, open_index, read_index

__all__ = ["FileIndex", "open_index", "read_index"]
