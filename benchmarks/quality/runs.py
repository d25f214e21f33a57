"""Runs one system over a testbed, and scores it."""

import ast
import asyncio
import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, wraps
from importlib.metadata import version
from typing import Any

from benchmarks import peers
from benchmarks.peers import Search
from benchmarks.quality import peer_setups
from benchmarks.quality.memo import Memo, compute_digest
from benchmarks.quality.peer_setups import PEER_WINDOW, Peer
from benchmarks.quality.plans import Reply, format_reply
from benchmarks.quality.testbed import Testbed
from fanfuse import Fanout, Retrieval
from fanfuse.evaluation import Question
from fanfuse.evaluation.analysis.metrics import Scores, compute_scores

CUTOFF = 10
SINGLE_QUERY = {"mode": "classic", "num_queries": 0}
_SETTINGS = {"top_k": CUTOFF, "timeout": None, "plan_cache_size": 0}
_PEER_PACKAGES = ("langchain-classic", "langchain-core", "llama-index-core", "haystack-ai")


@dataclass(frozen=True)
class Run:
    """One system on one testbed. The counts are means over its questions."""

    rankings: Sequence[Sequence[str]]
    scores: Mapping[str, Scores]
    search_count: float
    request_count: float = 0.0
    """LLM requests that were sent, including those that the skip rule cancelled."""
    skip_rate: float = 0.0


def score_rankings(testbed: Testbed, rankings: Sequence[Sequence[str]], *counts: float) -> Run:
    return Run(
        rankings,
        compute_scores(rankings, [question.relevant for question in testbed.questions], CUTOFF),
        *counts,
    )


def run_fanfuse(testbed: Testbed, **settings: Any) -> Run:
    results = retrieve_all(testbed, **settings)
    counts = [(result.searches, result.usage.requests, bool(result.skipped_llm)) for result in results]
    rankings = [[hit.passage.id for hit in result.hits] for result in results]
    return score_rankings(
        testbed, rankings, *(sum(column) / len(results) for column in zip(*counts, strict=True))
    )


def retrieve_all(testbed: Testbed, **settings: Any) -> list[Retrieval]:
    """Replay the testbed's replies. A failure raises, as it would otherwise be scored as a bad ranking."""
    retrievers = {name: _wrap_as_async(search) for name, search in testbed.searches.items()}

    async def retrieve(question: Question, reply: Reply) -> Retrieval:
        async def replay(messages: object) -> str:
            return format_reply(reply or [{"query": question.text}])

        fanout = Fanout(retrievers, replay, description=testbed.description, **(_SETTINGS | settings))
        result = await fanout.aretrieve(question.text, history=question.history)
        for failure in result.failures:
            if failure.stage != "plan" or not isinstance(reply, str):  # a raw reply may be unusable
                raise RuntimeError(f"{testbed.name}, question {question.id}: {failure}")
        return result

    with asyncio.Runner() as runner:
        return [runner.run(retrieve(*pair)) for pair in zip(testbed.questions, testbed.replies, strict=True)]


def run_peer(testbed: Testbed, peer: Peer, rewrites: Sequence[Sequence[str]], memo: Memo) -> Run:
    """Run `peer`, unless `memo` has its rankings for the same lists, code and library versions."""
    lists = [
        [
            (query, compute_digest([(passage.id, passage.score) for passage in search(query, PEER_WINDOW)]))
            for query in (question.text, *queries)
            for search in testbed.searches.values()
        ]
        for question, queries in zip(testbed.questions, rewrites, strict=True)
    ]
    key = [_get_peer_fingerprint(), list(testbed.searches), lists, peer.label]
    if memo.get(key) is None:
        memo.put(key, _rank_with_peer(testbed, peer, rewrites))
    return score_rankings(testbed, *memo.get(key))


def _rank_with_peer(testbed: Testbed, peer: Peer, rewrites: Sequence[Sequence[str]]) -> list[Any]:
    queries, prompts, rankings = [], [], []

    def record_queries(search: Search) -> Search:
        return lambda query, k: queries.append(query) or search(query, k)

    searches = {name: record_queries(search) for name, search in testbed.searches.items()}
    rank = peer.build(
        searches, lambda prompt: prompts.append(prompt) or peer.format_reply(rewrites[len(rankings)])
    )
    for question in testbed.questions:
        rankings.append(rank(question.text))
    return [rankings, len(queries) / len(rankings), len(prompts) / len(rankings)]


@cache
def _get_peer_fingerprint() -> list[str]:
    sources = [ast.dump(ast.parse(inspect.getsource(module))) for module in (peers, peer_setups)]
    return [*sources, *map(version, _PEER_PACKAGES)]


def _wrap_as_async(search: Search) -> Any:
    """A memoised search needs no thread. The wrapper keeps the signature, which decides pushdown."""

    @wraps(search)
    async def retriever(*arguments: Any, **options: Any) -> Any:
        return search(*arguments, **options)

    return retriever
