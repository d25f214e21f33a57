import math
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from fanfuse.stores import VectorSearch
from fanfuse.stores.embedding_cache import EmbeddingCache
from tests.stores.interrupted_write import run_until_write

TEXTS = ["a" * n + "b" for n in range(200)]


class LetterCountEmbedder:
    def __init__(self, cache_key="letters", calls_allowed=math.inf):
        self.cache_key = cache_key
        self.calls = []
        self._calls_allowed = calls_allowed

    def __call__(self, texts):
        if len(self.calls) >= self._calls_allowed:
            raise KeyboardInterrupt
        self.calls.append(texts)
        return [[text.count("a"), text.count("b")] for text in texts]

    @property
    def embedded(self):
        return [text for call in self.calls for text in call]


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("FANFUSE_CACHE_DIR", str(tmp_path))
    return tmp_path


def test_ranks_by_cosine():
    found = VectorSearch(["b", "aaab" + "bbb", "", "a"], LetterCountEmbedder())("aa", 4)
    assert [passage.text for passage in found] == ["a", "aaabbbb", "b", ""]
    assert [passage.score for passage in found] == pytest.approx([1, 3 / 5, 0, 0])


def test_search_many_embeds_once_and_equals_single_searches():
    search = VectorSearch(TEXTS, embedder := LetterCountEmbedder())
    found = search.search_many(["a", "b"], 3)
    assert embedder.calls[-1] == ["a", "b"]
    assert found == [search("a", 3), search("b", 3)]


def test_queries_go_to_embed_queries():
    embedder = LetterCountEmbedder()
    embedder.embed_queries = lambda texts: [[0, 1]]
    assert VectorSearch(["a", "b"], embedder)("a", 1)[0].text == "b"


def test_an_empty_store_finds_nothing():
    assert VectorSearch([], LetterCountEmbedder())("a", 3) == []


@pytest.mark.parametrize("vectors", [[[1, 2]], [1, 2], [[1, 2], [math.nan, 1]]])
def test_unusable_vectors_are_an_error(vectors):
    with pytest.raises(ValueError, match="one vector"):
        VectorSearch(["a", "b"], lambda texts: vectors)


def test_only_new_texts_are_embedded_again():
    first = VectorSearch(TEXTS, LetterCountEmbedder())
    reports = []
    second = VectorSearch(
        [*TEXTS, "new"], embedder := LetterCountEmbedder(), progress=lambda *seen: reports.append(seen)
    )
    assert embedder.embedded == ["new"]
    assert reports == [(0, 1), (1, 1)]
    assert second("aab", 5) == first("aab", 5)


def test_another_model_does_not_read_the_cache():
    VectorSearch(["ab"], LetterCountEmbedder())
    VectorSearch(["ab"], other := LetterCountEmbedder("other"))
    assert other.embedded == ["ab"]


def test_an_embedder_without_a_key_leaves_nothing_on_disk(cache_directory):
    VectorSearch(["ab"], LetterCountEmbedder(None))
    assert not list(cache_directory.iterdir())


def test_an_interrupted_run_resumes():
    with pytest.raises(KeyboardInterrupt):
        VectorSearch(TEXTS, interrupted := LetterCountEmbedder(calls_allowed=2))
    VectorSearch(TEXTS, resumed := LetterCountEmbedder())
    assert interrupted.embedded
    assert sorted(interrupted.embedded + resumed.embedded) == sorted(TEXTS)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_signal_during_write_leaves_only_committed_batches(stop, cache_directory, caplog):
    class WideEmbedder(LetterCountEmbedder):
        def __call__(self, texts):
            return [vector * 500 for vector in super().__call__(texts)]

    code = f"""
from fanfuse.stores import VectorSearch
embed = lambda texts: [[text.count("a"), text.count("b")] * 500 for text in texts]
embed.cache_key = "letters"
VectorSearch({TEXTS!r}, embed)
"""
    run_until_write(code, 2, stop)
    assert any(cache_directory.rglob("*-journal")) == (stop == signal.SIGKILL)
    search = VectorSearch(TEXTS, resumed := WideEmbedder())
    assert sorted(resumed.embedded, key=len) == TEXTS[:-64]
    assert search("aab", 200) == VectorSearch(TEXTS, WideEmbedder(None))("aab", 200)
    assert not caplog.records


def test_concurrent_runs_share_the_cache(caplog):
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda _: VectorSearch(TEXTS, LetterCountEmbedder())("aab", 3), range(4)))
    assert found == [VectorSearch(TEXTS, LetterCountEmbedder(None))("aab", 3)] * 4
    assert len(EmbeddingCache("letters").read_vectors(TEXTS)) == len(TEXTS)
    assert not caplog.records


def test_corrupt_cache_logs_its_path_and_is_ignored(caplog):
    VectorSearch(["a", "b"], LetterCountEmbedder())
    (path := EmbeddingCache("letters").path).write_bytes(b"not a database" * 100)
    assert VectorSearch(["a", "b"], LetterCountEmbedder())("b", 1)[0].text == "b"
    assert [str(path) in message for message in caplog.messages] == [True]
