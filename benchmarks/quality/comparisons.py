"""The tables that compare fanfuse with the peers, and with itself under other settings."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from benchmarks.quality.memo import Memo
from benchmarks.quality.peer_setups import PEER_TOP_K, PEERS, REFERENCE_PEER, Peer
from benchmarks.quality.plans import list_plain_queries
from benchmarks.quality.runs import SINGLE_QUERY, Run, run_fanfuse, run_peer, score_rankings
from benchmarks.quality.tables import (
    ALL,
    EVEN,
    ODD,
    Runs,
    Table,
    compute_gain,
    compute_mean,
    compute_means_by_set,
    format_count,
)
from benchmarks.quality.testbed import Testbed
from fanfuse.settings import MODES
from fanfuse.types import Reranker

type Testbeds = Sequence[Testbed]

_SINGLE_QUERY_LABEL = "one query, no LLM"
_UNRELATED_TO_RANKING = {"paraphrases", "short_follow_ups", "plan_cache_size"}


def build_comparison_tables(testbeds: Testbeds, memo: Memo) -> Iterator[Table]:
    single = _run_fanfuse(testbeds, **SINGLE_QUERY)
    peers = {peer.label: _run_peer_with_best_rewrites(testbeds, peer, memo) for peer in PEERS}
    best_label = max(peers, key=lambda label: compute_mean(peers[label], EVEN))
    if all(map(_has_structured_plans, testbeds)):
        peers[f"{REFERENCE_PEER.label}, given fanfuse's plans"] = [
            run_peer(testbed, REFERENCE_PEER, list(map(list_plain_queries, testbed.replies)), memo)
            for testbed in testbeds
        ]
    ours = {
        f"fanfuse `{mode}`": _run_fanfuse(testbeds, mode=mode) for mode in ("classic", "fast", "full", "auto")
    }
    names = [testbed.name for testbed in testbeds]
    yield Table(
        f"nDCG@10 on {_format_sizes(testbeds)}",
        ["", *names, "mean", "even half", "odd half", "searches", "LLM requests"],
        [
            [label, *_compute_score_cells(runs), format_count(runs), format_count(runs, "request_count")]
            for label, runs in ({_SINGLE_QUERY_LABEL: single} | peers | ours).items()
        ],
    )
    auto, best = ours["fanfuse `auto`"], peers[best_label]
    subsets = {name: (slice(index, index + 1), ALL) for index, name in enumerate(names)}
    subsets |= {"mean": (ALL, ALL), "even half": (ALL, EVEN), "odd half": (ALL, ODD)}
    yield Table(
        f"Gain over one query, with the best peer, {best_label}",
        ["", "peer over one query", "`auto` over one query", "`auto` over the peer"],
        [
            [
                name,
                *(
                    compute_gain(a[sets], b[sets], half)
                    for a, b in ((best, single), (auto, single), (auto, best))
                ),
            ]
            for name, (sets, half) in subsets.items()
        ],
    )


def build_ablation_table(testbeds: Testbeds) -> Table:
    """Run `auto` with each setting in turn at its value in `classic`."""
    auto = _run_fanfuse(testbeds)
    rows = [["`auto`", *compute_means_by_set(auto), compute_mean(auto), "", "", format_count(auto)]]
    for name, value in MODES["classic"].items():
        if value != MODES["auto"][name] and name not in _UNRELATED_TO_RANKING:
            runs = _run_fanfuse(testbeds, **{name: value})
            gains = [compute_gain(runs, auto), compute_gain(runs, auto, ODD)]
            rows.append(
                [
                    f"`{name}={value}`",
                    *compute_means_by_set(runs),
                    compute_mean(runs),
                    *gains,
                    format_count(runs),
                ]
            )
    columns = ["", *(testbed.name for testbed in testbeds), "mean", "change", "change, odd half", "searches"]
    skip_rate = format_count(auto, "skip_rate", ".0%")
    return Table(
        f"nDCG@10 of `auto`, which skips the LLM for {skip_rate}, with one setting changed", columns, rows
    )


def build_condition_table(testbeds_by_condition: Mapping[str, Testbeds], memo: Memo) -> Table:
    names = list(dict.fromkeys(t.name for testbeds in testbeds_by_condition.values() for t in testbeds))
    rows = []
    for condition, testbeds in testbeds_by_condition.items():
        auto, single = _run_fanfuse(testbeds), _run_fanfuse(testbeds, **SINGLE_QUERY)
        peer = [run_peer(testbed, REFERENCE_PEER, testbed.rewrites, memo) for testbed in testbeds]
        by_name = {testbed.name: compute_mean([run]) for testbed, run in zip(testbeds, auto, strict=True)}
        rows.append(
            [
                condition,
                sum(len(testbed.questions) for testbed in testbeds),
                *(by_name.get(name, "") for name in names),
                compute_mean(auto),
                compute_mean(auto, ODD),
                compute_mean(single),
                compute_mean(peer),
                format_count(auto),
            ]
        )
    columns = ["", "questions", *names, "mean", "odd half", "one query", "peer", "searches"]
    return Table(
        f"nDCG@10 of `auto` under other conditions; the peer is {REFERENCE_PEER.label}", columns, rows
    )


def build_first_rank_table(testbed: Testbed, memo: Memo) -> Table:
    """Compare the systems on a data set with no recorded replies."""
    systems = {_SINGLE_QUERY_LABEL: _run_fanfuse([testbed], **SINGLE_QUERY)}
    for name, search in testbed.searches.items():
        systems[f"{name} search alone"] = _run_fanfuse(
            [replace(testbed, searches={name: search})], **SINGLE_QUERY
        )
    systems[REFERENCE_PEER.label] = [run_peer(testbed, REFERENCE_PEER, testbed.rewrites, memo)]
    systems["fanfuse `fast`"] = _run_fanfuse([testbed], mode="fast")
    return Table(
        f"Without an LLM, on {_format_sizes([testbed])} of {testbed.name}",
        ["", "relevant passage first", "nDCG@10"],
        [[label, compute_mean(runs, metric="first"), compute_mean(runs)] for label, runs in systems.items()],
    )


def build_reranking_table(testbeds: Testbeds, memo: Memo, reranker: Reranker) -> Table:
    peer = [run_peer(testbed, REFERENCE_PEER, testbed.rewrites, memo) for testbed in testbeds]
    systems = {
        REFERENCE_PEER.label: (
            peer,
            [_rerank_run(*pair, reranker) for pair in zip(testbeds, peer, strict=True)],
        ),
        "fanfuse `auto`": (
            _run_fanfuse(testbeds),
            _run_fanfuse(testbeds, reranker=reranker, rerank_depth=PEER_TOP_K),
        ),
    }
    return Table(
        f"nDCG@10 with the top {PEER_TOP_K} reranked, on {_format_sizes(testbeds)}",
        ["", *(testbed.name for testbed in testbeds), "mean", "mean without the reranker"],
        [
            [label, *compute_means_by_set(after), compute_mean(after), compute_mean(before)]
            for label, (before, after) in systems.items()
        ],
    )


def _has_structured_plans(testbed: Testbed) -> bool:
    return testbed.description is not None and not any(isinstance(reply, str) for reply in testbed.replies)


def _compute_score_cells(runs: Runs) -> list[float]:
    return [*compute_means_by_set(runs), *(compute_mean(runs, half) for half in (ALL, EVEN, ODD))]


def _format_sizes(testbeds: Testbeds) -> str:
    return " + ".join(f"{len(testbed.questions):,}" for testbed in testbeds) + " questions"


def _run_fanfuse(testbeds: Testbeds, **settings: Any) -> Runs:
    return [run_fanfuse(testbed, **settings) for testbed in testbeds]


def _run_peer_with_best_rewrites(testbeds: Testbeds, peer: Peer, memo: Memo) -> Runs:
    """Give `peer` the short or the long rewrites, whichever has the higher mean on the even half."""
    short = [run_peer(testbed, peer, testbed.rewrites, memo) for testbed in testbeds]
    long = [run_peer(testbed, peer, testbed.long_rewrites or testbed.rewrites, memo) for testbed in testbeds]
    return max(short, long, key=lambda runs: compute_mean(runs, EVEN))


def _rerank_run(testbed: Testbed, run: Run, reranker: Reranker) -> Run:
    rankings = []
    for question, rewrites, ranking in zip(testbed.questions, testbed.rewrites, run.rankings, strict=True):
        # fanfuse reranks a follow-up by its standalone question, so the peer gets that too.
        text = rewrites[0] if question.history else question.text
        scores = dict(zip(ranking, reranker(text, [testbed.passages[id_] for id_ in ranking]), strict=True))
        rankings.append(sorted(ranking, key=scores.get, reverse=True))
    return score_rankings(testbed, rankings, run.search_count)
