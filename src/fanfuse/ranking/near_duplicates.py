"""Moves near-duplicates behind the distinct hits.

One changed word or symbol can make another product or the opposite claim. So a near-duplicate has the same
words and symbols in the same order, apart from case, spacing, sentence punctuation, emphasis and filler.
"""

import re
from collections.abc import Hashable
from dataclasses import replace
from functools import lru_cache

from fanfuse.metadata import SOURCE_FIELDS, get_record_fields, split_field_name
from fanfuse.search.state import SearchState
from fanfuse.settings import get_fusion_depth
from fanfuse.text.identifiers import normalize_text
from fanfuse.text.stop_words import make_word_set
from fanfuse.text.terms import extract_terms
from fanfuse.types import FILE_LABEL, Hit, Passage

_MIN_DEPTH = 20
_MAX_ORIGINALS = 16
"""How many distinct records with one text are compared, which keeps the time linear."""
_FORMATTING = re.compile(
    r"[.,;:!](?<=[^\s.,;:!].)[.!]*+(?!\S)|[,;:!](?<=[^\x00-\x7f].)|[。、`]|^#+ |\((?:copy|mirror)\)"
    r"|\b(?:(?:an?|the|also|please)\s+(?=\w)|thank(?:s| you)(?: for reading)?[.!])"
)
_PREFILTER_CHARS = 300
_LONG_WORD = re.compile(r"\b(?!reading)[a-z]{7,}")
_QUOTES = str.maketrans("‘’“”", "''\"\"")
_TOKEN = re.compile(r"\w+|\S")
# Units (mW, MW; Mb, MB), command-line flags, and the A of "vitamin A".
_CASE_SENSITIVE_MARK = re.compile(r"(?<=\d) ?(?:[mM]|[kKGT](?=[bB]))\w{0,3}\b|(?<!\S)-\w\b|(?<=\w )A\b")
_ORIGIN_FIELDS = make_word_set(
    "source url uri path file filename id date time created modified updated creationdate moddate author"
)


class NearDuplicates:
    def rank_hits(self, state: SearchState, hits: list[Hit]) -> list[Hit]:
        originals: dict[Hashable, list[Hit]] = {}
        fingerprints: dict[str, Hashable] = {}
        duplicates: dict[int, list[Passage]] = {}
        original_ids: dict[int, int] = {}
        remaining_count = max(_MIN_DEPTH, get_fusion_depth(state.settings))
        ordered = [*(hit for hit in hits if hit.protected), *(hit for hit in hits if not hit.protected)]
        first_texts: dict[tuple[str, ...], str] = {}
        for hit in ordered:
            text = hit.passage.text
            # Far below the cut, only a text that is identical to an earlier one is compared.
            if text not in fingerprints and remaining_count > 0:
                # The fingerprint is expensive, and only needed if an earlier text has the same long words.
                first = first_texts.setdefault(_get_prefilter_key(text), text)
                fingerprints[text] = text.strip() if first == text else _get_shared_fingerprint(text, first)
            if not (fingerprint := fingerprints.get(text)):
                continue
            group = originals.setdefault(fingerprint, [])
            candidates = () if hit.protected else group[:_MAX_ORIGINALS]
            if original := next(
                (c for c in candidates if _is_duplicate(state, hit.passage, c.passage)), None
            ):
                duplicates.setdefault(original.candidate_id, []).append(hit.passage)
                original_ids[hit.candidate_id] = original.candidate_id
            else:
                group.append(hit)
                remaining_count -= 1
        if not duplicates:
            return hits
        distinct = (hit for hit in hits if hit.candidate_id not in original_ids)
        demoted = (hit for hit in hits if hit.candidate_id in original_ids)
        return [
            *(
                replace(hit, near_copies=duplicates[hit.candidate_id])
                if hit.candidate_id in duplicates
                else hit
                for hit in distinct
            ),
            *(replace(hit, duplicate_of=original_ids[hit.candidate_id]) for hit in demoted),
        ]


def _get_prefilter_key(text: str) -> tuple[str, ...]:
    """Return the last long words, which formatting and filler do not change. Chunks often share a title."""
    tail = normalize_text(text.rstrip(".! \n")[-_PREFILTER_CHARS:]).lower().replace("**", "")
    return tuple(_LONG_WORD.findall(tail)[-2:])


def _get_shared_fingerprint(text: str, first: str) -> Hashable:
    """Return what stands for `first` if `text` has its fingerprint, or else the fingerprint of `text`."""
    fingerprint = _compute_fingerprint(text)
    return first.strip() if fingerprint == _compute_fingerprint(first) else fingerprint


@lru_cache(maxsize=256)
def _compute_fingerprint(text: str) -> tuple[str, ...]:
    plain = text if text.isascii() else normalize_text(text).translate(_QUOTES)
    return tuple(_TOKEN.findall(_FORMATTING.sub(" ", plain.lower().replace("**", ""))))


def _is_duplicate(state: SearchState, passage: Passage, original: Passage) -> bool:
    """Whether two passages with one fingerprint also have equal case-sensitive marks and attributes."""
    texts = (passage.text, original.text)
    marks, other_marks = (
        [mark.strip() for mark in _CASE_SENSITIVE_MARK.findall(" ".join(text.split()))] for text in texts
    )
    if marks != other_marks and not any(map(str.isupper, texts)):
        return False
    labels, other_labels = (
        extract_terms(str(p.metadata.get(FILE_LABEL, "")).replace("_", " ")) for p in (passage, original)
    )
    if labels != other_labels and (labels ^ other_labels) & extract_terms(state.standalone_question):
        return False
    fields, other_fields = get_record_fields(passage), get_record_fields(original)
    attributes = [name for name in fields.keys() & other_fields.keys() if _is_attribute(str(name))]
    return all(fields[name] == other_fields[name] for name in attributes) and all(
        str(passage.metadata[name]) == str(original.metadata[name])
        for name in state.settings["id_fields"]
        if name in passage.metadata and name in original.metadata
    )


def _is_attribute(field: str) -> bool:
    return field == "title" or (
        field not in SOURCE_FIELDS and _ORIGIN_FIELDS.isdisjoint(split_field_name(field))
    )
