"""Relevance feedback: queries built from the passages that the question names, to find a second hop.

A passage that merely ranks first is not used, as feedback from a search that has missed makes it worse.
"""

from collections.abc import Iterator, Sequence
from itertools import filterfalse, islice

from fanfuse.search.state import SearchState
from fanfuse.search.title_matching import find_titles_in_question
from fanfuse.text.terms import MAX_ANALYZED_CHARS
from fanfuse.text.tokenization import join_tokens, tokenize
from fanfuse.types import Query

_MAX_NAMED_PASSAGES = 2
_FEEDBACK_TERM_COUNT = 60


def find_named_passages(state: SearchState) -> Sequence[int]:
    """Return the high-ranking results of the main query whose title is in the question."""
    order = list(state.fuse(state.get_lists(state.main_query)).scores)
    return find_titles_in_question(state.main_query.text, order, state.passages)[:_MAX_NAMED_PASSAGES]


class FeedbackQueries:
    """For each named passage: the question's terms that it lacks, plus the terms that it adds.

    Such a query contains passage text, so it is sent only to retrievers that returned the passage.
    """

    def propose_queries(self, state: SearchState) -> Iterator[Query]:
        named = state.compute_once(find_named_passages)
        lists = state.get_lists(state.main_query)
        question_tokens = tokenize(state.main_query.text)
        question_terms = set(question_tokens)
        # After a follow-up's plan this round adds latency, so it has one search.
        for candidate_id in named[:1] if state.history else named:
            tokens = tokenize(state.passages[candidate_id].text[:MAX_ANALYZED_CHARS])
            expansion = list(islice(filterfalse(question_terms.__contains__, tokens), _FEEDBACK_TERM_COUNT))
            retrievers = [
                ranked.retriever
                for ranked in lists
                if candidate_id in ranked.candidates
                and getattr(state.retrievers[ranked.retriever], "accepts_feedback", True)
            ]
            if expansion and retrievers:
                missing = question_terms.difference(tokens)
                text = join_tokens([*(token for token in question_tokens if token in missing), *expansion])
                yield Query(text, "feedback", retrievers=retrievers[:1] if state.history else retrievers)
