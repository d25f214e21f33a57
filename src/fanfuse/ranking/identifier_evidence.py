"""Distinguishes the record that a code identifies from a passage that only mentions the code.

The more a code looks like an ordinary term (COVID-19, B12, p53, 2020), the stronger its context must be.
"""

import re
from enum import IntEnum
from itertools import islice
from typing import NamedTuple

from fanfuse.text.identifiers import find_occurrences, get_identifier_key, normalize_text
from fanfuse.text.tokenization import mask_unspaced
from fanfuse.types import Passage

MAX_SCANNED_CHARS = 2_000
_HEADING_CHARS = 200
_MAX_NAME_WORDS = 12
_MAX_MENTIONS = 5


class MatchStrength(IntEnum):
    """The context of a code in a passage, weakest first."""

    SUBJECT = 1
    """The Mica L12-B7 fits every lamp."""
    NAME = 2
    """Mica L12-B7 brass socket, or: Brass socket - L12-B7"""
    LABEL = 3
    """Part number: L12-B7"""


class IdentifierMatch(NamedTuple):
    strength: MatchStrength
    spelling: str


_LABEL = (
    r"(?:(?:part|model|item|article|product|order|catalog(?:ue)?|serial|stock|error)[ _-]?"
    r"(?:number|num|no\.?|code|id)?|sku|mpn|ean|upc|gtin|isbn|asin|p/n|code|id|ref\.?|reference"
    r"|(?:artikel|teile|bestell|modell|art\.)-?(?:nummer|nr\.?)|modell|(?:产品|商品|零件)?(?:型号|货号|编号)|型番|品番)"
)
LABEL = re.compile(_LABEL, re.IGNORECASE)
_LABEL_BEFORE = re.compile(rf"""(?:^|[\n.,;|(/{{。-])[ *"']*{_LABEL}[*"']*[ :=#|]*[*"' ]*\Z""", re.IGNORECASE)
_VALUE_END = re.compile(r"""[*"']* *(?:$|[\n.,;:|)/}。]|- )""")
_NEXT_LIST_ITEM = re.compile(r" ?(?:[,/&、和与]|and|or|und|oder) ?(?:the )?([A-Z][A-Z-]*\d[A-Z\d-]*)")
_PREVIOUS_LIST_ITEM = re.compile(r"\b([A-Z][A-Z-]*\d[A-Z\d-]*) ?(?:[,/&、和与]|and|or|und|oder) ?(?:the )?\Z")

_SENTENCE_END = re.compile(r"\n|。|[!?]|(?<=\w{4})\. |(?<=\d)\. ")
_NAME_END = re.compile(r" - | — |[,:;(|/]|\. | (?:with|for|mit|für) ", re.IGNORECASE)
_DELIMITER_BEFORE = re.compile(r"(?: - ?|[—|(,:#\t] ?)\Z")
_DELIMITER_AFTER = re.compile(r" *(?:$|[—|),:/\t]|- |\.$)")
_GUIDE = re.compile(
    r"\b(?:guides?|how|why|what|which|when|faq|tips|reviews?|vs|versus|compar\w+|troubleshooting|tutorial"
    r"|installing|installation|choosing|replacing|fitting|\w*anleitung|ratgeber|vergleich)\b|指南|如何|怎|教程|对比",
    re.IGNORECASE,
)
_REFERENCE_WORD = re.compile(
    r"\b(?:for|fits?|with|replaces?|compatible|suits?|like|see|includ\w+|für|passt|passend)\b|适用|兼容|适配|用于",
    re.IGNORECASE,
)
_PROSE = re.compile(
    r"\b(?:the|an?|of|in|on|to|by|at|as|from|is|are|was|were|has|have|can|that|you|your|we|our|and|or|not"
    r"|der|die|das|den|dem|ist|sind|und|von)\b|[的是了在]"
)
_SUBJECT_PREFIX = re.compile(r"(?:[A-Z][\w-]* ){1,3}")
_DEFINITION = re.compile(r" is (?:an?|the|our) | ?是| ist (?:eine?|der|die|das) ")
_WORD = re.compile(r"\0{1,2}|[^\s\0]+")
UNIT = r"[kmgt]?(?:b|w|v|hz|g|m|l|a|ah|wh|bps)|cm|inch|ft|oz|lbs?|lm|k|mp|rpm|dpi"
_QUANTITY = re.compile(
    r"(?:19|20)\d\d(?:s|[-/]\d+)*|(?:\d[\d.]*[-x/])*\d[\d.]*[ -]?"
    rf"(?:{UNIT}|in|p|i|x|st|nd|rd|th|[a-z]{{4,}})"
    r"|\d+(?:x\d+)+|(?:q\d|fy)[ -]?\d+|[a-z]{4,}-(?:19|20)\d\d",
    re.IGNORECASE,
)
_TERM = re.compile(r"(?:[A-Za-z]+-)+\d\d?|.{,4}|(?=\D*\d\D*$).{5}")


