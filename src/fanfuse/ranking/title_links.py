"""Adds lists for the passages that the question names, and for those that they name: the two hops."""

from collections.abc import Iterator, Sequence

from fanfuse.queries.feedback import find_named_passages
from fanfuse.ranking.derived_lists import build_bonus_list, derive_list
from fanfuse.search.state import SearchState
from fanfuse.search.title_matching import find_exact_title, find_title_mentions, to_phrase
from fanfuse.text.sanitization import make_excerpt
from fanfuse.types import Provenance, RankedList

_NAMED_FRACTION = 1.0
_LINK_FRACTION = 0.75
_MAX_LINK_CHARS = 1_000
_NAMED_LABEL = "named in the question"


class TitleLinks:
    def adjust_lists(self, state: SearchState, lists: list[RankedList]) -> list[RankedList]:
        named = state.compute_once(find_named_passages)
        links = [
            derive_list(
                state,
                lists,
                linked,
                _LINK_FRACTION,
                Provenance.TITLE_LINK,
                f"named in “{make_excerpt(text, 40)}”",
            )
            for text, linked in (_find_links(state, lists, named) if named else ())
        ]
        titles = [
            derive_list(state, lists, [id_], _NAMED_FRACTION, Provenance.QUESTION_TITLE, _NAMED_LABEL)
            for id_ in named
        ]
        lists = [*lists, *links, *titles]
        if exact_ids := find_exact_title(state.main_query.text, state.passages):
            scores = state.fuse(lists).scores
            bonuses = {id_: max(scores.values()) for id_ in [id_ for id_ in scores if id_ in exact_ids][:1]}
            lists.append(build_bonus_list(state, bonuses, Provenance.QUESTION_TITLE, "exact title"))
        return lists


def _find_links(
    state: SearchState, lists: Sequence[RankedList], named: Sequence[int]
) -> Iterator[tuple[str, list[int]]]:
    """Yield each named passage's text with the candidates that it names and the question does not."""
    texts = [state.passages[id_].text[:_MAX_LINK_CHARS] for id_ in named]
    question = to_phrase(state.main_query.text)
    # The named passages take part in the uniqueness test, or each would link to the other chunk of its page.
    mentions = find_title_mentions(texts, range(len(state.passages)), state.passages)
    for text, titles in zip(texts, mentions, strict=True):
        linked = [id_ for id_, title in titles.items() if title not in question and id_ not in named]
        if len(linked) > 1:
            linked = list(filter(set(linked).__contains__, state.fuse(lists).scores))
        if linked:
            yield text, linked
