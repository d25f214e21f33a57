import json
import math

import numpy as np
import pytest

from benchmarks import peers
from benchmarks.quality import comparisons, record, testbed
from benchmarks.quality.__main__ import main
from benchmarks.quality.memo import Memo
from benchmarks.quality.peer_setups import PEERS, REFERENCE_PEER
from benchmarks.quality.plans import format_reply, replace_scopes
from benchmarks.quality.runs import Run, run_fanfuse, run_peer
from benchmarks.quality.tables import ODD, compute_gain
from benchmarks.quality.testbed import Condition, DataDirectory
from fanfuse import Passage
from fanfuse.evaluation import Question
from fanfuse.settings import MODES
from tests.support.endpoint import Endpoint

CORPUS = {
    "bulb": "Replace a burnt filament with a new bulb.",
    "cord": "Frayed cable needs rewiring.",
    "shade": "Dust fabric shades using a soft brush.",
    "base": "Polish brass stands twice yearly.",
}
# No question shares a word with its passage, so only a system that reads the rewrites finds it.
QUESTIONS = {
    "bulb": ("no light", ["burnt filament", "new\nbulb"]),
    "cord": ("sparks at the wall", ["frayed cable"]),
    "shade": ("grey top", ["dust fabric"]),
    "base": ("dull foot", ["polish brass"]),
}


def write_jsonl(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))


@pytest.fixture
def directory(tmp_path):
    directory = tmp_path / "lamps"
    (directory / "qrels").mkdir(parents=True)
    write_jsonl(directory / "corpus.jsonl", [{"_id": id_, "text": text} for id_, text in CORPUS.items()])
    write_jsonl(directory / "queries.jsonl", [{"_id": id_, "text": q} for id_, (q, _) in QUESTIONS.items()])
    write_jsonl(directory / "rewrites.jsonl", [{"_id": i, "queries": r} for i, (_, r) in QUESTIONS.items()])
    judgements = "".join(f"{id_}\t{id_}\t1\n" for id_ in QUESTIONS)
    (directory / "qrels" / "test.tsv").write_text(f"query-id\tcorpus-id\tscore\n{judgements}")
    return directory


@pytest.fixture
def memo(tmp_path):
    memo = Memo(tmp_path / "cache")
    yield memo
    memo.close()


@pytest.fixture
def run_benchmark(directory, tmp_path):
    """Return a function that runs the command and gives each table as {first cell: {column: cell}}."""

    def run(*arguments, retriever=("--only", "keyword")):
        output = tmp_path / "tables.json"
        main(
            [
                str(directory),
                "--cache",
                str(tmp_path / "cache"),
                "--json",
                str(output),
                *retriever,
                *arguments,
            ]
        )
        return [
            {row[0]: dict(zip(table["columns"], row, strict=True)) for row in table["rows"]}
            for table in json.loads(output.read_text())
        ]

    return run


def test_every_system_that_calls_the_llm_gets_the_rewrites(run_benchmark, capsys):
    comparison, _, ablations = run_benchmark("--tables", "comparison", "ablations")

    without_llm = {"one query, no LLM", "fanfuse `fast`"}
    assert {name.split()[0] for name in comparison} >= {"LangChain", "LlamaIndex", "Haystack", "fanfuse"}
    assert {name: row["mean"] for name, row in comparison.items()} == {
        name: float(name not in without_llm) for name in comparison
    }
    assert comparison[REFERENCE_PEER.label]["searches"] == "2.2"  # (3 + 2 + 2 + 2) / 4
    assert comparison["fanfuse `classic`"]["LLM requests"] == "1.0"
    assert f"`rrf_k={MODES['classic']['rrf_k']}`" in ablations
    assert "| fanfuse `full` | 1.000 | 1.000 | 1.000 | 1.000 |" in capsys.readouterr().out


def test_plans_go_to_fanfuse_and_to_one_peer_row(directory, run_benchmark):
    (directory / "description.txt").write_text("lamp care")
    write_jsonl(
        directory / "plans.jsonl", [{"_id": i, "plan": [{"query": r[0]}]} for i, (_, r) in QUESTIONS.items()]
    )
    write_jsonl(directory / "rewrites.jsonl", [{"_id": id_, "queries": ["lamp"]} for id_ in QUESTIONS])

    comparison, _ = run_benchmark()

    assert comparison[REFERENCE_PEER.label]["mean"] == 0
    assert comparison[f"{REFERENCE_PEER.label}, given fanfuse's plans"]["mean"] == 1
    assert comparison["fanfuse `auto`"]["mean"] == 1


def test_plan_lines_are_replayed_in_the_reply_format():
    plan = [{"question": "Why?"}, {"query": "rates", "scope": "Reuters", "after": "2026-10-01"}]

    assert format_reply(plan) == "Why?\nrates | in: Reuters | after: 2026-10-01"


def test_wrong_scopes_come_from_a_plan_with_another_scope():
    plans = [[{"query": "q", "scope": scope}] for scope in ("A", "A", "B")]

    assert [plan[0]["scope"] for plan in replace_scopes(plans)] == ["B", "B", "A"]


def test_condition_table_has_a_row_for_each_condition(run_benchmark):
    (table,) = run_benchmark("--tables", "conditions", "--conditions", "no-pushdown", "off-topic")

    assert {name: row["mean"] for name, row in table.items()} == {
        "default": 1,
        "no-pushdown": 1,
        "off-topic": 0,
    }


