"""Runs the ranking stages over fixed lists, with no weighting and no derived queries."""

from typing import NamedTuple

from fanfuse import Fanout, Passage, Plan

STAGES = {"pin_identifiers": True, "cover_parts": True, "demote_near_copies": True}


class FixedList(NamedTuple):
    query: str
    retriever: str
    passages: list


def make_list(query, *items, retriever="keyword"):
    return FixedList(
        query, retriever, [item if isinstance(item, Passage) else Passage(item) for item in items]
    )


def select_hits(question, *results, rewrites=(), count=8, typed=None, **settings):
    """Return the hits when `question` finds `results`. With `typed`, it is a follow-up's standalone form."""
    follow_up, *turns = (typed or question).split("\nuser: ")
    history = [("user", turn) for turn in turns or ["earlier"]] if typed else None
    lists = [make_list(follow_up.strip(), *results), *rewrites]

    def make_retriever(name):
        by_query = {fixed.query: fixed.passages for fixed in lists if fixed.retriever == name}
        return lambda query, k: by_query.get(query, [])

    fanout = Fanout(
        {fixed.retriever: make_retriever(fixed.retriever) for fixed in lists},
        mode="classic",
        plan=Plan([fixed.query for fixed in rewrites], standalone=question),
        **STAGES | {"rrf_k": 5, "top_k": count, "window": 10_000} | settings,
    )
    return fanout.retrieve(follow_up, history=history).hits


def list_texts(hits):
    return [hit.passage.text for hit in hits]
