import copy
import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fanfuse import Hit, Passage, Query, rrf
from fanfuse.fusion.fused_ranking import FusedRanking
from fanfuse.metadata import get_source_name
from fanfuse.search.candidate_pool import CandidatePool
from fanfuse.types import RankedList


def fuse_lists(*lists, k=60, same_store=False, **settings):
    pool = CandidatePool()
    ranked_lists = []
    for index, passages in enumerate(lists):
        retriever = "store" if same_store else f"store{index}"
        ranked_lists.append(RankedList(Query(f"q{index}"), retriever, pool.add(retriever, passages)))
    fused = FusedRanking(ranked_lists, k, **settings)
    return [Hit(pool.passages[id_], score, fused.get_votes(id_)) for id_, score in fused.scores.items()]


@pytest.mark.parametrize("other_id", [None, "uuid-9"])
def test_one_chunk_in_two_stores_is_one_hit(other_id):
    (hit,) = fuse_lists(
        [Passage("chunk\n", id=other_id)], [Passage("chunk", id="1", metadata={"source": "a"})]
    )
    assert len(hit.votes) == 2
    assert hit.passage.id == (other_id or "1")
    assert hit.passage.metadata == {"source": "a"}


def test_score_in_the_metadata_does_not_split_a_chunk():
    lists = [[Passage("chunk", metadata={"source": "a", "score": score})] for score in (0.1, 0.2, 0.3)]
    assert [len(hit.votes) for hit in fuse_lists(*lists, same_store=True)] == [3]


def test_one_id_with_two_texts_is_two_hits():
    assert len(fuse_lists([Passage("x", id="1")], [Passage("y", id="1")])) == 2


@pytest.mark.parametrize("name", ["source", "url", "file_name", "page"])
def test_equal_text_from_two_sources_keeps_both(name):
    hits = fuse_lists([Passage("terms", metadata={name: "a"})], [Passage("terms", metadata={name: "b"})])
    assert [hit.passage.metadata[name] for hit in hits] == ["a", "b"]


def test_two_records_of_one_store_with_equal_text_keep_their_own_votes():
    first, second = Passage("terms", id="1"), Passage("terms", id="2")
    hits = fuse_lists([first, second], [second])
    assert [(hit.passage.id, len(hit.votes)) for hit in hits] == [("2", 2), ("1", 1)]


@pytest.mark.parametrize(
    "images",
    [
        [Passage("", id="img-1"), Passage("", id="img-2")],
        [Passage("", metadata={"image": "a"}), Passage("", metadata={"image": "b"})],
        [Passage(""), Passage("")],
    ],
)
def test_passages_without_text_are_distinct(images):
    assert [len(hit.votes) for hit in fuse_lists(images, images)] == [2, 2]


def test_textless_passages_with_equal_numeric_ids_are_distinct():
    assert len(fuse_lists([Passage("", id="1")], [Passage("", id="1")])) == 2


def test_list_order_is_the_rank_whatever_the_scores():
    hits = fuse_lists([Passage("a", score=0.1), Passage("b", score=0.9), Passage("b", score=0.9)])
    assert [(hit.passage.text, hit.score) for hit in hits] == [("a", 1 / 61), ("b", 1 / 62)]


@pytest.mark.parametrize("sign", [1, -1], ids=["similarity", "distance"])
def test_score_weight_favours_the_larger_score_margin(sign):
    narrow = [Passage(text, score=sign * s) for text, s in [("narrow", 9.0), ("b", 8.9), ("c", 1.0)]]
    runaway = [Passage(text, score=sign * s) for text, s in [("runaway", 9.0), ("d", 1.1), ("e", 1.0)]]
    assert fuse_lists(narrow, runaway, k=5)[0].passage.text == "narrow"
    assert fuse_lists(narrow, runaway, k=5, score_weight=0.5)[0].passage.text == "runaway"


@pytest.mark.parametrize(
    "scores", [(None, None, None), (1.0, 1.0, 1.0), (1.0, 9.0, 2.0), (3.0, math.nan, 1.0)]
)
def test_unusable_scores_leave_the_ranks_to_decide(scores):
    passages = [Passage(text, score=score) for text, score in zip("abc", scores, strict=True)]
    assert [hit.score for hit in fuse_lists(passages, score_weight=1)] == [1 / 61, 1 / 62, 1 / 63]


@given(st.lists(st.lists(st.sampled_from("abcdefg")), max_size=5))
def test_fused_ranking_equals_rrf_and_does_not_mutate_passages(lists):
    passages = [[Passage(text, metadata={f"seen{n}": 1}) for text in texts] for n, texts in enumerate(lists)]
    before = copy.deepcopy(passages)
    hits = fuse_lists(*passages)
    assert [(hit.passage.text, hit.score) for hit in hits] == rrf(lists)
    assert all(hit.score == math.fsum(vote.points for vote in hit.votes) for hit in hits)
    assert passages == before


@pytest.mark.parametrize("other_ids", ["same", "own", "none"])
def test_boilerplate_in_many_records_keeps_each_records_votes(other_ids):
    def record(n, id_):
        return Passage("All rights reserved.", id=id_, metadata={"source": f"{n}.pdf"})

    first = [record(n, f"a{n}") for n in range(300)]
    second = [record(n, {"same": f"a{n}", "own": f"b{n}", "none": None}[other_ids]) for n in range(300)]
    assert [len(hit.votes) for hit in fuse_lists(first, second[::-1])] == [2] * 300


@pytest.mark.parametrize("missing", [pd.NA, math.nan, None, ""])
def test_empty_cell_is_no_source(missing):
    hits = fuse_lists(
        [Passage("chunk", metadata={"source": missing, "title": "Lamps"})],
        [Passage("chunk", metadata={"source": "a.pdf", "title": "Lamps"})],
    )
    assert [len(hit.votes) for hit in hits] == [2]
    assert get_source_name(hits[0].passage) == "Lamps"


def test_array_metadata_is_supported():
    lists = [[Passage("chunk", metadata={"vector": np.ones(3)})] for _ in range(2)]
    assert [len(hit.votes) for hit in fuse_lists(*lists)] == [2]
