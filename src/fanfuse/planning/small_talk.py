"""Limits which messages the planner may declare to be small talk."""

from fanfuse.text.terms import extract_terms

_MAX_TERMS = 6


def may_be_small_talk(message: str) -> bool:
    """A wrong `NONE` costs the whole result, so a long message or one with a digit is always searched."""
    return not any(map(str.isdigit, message)) and len(extract_terms(message)) <= _MAX_TERMS
