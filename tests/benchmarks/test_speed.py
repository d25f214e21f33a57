"""Trial runs of the speed benchmark. They check what it counts, and never how long anything takes."""

import json
import pickle
import subprocess

import pytest

from benchmarks.__main__ import main as run_all_benchmarks
from benchmarks.speed.__main__ import SECTIONS, main
from benchmarks.speed.measurement import Scenario, measure_systems
from benchmarks.speed.recording import record_workload
from benchmarks.speed.replay import find_question
from benchmarks.speed.stores import TENANT_FILTER, encode_filter
from benchmarks.speed.systems import ENTRY_POINTS, define_fanfuse
from fanfuse.filters import intersect_filters

pytestmark = pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")

CORPUS = {
    "bulb": ("Lumen handbook", "Replace a burnt filament with a new bulb. No light means a burnt one."),
    "cord": ("Voltix guide", "Frayed cable needs rewiring."),
    "shade": ("Lumen handbook", "Dust fabric shades using a soft brush."),
}
QUESTIONS = {"bulb": "no light from the Lumen lamp", "cord": "sparks at the wall\nQuery: why?"}
PLANS = {
    "bulb": [{"query": "burnt filament", "scope": "Lumen handbook"}],
    "cord": [{"query": "frayed cable"}],
}
REWRITES = ["filament", "cable", "bulb", "rewiring"]
PEER_REWRITES = ["how to replace a bulb", "how to rewire a frayed cable"]


@pytest.fixture
def data_directory(tmp_path):
    directory = tmp_path / "lamps"
    (directory / "qrels").mkdir(parents=True)
    files = {
        "corpus": [{"_id": id_, "title": title, "text": text} for id_, (title, text) in CORPUS.items()],
        "queries": [{"_id": id_, "text": text} for id_, text in QUESTIONS.items()],
        "plans": [{"_id": id_, "plan": plan} for id_, plan in PLANS.items()],
        "rewrites": [{"_id": id_, "queries": REWRITES} for id_ in QUESTIONS],
        "rewrites-peer": [{"_id": id_, "queries": PEER_REWRITES} for id_ in QUESTIONS],
    }
    for name, records in files.items():
        (directory / f"{name}.jsonl").write_text("\n".join(map(json.dumps, records)))
    qrels = "".join(f"{id_}\t{id_}\t1\n" for id_ in QUESTIONS)
    (directory / "qrels" / "test.tsv").write_text(f"query-id\tcorpus-id\tscore\n{qrels}")
    return directory


@pytest.fixture
def run_benchmark(data_directory, tmp_path, capsys):
    """Return each printed table as a list of {column: cell}."""

    def run(*arguments):
        options = ["--cache", str(tmp_path / "cache"), "--only", "keyword", "--time-scale", "0.02"]
        main([str(data_directory), *options, *arguments])
        tables = []
        for block in capsys.readouterr().out.split("\n\n"):
            if block.startswith("|"):
                columns, _, *rows = (line[2:-2].split(" | ") for line in block.splitlines())
                tables.append([dict(zip(columns, row, strict=True)) for row in rows])
        return tables

    return run


@pytest.fixture
def workload(data_directory, tmp_path):
    """A pickled copy, as the timed processes get."""
    return pickle.loads(pickle.dumps(record_workload([data_directory], ["keyword"], 2, tmp_path / "cache")))


def test_peers_replay_their_rewrites_and_fanfuse_replays_its_plans(run_benchmark):
    costs, data_sets, entry_points = run_benchmark("--sections", "latency")
    rows = {row["system"]: row for row in costs}
    fast = rows.pop("fanfuse `fast`")
    assert (fast["LLM requests"], fast["tokens out"]) == ("0.0", "0")
    assert {row["LLM requests"] for row in rows.values()} == {"1.0"}
    for peer in ("QueryFusionRetriever", "MultiQueryRetriever", "QueryExpander"):
        assert float(rows[peer]["searches"]) == 1 + len(PEER_REWRITES)
    # Five characters are a token: the plans have 35 and 12, and the peers' rewrites 50.
    assert (rows["fanfuse `auto`"]["tokens out"], rows["MultiQueryRetriever"]["tokens out"]) == ("5", "10")
    assert int(rows["fanfuse `full`"]["tokens out"]) > 5
    assert [row["data set"] for row in data_sets] == ["lamps"]
    assert len(entry_points) == len(ENTRY_POINTS)


@pytest.mark.parametrize("section", sorted(SECTIONS.keys() - {"latency", "filters"}))
def test_section_prints_a_table(run_benchmark, section):
    (table,) = run_benchmark("--sections", section)
    assert table
    assert all(any(map(str.isdigit, "".join(row.values()))) for row in table)


def test_every_entry_point_pushes_the_scope_down(workload):
    recording = workload.searches["lamps"]["keyword"]
    scoped = [(query, where) for query, _, where in recording._results if query == "burnt filament"]
    assert len(scoped) == 1 and "Lumen handbook" in scoped[0][1]
    assert not any("Lumen handbook burnt" in query for query, _, _ in recording._results)


def test_unrecorded_search_fails_the_measurement(workload):
    system = define_fanfuse("auto", where={"title": "Voltix guide"})
    with pytest.raises(RuntimeError, match="benchmark process failed"):
        measure_systems([system], workload, Scenario(), 0.02)


def test_tenant_filter_is_left_out_of_the_recording_key():
    scope = intersect_filters({"title": "Voltix guide"})
    assert encode_filter(intersect_filters(TENANT_FILTER, scope)) == json.dumps(scope.to_dict())
    assert encode_filter(intersect_filters(TENANT_FILTER)) == encode_filter(None)


@pytest.mark.parametrize(
    ("prompt", "expected"),
    [
        ("Question: why?\nQuestion: why not?", "why not?"),
        ('Query: "why?"\nwhy not?', "why?"),
        ("Question: sparks\nQuery: why?", "sparks\nQuery: why?"),
    ],
)
def test_find_question_returns_the_last_labelled_question(prompt, expected):
    assert find_question(prompt, ["why", "why?", "why not?", "sparks\nQuery: why?"]) == expected


def test_page_gets_new_tables_and_keeps_its_text(run_benchmark, tmp_path):
    page = tmp_path / "speed.md"
    page.write_text("Before\n<!-- filters -->\nstale\n<!-- end -->\n<!-- burst -->\nkept\n<!-- end -->\n")
    run_benchmark("--sections", "filters", "--page", str(page))
    text = page.read_text()
    assert text.startswith("Before\n<!-- filters -->\nCPU ms") and "stale" not in text
    assert text.endswith("% |\n\n<!-- end -->\n<!-- burst -->\nkept\n<!-- end -->\n")


def test_directory_without_rewrites_is_refused(run_benchmark, data_directory, capsys):
    (data_directory / "rewrites.jsonl").unlink()
    with pytest.raises(SystemExit):
        run_benchmark()
    assert "No data set has the file rewrites.jsonl" in capsys.readouterr().err


def test_combined_command_runs_both_packages_with_the_same_options(monkeypatch):
    commands = []
    monkeypatch.setattr(subprocess, "call", lambda command: commands.append(command[2:]))
    run_all_benchmarks(["a", "b", "--only", "keyword"])
    assert commands == [[f"benchmarks.{name}", "a", "b", "--only=keyword"] for name in ("quality", "speed")]
