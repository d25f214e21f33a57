"""Decides from the question's own results whether the plan is needed."""

import re
from itertools import islice

from fanfuse.queries.scoped import build_first_index
from fanfuse.search.date_range import find_date_value
from fanfuse.search.state import SearchState
from fanfuse.text.terms import extract_terms

_MIN_CANDIDATES = 10
_MIN_SPECIFIC_TERMS = 3
"""A question with fewer terms is a topic if the second passage has them too."""
_DATE_EXPRESSION = re.compile(
    r"\b(?:(?:19|20)\d\d|(?:to|yester)day|(?:day|week|month|quarter|year)s?|latest|recent(?:ly)?|since"
    r"|january|february|march|april|may|june|july|august|september|october|november|december)\b",
    re.IGNORECASE,
)


def get_skip_reason(state: SearchState) -> str | None:
    """A plan bridges a vocabulary mismatch and sets scopes. Return a reason if neither is needed."""
    if state.get_failures(state.original_query):
        return None
    scores = state.fuse(state.get_lists(state.original_query)).scores
    terms = extract_terms(state.question)
    if len(scores) < _MIN_CANDIDATES or not terms:
        return None
    top, second = (state.passages[candidate_id] for candidate_id in islice(scores, 2))
    if not terms <= extract_terms(top.text):
        return None
    if len(terms) < _MIN_SPECIFIC_TERMS and terms <= extract_terms(second.text):
        return None
    if state.settings["scopes"] and (
        (_DATE_EXPRESSION.search(state.question) and find_date_value(top, state.settings["date_field"]))
        or state.compute_once(build_first_index).may_be_named(state.question, top)
    ):
        return None
    return "the top passage has every content word of the question, which names no document or date."