def test_recorded_raw_replies_are_replayed(directory, run_benchmark, tmp_path):
    pattern = str(tmp_path / "{set}-replies.jsonl")
    with Endpoint("Here are the queries:\n1. frayed cable") as endpoint:
        for _ in range(2):
            record.main([str(directory), "--base-url", endpoint.url, "--model", "m", "--output", pattern])

    (table,) = run_benchmark("--tables", "plans", "--plans", pattern)

    assert len(endpoint.requests) == len(QUESTIONS)
    assert table["{set}-replies.jsonl"]["mean"] == 0.25


def test_synthetic_workloads_separate_copies_from_edits(run_benchmark):
    coverage, duplicates = run_benchmark("--tables", "coverage", "duplicates")

    assert coverage["`auto`, `cover_parts=True`"]["mean"] == 1
    assert duplicates["rewrapped"]["hits with a demoted variant"] > 0
    assert duplicates["with the last word replaced"]["hits with a demoted variant"] == 0


def test_set_without_replies_is_scored_by_first_rank(directory, run_benchmark):
    (directory / "rewrites.jsonl").unlink()
    write_jsonl(directory / "queries.jsonl", [{"_id": id_, "text": "brass"} for id_ in QUESTIONS])

    (table,) = run_benchmark()

    assert [row["relevant passage first"] for row in table.values()] == [0.25] * 4


def test_missing_plans_file_is_an_error(run_benchmark, capsys):
    with pytest.raises(SystemExit):
        run_benchmark("--plans", "palns.jsonl")
    assert "No data set has the file palns.jsonl" in capsys.readouterr().err


def build_fixed_testbed(first_id="a"):
    lists = {
        "keyword": [
            Passage("A", first_id, score=9.0),
            Passage("B", "b", score=8.0),
            Passage("C", "c", score=1.0),
        ],
        "vector": [Passage("D", "d", score=0.9), Passage("B", "b", score=0.2), Passage("E", "e", score=0.1)],
    }
    searches = {name: lambda query, k, results=results: results for name, results in lists.items()}
    passages = {passage.id: passage for results in lists.values() for passage in results}
    questions = [Question(text, text, {"c": 1}) for text in ("one", "two")]
    return testbed.Testbed("lists", questions, [["other"]] * 2, searches, passages, ["other"] * 2)


def test_each_peer_fuses_by_its_own_rule(memo):
    fixed = build_fixed_testbed()
    first = {peer.label: run_peer(fixed, peer, fixed.rewrites, memo).rankings[0][0] for peer in PEERS}

    assert first["LlamaIndex QueryFusionRetriever `simple`"] == "a"
    assert first["LlamaIndex QueryFusionRetriever `reciprocal_rerank`"] == "b"
    assert first["LangChain RAG-Fusion recipe, c=60"] == "b"
    assert first["Haystack QueryExpander + DocumentJoiner, RRF"] == "b"


def test_peer_that_overwrites_scores_cannot_change_the_next_search():
    search = peers.LlamaIndexSearch(build_fixed_testbed().searches["keyword"], 3)

    peers.build_query_fusion(
        [search], lambda prompt: "x", mode="relative_score", rewrites=1, top_k=3
    ).retrieve("q")

    assert [node.score for node in search.retrieve("q")] == [9, 8, 1]


def test_peer_reruns_only_when_its_lists_change(memo, monkeypatch):
    def rank(fixed):
        return run_peer(fixed, REFERENCE_PEER, fixed.rewrites, memo).rankings

    expected = rank(build_fixed_testbed())
    assert "a" not in rank(build_fixed_testbed(first_id="z"))[0]

    monkeypatch.setattr("benchmarks.quality.runs._rank_with_peer", None)

    assert rank(build_fixed_testbed()) == expected


def test_every_system_gets_the_same_reranker(memo):
    def rank_c_second(question, passages):
        return [{"e": 2, "c": 1}.get(passage.id, 0) for passage in passages]

    table = comparisons.build_reranking_table([build_fixed_testbed()], memo, rank_c_second)

    assert [row[1] for row in table.rows] == pytest.approx([1 / math.log2(3)] * 2)


def test_failed_search_stops_the_benchmark(directory):
    broken = DataDirectory(directory, None).build_testbed(Condition(["keyword"]), None)
    broken.searches["broken"] = lambda query, k: 1 / 0

    with pytest.raises(RuntimeError, match="lamps, question bulb: search in broken"):
        run_fanfuse(broken, mode="full")


def test_each_set_has_the_same_weight_in_a_gain():
    def build_run(*ndcg):
        return Run([], {"ndcg": np.array(ndcg)}, 0)

    runs, baseline = (
        [build_run(0.5, 0.7), build_run(0, 0, 0, 0.4)],
        [build_run(0.3, 0.3), build_run(0, 0, 0, 0)],
    )

    assert compute_gain(runs, baseline).mean == pytest.approx((0.3 + 0.1) / 2)
    assert compute_gain(runs, baseline, ODD).mean == pytest.approx((0.4 + 0.2) / 2)


@pytest.mark.real
def test_real_embedder_and_reranker(run_benchmark, tmp_path, monkeypatch):
    monkeypatch.setenv("FANFUSE_CACHE_DIR", str(tmp_path))

    comparison, _, reranking = run_benchmark("--tables", "comparison", "reranking", retriever=())

    assert comparison[REFERENCE_PEER.label]["mean"] > 0.5
    assert reranking["fanfuse `auto`"]["mean"] > 0
