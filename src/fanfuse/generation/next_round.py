"""Plans the searches that the answering LLM asks for, and merges their hits with the earlier ones."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, zip_longest

from fanfuse.generation.answer import Context
from fanfuse.planning.plan import Plan, PlannedQuery
from fanfuse.planning.plan_lines import parse_plan_line
from fanfuse.retrieval.fanout import Fanout
from fanfuse.retrieval.result import Retrieval
from fanfuse.text.stop_words import STOP_WORDS
from fanfuse.text.tokenization import tokenize
from fanfuse.types import Hit, Message, Passage, Retriever


def build_plan(
    lines: Sequence[str], context: Context, history: Sequence[Message], retrievers: Mapping[str, Retriever]
) -> Plan:
    """Parse `SEARCH:` lines. Each query is limited to the retrievers that may see it, or dropped."""
    retrieval = context.retrieval
    user_terms = _collect_terms([retrieval.question, *(t["content"] for t in history if t["role"] == "user")])
    queries = []
    for query in filter(None, map(parse_plan_line, lines)):
        derived_terms = _collect_terms([query.text, query.scope or ""]) - user_terms - STOP_WORDS
        if not derived_terms:
            queries.append(query)
        elif names := _select_retrievers(derived_terms, context, retrievers):
            queries.append(replace(query, retrievers=tuple(names)))
    return Plan(queries, retrieval.standalone)


def configure_fanout(fanout: Fanout, plan: Plan) -> Fanout:
    """Return a `Fanout` that keeps each query's hits. A second hop has little in common with the question."""
    return fanout.with_settings(
        top_k=min(fanout.settings["top_k"] * 2 * (len(plan.queries) + 1), 100_000),
        window=fanout.settings["window"],
        adaptive_weights=False,
        feedback=False,
        follow_names=False,
        merged_query=False,
        skip_llm=False,
    )


def merge_retrievals(context: Context, second: Retrieval, plan: Plan, top_k: int) -> Retrieval:
    """Alternate the earlier hits with up to `top_k` new ones, which are taken from each query in turn."""
    first = context.retrieval
    shown = {hit.passage.text for hit in context.sources if hit.votes}
    candidates = [hit for hit in second.hits if hit.passage.text not in shown]
    rankings = [
        sorted(filter(partial(_sum_points, query), candidates), key=partial(_sum_points, query), reverse=True)
        for query in plan.queries
    ]
    return replace(
        first,
        hits=_interleave([first.hits, _interleave(rankings)[:top_k]]),
        queries=list(dict.fromkeys([*first.queries, *second.queries])),
        failures=[*first.failures, *second.failures],
        notes=list(dict.fromkeys([*first.notes, *second.notes])),
        scopes=[*first.scopes, *(scope for scope in second.scopes if scope not in first.scopes)],
        searches=first.searches + second.searches,
        lists=[*first.lists, *second.lists],
    )


def _select_retrievers(terms: set[str], context: Context, retrievers: Mapping[str, Retriever]) -> list[str]:
    """Return the retrievers that may receive a query with these terms, which the user did not write.

    A retriever qualifies if it returned every source, or passages with all of `terms`. If none does, the
    LLM has added words of its own, and the query goes to those that returned all of its terms that are in
    the sources.
    """
    voters = [{vote.retriever for vote in hit.votes} for hit in context.sources if hit.votes]
    names = [
        name
        for name, retriever in retrievers.items()
        if getattr(retriever, "accepts_feedback", True) and any(name in group for group in voters)
    ]
    selected, known_terms = [], {}
    for name in names:
        if not all(name in group for group in voters):
            lists = (ranked.passages for ranked in context.retrieval.lists if ranked.retriever == name)
            known_terms[name] = _collect_passage_terms(chain.from_iterable(lists))
        if terms <= known_terms.get(name, terms):
            selected.append(name)
    if selected:
        return selected
    copied_terms = terms & _collect_passage_terms(hit.passage for hit in context.sources)
    return [name for name in names if copied_terms and copied_terms <= known_terms[name]]


def _collect_passage_terms(passages: Iterable[Passage]) -> set[str]:
    return _collect_terms({str(value) for p in passages for value in (p.text, *p.metadata.values())})


def _collect_terms(texts: Iterable[str]) -> set[str]:
    return set(tokenize("\n".join(texts)))


def _sum_points(query: PlannedQuery, hit: Hit) -> float:
    """A query with a scope may have been searched with the scope's name before its text."""
    return sum(vote.points for vote in hit.votes if vote.query.endswith(query.text))


def _interleave(rankings: Sequence[Sequence[Hit]]) -> list[Hit]:
    hits: dict[tuple[str | None, str], Hit] = {}
    for hit in filter(None, chain.from_iterable(zip_longest(*rankings))):
        hits.setdefault((hit.passage.id, hit.passage.text), hit)
    return list(hits.values())
