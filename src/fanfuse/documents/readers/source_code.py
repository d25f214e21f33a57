"""Reads source code and configuration. A chunk repeats the lines that open the blocks around it."""

import re
from pathlib import Path

from fanfuse.documents.file_io import read_text
from fanfuse.documents.model import Document, Section
from fanfuse.documents.normalization import normalize_lines
from fanfuse.documents.outline import OutlinedText

MAX_SOURCE_BYTES = 16 * 2**20

_MAX_ENCLOSING_LINES = 6
# A line that starts with a closing bracket or a brace continues the statement above it.
_STATEMENT = re.compile(r"^([ \t]*+)(?![)\]{}#/*])(.+)\n*", re.MULTILINE)


def read_document(path: Path) -> Document:
    return Document([Section(outline_by_indentation(read_text(path, MAX_SOURCE_BYTES)))], path.name)


def outline_by_indentation(source: str) -> OutlinedText:
    source, text = normalize_lines(source), OutlinedText()
    indents: list[int] = []
    end = 0
    for statement in _STATEMENT.finditer(source):
        while indents and indents[-1] >= len(statement[1]):
            indents.pop()
        indents.append(len(statement[1]))
        if len(indents) <= _MAX_ENCLOSING_LINES:
            text.append(source[end : statement.start()])
            text.append_heading(len(indents), statement[2], statement[0])
            end = statement.end()
    text.append(source[end:])
    return text
