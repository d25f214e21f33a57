"""The questions, recorded replies and searches that every system gets."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from benchmarks.peers import Search
from benchmarks.quality.memo import Memo
from benchmarks.quality.plans import Reply, list_plain_queries, read_replies, replace_scopes
from fanfuse import Filter, Passage, models
from fanfuse.evaluation import Question, read_beir
from fanfuse.stores import KeywordSearch, VectorSearch

REWRITES = 4
WINDOW = 20
"""The list length in the speed benchmarks."""
RETRIEVERS = ("keyword", "vector")
_SEARCH_CACHE_SIZE = 10_000


@dataclass(frozen=True)
class Condition:
    """How a run differs from the default setup."""

    retrievers: Sequence[str] = RETRIEVERS
    plans: str | None = None
    """A file name in the data directory, or a path in which `{set}` is the directory's name."""
    has_scores: bool = True
    has_pushdown: bool = True
    has_titles_in_text: bool = True
    has_wrong_scopes: bool = False
    is_off_topic: bool = False


@dataclass(frozen=True)
class Testbed:
    name: str
    questions: Sequence[Question]
    rewrites: Sequence[Sequence[str]]
    """For each question, the generic rewrites that a peer gets."""
    searches: Mapping[str, Search]
    passages: Mapping[str, Passage]
    replies: Sequence[Reply]
    """For each question, the reply that fanfuse gets."""
    long_rewrites: Sequence[Sequence[str]] = ()
    """An alternative to `rewrites`, if the data set has one."""
    description: str | None = field(default=None, kw_only=True)

    def take_first(self, count: int) -> Testbed:
        per_question = ("questions", "rewrites", "replies", "long_rewrites")
        return replace(self, **{name: getattr(self, name)[:count] for name in per_question})


class DataDirectory:
    """A data set in BEIR's layout, which is indexed at the first search."""

    def __init__(self, path: Path, get_embedder: Callable[[], Any]) -> None:
        self.path = path
        self.name = path.resolve().name
        self._dataset = read_beir(path)
        self._get_embedder = get_embedder
        self._get_store = cache(self._build_store)
        self._search = lru_cache(_SEARCH_CACHE_SIZE)(self._search_store)

    def find_plans(self, pattern: str | None = None) -> Path | None:
        names = [pattern.replace("{set}", self.name)] if pattern else ["plans.jsonl", "rewrites.jsonl"]
        paths = (Path(name) if "/" in name else self.path / name for name in names)
        return next((path for path in paths if path.exists()), None)

    def build_testbed(self, condition: Condition, limit: int | None) -> Testbed:
        """Select the first `limit` questions with a recorded reply, or all if there is no recording."""
        questions = self._dataset.questions
        recorded = {}
        if path := self.find_plans(condition.plans):
            recorded = read_replies(path)
            questions = [question for question in questions if recorded.get(question.id, []) != []][:limit]
        replies = [recorded.get(question.id, []) for question in questions]
        rewrites = self._read_rewrites("rewrites.jsonl", questions) or [[] for _ in questions]
        if condition.has_wrong_scopes:
            replies = replace_scopes(replies)
        if condition.is_off_topic:
            middle = len(questions) // 2
            replies, rewrites = (rows[middle:] + rows[:middle] for rows in (replies, rewrites))
        description = self.path / "description.txt"
        return Testbed(
            self.name,
            questions,
            rewrites,
            {name: self._build_search(name, condition) for name in condition.retrievers},
            {passage.id: passage for passage in self._dataset.passages},
            replies,
            self._read_rewrites("rewrites-peer.jsonl", questions),
            description=description.read_text(encoding="utf-8").strip() if description.exists() else None,
        )

    def _read_rewrites(self, file_name: str, questions: Sequence[Question]) -> list[list[str]]:
        if not (path := self.path / file_name).exists():
            return []
        recorded = read_replies(path)
        return [list_plain_queries(recorded.get(question.id, []))[:REWRITES] for question in questions]

    def _build_search(self, name: str, condition: Condition) -> Search:
        def search(query: str, k: int, where: Filter | None = None) -> Sequence[Passage]:
            passages = self._search(name, condition.has_titles_in_text, query, k, where)
            return passages if condition.has_scores else [replace(p, score=None) for p in passages]

        return search if condition.has_pushdown else lambda query, k: search(query, k)

    def _search_store(
        self, name: str, has_titles_in_text: bool, query: str, k: int, where: Filter | None
    ) -> Sequence[Passage]:
        return tuple(
            self._get_store(name, has_titles_in_text or not self._has_titles())(query, k, where=where)
        )

    def _has_titles(self) -> bool:
        return bool(self._dataset.passages[0].metadata.get("title"))

    def _build_store(self, name: str, has_titles_in_text: bool) -> KeywordSearch | VectorSearch:
        passages = self._dataset.passages
        if not has_titles_in_text:
            passages = [
                replace(p, text=p.text.removeprefix(f"{p.metadata.get('title')}\n")) for p in passages
            ]
        return KeywordSearch(passages) if name == "keyword" else VectorSearch(passages, self._get_embedder())


class MemoisedEmbedder:
    """The default embedder, with query vectors cached on disk as passage vectors are."""

    def __init__(self, memo: Memo) -> None:
        self._memo = memo
        self._model = models.LocalEmbedder()
        self.cache_key = self._model.cache_key

    def __call__(self, texts: list[str]) -> Any:
        return self._model(texts)

    def embed_queries(self, texts: list[str]) -> list[list[float]]:
        return self._memo.get_many(self.cache_key, texts, lambda new: self._model.embed_queries(new).tolist())


class MemoisedReranker:
    def __init__(self, memo: Memo) -> None:
        self._memo = memo
        self._model = models.LocalReranker()

    def __call__(self, question: str, passages: Sequence[Passage]) -> list[float]:
        return self._memo.get_many(
            [self._model.name, question],
            [passage.text for passage in passages],
            lambda texts: self._model(question, [Passage(text) for text in texts]),
        )
