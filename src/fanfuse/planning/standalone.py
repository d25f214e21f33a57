"""Decides which text stands for a follow-up: the plan's standalone question, or a fallback."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from fanfuse.history import HISTORY_TURNS, TURN_CHARS
from fanfuse.text.terms import Terms, extract_terms, have_topic_overlap
from fanfuse.types import Message

_ANAPHORA = re.compile(r"^(?:and|what about|how about)\b|\b(?:its?|they|them|their|he|his|she|her)\b", re.I)
_MAX_ANAPHORIC_TERMS = 2


@dataclass(frozen=True, slots=True)
class StandaloneCheck:
    standalone: str | None = None
    """The plan's standalone question, if it is usable."""
    is_anaphoric: bool = False
    note: str | None = None


def check_standalone(standalone: str | None, follow_up: str, history: Sequence[Message]) -> StandaloneCheck:
    """Reject a standalone question that still refers to the history, or that has left its topic."""
    if not standalone:
        return StandaloneCheck()
    terms = extract_terms(standalone)
    if (
        len(terms) <= _MAX_ANAPHORIC_TERMS
        and _ANAPHORA.search(standalone)
        and terms.isdisjoint(_extract_history_terms(history))
    ):
        return StandaloneCheck(
            is_anaphoric=True,
            note="The LLM's standalone question named no subject, so it was not used as one.",
        )
    follow_up_terms = extract_terms(follow_up)
    if (
        standalone == follow_up
        or have_topic_overlap(terms, follow_up_terms)
        or have_topic_overlap(terms, follow_up_terms | _extract_history_terms(history))
    ):
        return StandaloneCheck(standalone)
    return StandaloneCheck(note="The LLM's standalone question was off topic, so it was not used as one.")


def concatenate_user_turns(follow_up: str, history: Sequence[Message]) -> str:
    """Build the fallback for a standalone question from the first and last user turns and `follow_up`.

    Assistant turns are excluded, because an answer may quote passages.
    """
    user_turns = [turn["content"][:TURN_CHARS] for turn in history if turn["role"] == "user"]
    return " ".join([*dict.fromkeys([*user_turns[:1], *user_turns[-1:]]), follow_up, follow_up])


def _extract_history_terms(history: Sequence[Message]) -> Terms:
    return frozenset().union(*(extract_terms(turn["content"]) for turn in history[-HISTORY_TURNS:]))