def extract_heading(text: str) -> str:
    """Return the first line or sentence, which names a record."""
    return _SENTENCE_END.split(text[:_HEADING_CHARS].lstrip("#*> \n"), maxsplit=1)[0].strip("*. \r")


def get_title(passage: Passage) -> str:
    title = passage.metadata.get("title") or passage.metadata.get("name")
    return normalize_text(title[:_HEADING_CHARS]) if isinstance(title, str) else ""


def match_identifier(key: str, text: str, title: str) -> IdentifierMatch | None:
    """Return the strongest match of the identifier `key` in a normalised `text` and `title`."""
    for match in islice(find_occurrences(key, text), _MAX_MENTIONS):
        if _is_labelled(match):
            return IdentifierMatch(MatchStrength.LABEL, match[0])
    if _GUIDE.search(title):
        return None
    matches = (
        IdentifierMatch(strength, match[0])
        for heading in (title, extract_heading(text))
        for match in find_occurrences(key, heading)
        if (strength := _classify_heading_match(match))
    )
    return max(matches, default=None)


def _is_labelled(match: re.Match[str]) -> bool:
    text, (start, end) = match.string, match.span()
    if not _VALUE_END.match(text, end) or not _LABEL_BEFORE.search(text, max(start - 32, 0), start):
        return False
    return not _is_in_enumeration(match) and not _QUANTITY.fullmatch(match[0])


def _classify_heading_match(match: re.Match[str]) -> MatchStrength | None:
    code, heading = match[0], match.string
    before, after = heading[: match.start()], heading[match.end() :]
    digits = sum(map(str.isdigit, code))
    if not digits or _QUANTITY.fullmatch(code) or any(piece.isalpha() for piece in code.split()):
        return None
    if _GUIDE.search(heading) or _is_in_enumeration(match):
        return None
    is_number = get_identifier_key(code).isdigit()
    is_capitalised = code == code.upper() or heading.islower()
    is_model_number = digits >= 3 and not is_number and is_capitalised
    if _DELIMITER_AFTER.match(after):
        if before.endswith((" - ", " | ")) and not _REFERENCE_WORD.fullmatch(before.rstrip("-| ")):
            is_code = digits >= 5 if is_number else is_model_number or not _TERM.fullmatch(code)
            return MatchStrength.NAME if is_code and is_capitalised else None
        if is_model_number and _DELIMITER_BEFORE.search(before) and not _refers_to_other_record(before):
            return MatchStrength.NAME
    if not is_model_number:
        return None
    name = f"{before}{code}{_NAME_END.split(after, maxsplit=1)[0]}"
    if (
        not _refers_to_other_record(before)
        and not _PROSE.search(name)
        and not name.startswith(("The ", "A "))
    ):
        return MatchStrength.NAME if len(_WORD.findall(mask_unspaced(name))) <= _MAX_NAME_WORDS else None
    is_subject = _SUBJECT_PREFIX.fullmatch(before) if before else _DEFINITION.match(after)
    return MatchStrength.SUBJECT if is_subject and not _refers_to_other_record(before) else None


def _refers_to_other_record(before: str) -> bool:
    return bool(_REFERENCE_WORD.search(before) or _PROSE.search(before))


def _is_in_enumeration(match: re.Match[str]) -> bool:
    """Whether the code is in a list of similar codes, as in "X100, X200 and X300"."""
    text, (start, end) = match.string, match.span()
    neighbours = (
        _PREVIOUS_LIST_ITEM.search(text, max(start - 32, 0), start),
        _NEXT_LIST_ITEM.match(text, end),
    )
    return any(
        other and abs(len(other[1]) - len(match[0])) <= 1 and len(other[1]) > 3 for other in neighbours
    )
