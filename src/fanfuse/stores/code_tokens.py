"""Product codes without their separators, so that "L12-B7", "L12 B7" and "l12b7" give the same token."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby

from fanfuse.text.tokenization import normalize_nfkc

_MAX_PARTS = 4
_PART = re.compile(r"[a-z0-9]+")
_DIGIT = re.compile(r"[0-9]")
_PROSE = re.compile(r" (?:[A-Za-z][a-z]++,? ){1,100}+")
_GROUP = re.compile(r"[A-Za-z0-9]+(?:[-_./\u2010-\u2015][A-Za-z0-9]+)*|\S")


def extract_query_codes(query: str) -> list[str]:
    """Join all adjacent words. A concatenation that is no code matches no passage."""
    return list(_join_adjacent(_PART.findall(normalize_nfkc(query).lower())))


def extract_passage_codes(text: str) -> list[str]:
    """Join only adjacent words that have digits or are upper case, so that prose adds no tokens."""
    text = _PROSE.sub("\n", normalize_nfkc(text))  # faster than testing each word of prose below
    codes: list[str] = []
    for line in filter(_DIGIT.search, text.splitlines()):
        for is_run, groups in groupby(_GROUP.findall(line), _is_code_part):
            if is_run:
                codes += _join_adjacent(_PART.findall(" ".join(groups).lower()))
    return codes


def _is_code_part(group: str) -> bool:
    return group.isupper() or (not group.isalpha() and _DIGIT.search(group) is not None)


def _join_adjacent(parts: Sequence[str]) -> Iterator[str]:
    for start in range(len(parts) - 1):
        code = parts[start]
        for part in parts[start + 1 : start + _MAX_PARTS]:
            code += part
            if not code.isalpha() and not code.isdigit():
                yield code
