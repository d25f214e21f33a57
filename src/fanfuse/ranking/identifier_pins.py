"""Ranks first the records that the codes in a question identify."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import chain, islice, zip_longest
from typing import Any, NamedTuple

from fanfuse.history import format_transcript
from fanfuse.metadata import get_record_fields, split_field_name
from fanfuse.ranking.identifier_evidence import (
    LABEL,
    MAX_SCANNED_CHARS,
    UNIT,
    IdentifierMatch,
    MatchStrength,
    extract_heading,
    get_title,
    match_identifier,
)
from fanfuse.search.state import SearchState
from fanfuse.text.identifiers import (
    find_candidate_keys,
    find_occurrences,
    get_ascii_key,
    get_identifier_key,
    is_same_identifier,
    normalize_text,
)
from fanfuse.text.stop_words import STOP_WORDS
from fanfuse.text.tokenization import tokenize
from fanfuse.types import Hit, Passage

type _Span = tuple[int, int]

_MAX_KEYS = 200
_MAX_REPEATS = 8
_MAX_CODE_CHARS = 100
_MAX_HEADING_MATCHES = 4
"""When more headings than this hold a code, it names a family or a topic."""
_MAX_DISTINGUISHING_WORDS = 8
# An exclusion is a negation or an excepting preposition whose object is the code. The object may have a
# determiner and a brand, and may be the last in a list of codes.
_EXCLUDED = re.compile(
    r"""(?i:\b(?:not|nor|neither|without|except(?:ing)?|excluding|besides|unlike
        |(?:apart|aside|different)\ from|(?:instead|in\ place)\ of|(?:other|rather)\ than
        |(?:anything|everything|all|any\ \w+)\ but
        |(?:do(?:n['’]?t|\ not)|no\ longer)(?:\ \w+ly)?\ (?!(?:i|you|we|they|the|my)\b)\w+
        |nicht|kein\w*|ohne|außer|(?:an)?statt))
    (?i:\ for)?(?i:\ (?:the|an?|my|our|your|this|that|another|de[rmn]|die|das))?(?:\ [A-Z][a-z]+){,2}
    (?:\ \S*\d\S*(?:,|,?\ (?:or|nor|and|oder|und))(?:\ the)?)*\ \Z""",
    re.VERBOSE,
)
_YEAR = re.compile(r"(?:19|20)\d\d")
_MIN_UNLABELLED_DIGITS = 5
_NAME_POSITION = re.compile(r"(?:\A|(?:[,:]|\b(?:the|is|does|about|of)) )\Z", re.IGNORECASE)
"""Where a short number reads as a name."""
_PLURAL_AFTER = re.compile(r" (?!does\b)\w{2,}[^\Wsu]s\b")
_UNIT_AFTER = re.compile(
    rf"[ -]?(?:[€$£¥元]|(?!a )(?:{UNIT}|eur|usd|(?:euro|dollar|pound|watt|volt|lumen|gram|hour|day)s?)\b)",
    re.IGNORECASE,
)
_EARLIER_TURN = re.compile(r"\n(?:user|assistant): ")
_VALUE_SEPARATOR = re.compile(r"[;|]|, ")


class Pin(NamedTuple):
    code: str
    """As the question spells it."""
    ambiguous: Mapping[str, Any] | None


@dataclass(frozen=True, slots=True)
class _Candidate:
    candidate_id: int
    passage: Passage
    strength: MatchStrength
    matches: Sequence[re.Match[str]]

    @property
    def code(self) -> str:
        return self.matches[0][0]


class _Question:
    def __init__(self, standalone: str, typed: str) -> None:
        self._typed = normalize_text(typed)
        # The user's current turn opens `typed`. Its codes count even if the LLM lost or changed them.
        current_turn = _EARLIER_TURN.split(self._typed, maxsplit=1)[0].strip()
        self.text = "\n".join(dict.fromkeys((normalize_text(standalone), current_turn)))
        self._key = get_identifier_key(self.text)
        self._matches: dict[tuple[str, str], list[re.Match[str]]] = {}

    def find(self, code: str, field: str = "") -> list[re.Match[str]]:
        """Return the occurrences of `code` in the question, provided that the user typed it."""
        key = get_identifier_key(code)
        if not key or key not in self._key:
            return []
        if (code, field) not in self._matches:
            matches = (
                match for match in find_occurrences(key, self.text) if _is_requested(match, code, field)
            )
            is_typed = any(is_same_identifier(match[0], code) for match in find_occurrences(key, self._typed))
            self._matches[code, field] = list(islice(matches, _MAX_REPEATS)) if is_typed else []
        return self._matches[code, field]


class IdentifierPins:
    def rank_hits(self, state: SearchState, hits: list[Hit]) -> list[Hit]:
        if not (pins := _find_pins(state, hits)):
            return hits
        by_id = {hit.candidate_id: hit for hit in hits}
        pinned = [
            replace(by_id.pop(id_), pinned=pin.code, ambiguous=pin.ambiguous) for id_, pin in pins.items()
        ]
        return [*pinned, *by_id.values()]


def _find_pins(state: SearchState, hits: Sequence[Hit]) -> dict[int, Pin]:
    """Return one pin for each identified record, by candidate id and in order."""
    question = _Question(state.standalone_question, f"{state.question}\n{format_transcript(state.history)}")
    id_fields = state.settings["id_fields"]
    by_code: dict[str, list[_Candidate]] = {}
    for candidate in _match_fields(hits, question, id_fields) if id_fields else _match_text(hits, question):
        by_code.setdefault(get_identifier_key(candidate.code), []).append(candidate)
    spans = {key: [match.span() for match in candidates[0].matches] for key, candidates in by_code.items()}
    keys = [key for key in by_code if not all(_is_in_longer_code(span, key, spans) for span in spans[key])]
    # "X200, black: X200/B" names a model and then its variant, which is the more exact.
    keys.sort(key=lambda key: any(other != key and other.startswith(key) for other in by_code))
    rows = [_create_pins(state, by_code[key], question.text) for key in keys]
    pins: dict[int, Pin] = {}
    # Round-robin, so that a code which many records share cannot displace another.
    for candidate_id, pin in filter(None, chain.from_iterable(zip_longest(*rows))):
        if candidate_id not in pins or pin.ambiguous is None:
            pins[candidate_id] = pin
    return pins


def _is_in_longer_code(span: _Span, key: str, spans: Mapping[str, Sequence[_Span]]) -> bool:
    longer = (outer for other in spans if key in other and key != other for outer in spans[other])
    return any(start <= span[0] and span[1] <= end for start, end in longer)


def _is_requested(match: re.Match[str], code: str, field: str) -> bool:
    before = match.string[max(match.start() - 80, 0) : match.start()]
    if not is_same_identifier(match[0], code) or _EXCLUDED.search(before):
        return False
    if match[0] == match.string.strip("?. "):
        return True
    if (code.isdigit() and _is_number(match, before)) or len(code) == 1 or match[0].lower() in STOP_WORDS:
        # "2 lamps" and "100 euros" hold no code, but "item 2" does.
        label = "".join(tokenize(before)[-1:])
        is_labelled = before.endswith("#") or LABEL.fullmatch(label) or label in split_field_name(field)
        is_labelled = is_labelled and (label != "order" or not _PLURAL_AFTER.match(match.string, match.end()))
        return bool(is_labelled) or (len(code) > 1 and match[0].isupper())
    return True


def _is_number(match: re.Match[str], before: str) -> bool:
    """Whether a run of digits reads as an amount, a count or a year."""
    digits, text, end = match[0], match.string, match.end()
    if len(digits) <= 2 or _YEAR.fullmatch(digits) or _UNIT_AFTER.match(text, end):
        return True
    is_short = len(digits) < _MIN_UNLABELLED_DIGITS
    return is_short and (bool(_PLURAL_AFTER.match(text, end)) or not _NAME_POSITION.search(before))


def _match_fields(hits: Sequence[Hit], question: _Question, fields: Sequence[str]) -> Iterator[_Candidate]:
    for hit in hits:
        passage = hit.passage
        for field in fields:
            for code in _extract_codes(passage.metadata.get(field)):
                if matches := question.find(code, field):
                    yield _Candidate(hit.candidate_id, passage, MatchStrength.LABEL, matches)


def _extract_codes(value: object) -> list[str]:
    if isinstance(value, str):
        codes = _VALUE_SEPARATOR.split(normalize_text(value))
        return [code.strip() for code in codes if len(code) <= _MAX_CODE_CHARS]
    if value is None or isinstance(value, bool):
        return []
    if isinstance(value, list | tuple | set | frozenset):
        return sorted(code for item in value for code in _extract_codes(item))
    if isinstance(value, float):  # a column of whole numbers with gaps is read as floats
        value = "" if value != value else int(value) if value.is_integer() else value
    return _extract_codes(str(value))


def _match_text(hits: Sequence[Hit], question: _Question) -> Iterator[_Candidate]:
    possible = (
        key for key in dict.fromkeys(find_candidate_keys(question.text)) if 3 <= len(key) <= _MAX_CODE_CHARS
    )
    keys = {key: get_ascii_key(key) for key in islice(possible, _MAX_KEYS) if not _is_small_number(key)}
    if not keys:
        return
    for hit in hits:
        passage = hit.passage
        text, title = passage.text[:MAX_SCANNED_CHARS], get_title(passage)
        labelled = [value for field, value in passage.metadata.items() if _is_code_field(field)]
        searched = get_ascii_key(f"{text} {title} {labelled}")
        for key, needle in keys.items():
            if needle not in searched:
                continue
            label_match = next(
                (
                    IdentifierMatch(MatchStrength.LABEL, code)
                    for code in _extract_codes(labelled)
                    if get_identifier_key(code) == key
                ),
                None,
            )
            found = label_match or match_identifier(key, normalize_text(text), title)
            if found and (matches := question.find(found.spelling)):
                yield _Candidate(hit.candidate_id, passage, found.strength, matches)


@lru_cache(maxsize=1024)
def _is_code_field(field: object) -> bool:
    return field != "id" and LABEL.fullmatch(str(field)) is not None


def _is_small_number(key: str) -> bool:
    return key.isdigit() and (len(key) < 4 or (len(key) == 4 and key.startswith(("19", "20"))))


def _create_pins(
    state: SearchState, candidates: Sequence[_Candidate], question: str
) -> list[tuple[int, Pin]]:
    strength = max(candidate.strength for candidate in candidates)
    records = _deduplicate_records([candidate for candidate in candidates if candidate.strength == strength])
    code, candidate_id = records[0].code, records[0].candidate_id
    if strength is MatchStrength.SUBJECT:
        top_ids = {first for ranked in state.fused.lists for first in islice(ranked.candidates, 1)}
        return [(candidate_id, Pin(code, None))] if len(candidates) == 1 and candidate_id in top_ids else []
    if len(records) == 1:
        return [(candidate_id, Pin(code, None))]
    if strength is MatchStrength.NAME and len(records) > _MAX_HEADING_MATCHES:
        return []
    question_tokens = set(tokenize(question))
    pairs = zip(records, _find_differences([record.passage for record in records]), strict=True)
    ordered = sorted(
        pairs, key=lambda pair: question_tokens.isdisjoint(tokenize(" ".join(map(str, pair[1].values()))))
    )
    return [(record.candidate_id, Pin(code, differences)) for record, differences in ordered]


def _deduplicate_records(candidates: Sequence[_Candidate]) -> list[_Candidate]:
    """Keep the best chunk of each record. Chunks have equal metadata, and equal headings if any."""
    if len(candidates) == 1:
        return list(candidates)
    fields = [get_record_fields(candidate.passage) for candidate in candidates]
    common_fields = [name for name in fields[0] if all(name in others for others in fields)]
    headings: dict[str, set[str]] = {}
    best = []
    for candidate, values in zip(candidates, fields, strict=True):
        seen = headings.setdefault(repr([values[name] for name in common_fields]), set())
        heading = _get_heading_key(candidate)
        if not seen or (heading and heading not in seen and seen != {""}):
            best.append(candidate)
        seen.add(heading)
    return best


def _get_heading_key(candidate: _Candidate) -> str:
    """Return the key of the heading that names the record, or "" for a later chunk."""
    text = normalize_text(candidate.passage.text[:MAX_SCANNED_CHARS])
    found = match_identifier(get_identifier_key(candidate.code), text, "")
    if found is None or found.strength is MatchStrength.SUBJECT:
        return ""
    return get_identifier_key(text if found.strength is MatchStrength.LABEL else extract_heading(text))


def _find_differences(passages: Sequence[Passage]) -> list[dict[str, Any]]:
    """For each passage, return the metadata, or else the words, that distinguish it from the others."""
    fields = [get_record_fields(passage) for passage in passages]
    values = Counter((name, repr(value)) for record in fields for name, value in record.items())
    differences = [
        {name: value for name, value in record.items() if values[name, repr(value)] < len(passages)}
        for record in fields
    ]
    counts = Counter(map(repr, differences))
    tied_indexes = [
        index for index, record in enumerate(differences) if not record or counts[repr(record)] > 1
    ]
    if tied_indexes:
        tokens = [dict.fromkeys(tokenize(passage.text[:MAX_SCANNED_CHARS])) for passage in passages]
        document_frequency = Counter(chain.from_iterable(tokens))
        for index in tied_indexes:
            distinctive = (
                word
                for word in tokens[index]
                if document_frequency[word] < len(tokens) and word not in STOP_WORDS
            )
            differences[index]["words"] = " ".join(islice(distinctive, _MAX_DISTINGUISHING_WORDS))
    return differences
