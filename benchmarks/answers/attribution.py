"""Measures the evidence that `Answerer` finds for sentences without citations."""

import random
import re
import statistics
import time
from collections.abc import Sequence
from pathlib import Path

from benchmarks.answers.datasets import read_corpus, read_jsonl, read_qrels
from benchmarks.quality.tables import Table
from fanfuse import Claim, Passage
from fanfuse.generation.attribution import Source, find_claims

_CITATION = re.compile(r" ?\[\d+(?:, ?\d+)*\]")
_COLUMNS = ["sentences", "attributed", "of those, to a judged source", "CPU ms, median", "CPU ms, p95"]
_SOURCE_COUNT = 8

type Case = tuple[str, list[str], list[tuple[int, set[str]]]]
"""An answer, its sources, and for each judged sentence its offset and the texts of its sources."""


def measure_expertqa(path: Path) -> Table:
    """Score the sentences that experts judged fully supported. Even-numbered answers are the tuning half."""
    cases = list(map(_build_expertqa_case, read_jsonl(path)))
    halves = {"tuning half": cases[0::2], "held-out half": cases[1::2], "all": cases}
    rows = [[name, *_score_cases(half)] for name, half in halves.items()]
    return Table("Attribution on ExpertQA", ["answers", *_COLUMNS], rows)


def measure_questions(directories: Sequence[Path]) -> Table:
    """Attribute each question, as a stand-in for a claim, among its passage and the next seven."""
    rows = []
    for directory in directories:
        corpus, qrels = read_corpus(directory), read_qrels(directory)
        indexes = {passage.id: index for index, passage in enumerate(corpus)}
        shuffler, cases = random.Random(0), []
        for question in read_jsonl(directory / "queries.jsonl"):
            if relevant := sorted(qrels.get(question["_id"], ())):
                start = indexes[relevant[0]] // _SOURCE_COUNT * _SOURCE_COUNT
                texts = [passage.text for passage in corpus[start : start + _SOURCE_COUNT]]
                shuffler.shuffle(texts)
                cases.append(
                    (question["text"], texts, [(0, {corpus[indexes[key]].text for key in relevant})])
                )
        rows.append([directory.name, *_score_cases(cases)])
    return Table("Attribution of questions among 8 adjacent passages", ["set", *_COLUMNS], rows)


def _build_expertqa_case(row: dict) -> Case:
    texts = [source["text"] or "" for source in row["sources"]]
    answer, judged = "", []
    for sentence in row["sentences"]:
        text = _CITATION.sub("", sentence["text"]).strip()
        if sentence["support"] == "Complete" and sentence["sources"] and sentence["all_sources_have_text"]:
            judged.append((len(answer) + len(text) // 2, {texts[index] for index in sentence["sources"]}))
        answer += f"{text}\n"
    return answer, texts, judged


def _score_cases(cases: Sequence[Case]) -> list[str]:
    seconds, outcomes = [], []
    for answer, texts, judged in cases:
        start_time = time.process_time()
        claims = find_claims(answer, [], [Source(n, Passage(text), text) for n, text in enumerate(texts, 1)])
        seconds.append(time.process_time() - start_time)
        outcomes += (_judge_claim(claims, offset, expected) for offset, expected in judged)
    attributed = [outcome for outcome in outcomes if outcome is not None]
    return [
        str(len(outcomes)),
        f"{len(attributed) / len(outcomes):.1%}",
        f"{sum(attributed) / max(len(attributed), 1):.1%}",
        f"{1000 * statistics.median(seconds):.1f}",
        f"{1000 * sorted(seconds)[int(0.95 * len(seconds))]:.1f}",
    ]


def _judge_claim(claims: Sequence[Claim], offset: int, expected: set[str]) -> bool | None:
    """Whether the best evidence of the claim at `offset` is in `expected`, or None if it has none."""
    evidence = next((claim.evidence for claim in claims if offset <= claim.end), [])
    return evidence[0].passage.text in expected if evidence else None
