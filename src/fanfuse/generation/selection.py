"""Selects the hits that fit a token budget, and truncates those that are too large."""

from collections.abc import Callable, Sequence
from functools import partial

from fanfuse.generation.truncation import MAX_CHARS_PER_TOKEN, truncate_text
from fanfuse.types import Hit

MIN_EXCERPT_TOKENS = 48
"""A shorter excerpt of a passage is not worth its tokens while other passages are in the prompt."""
_MAX_SKIPPED_HITS = 16


class SourceSelection:
    """Protected hits first, then the others by rank. `count(index, text)` is the size of one source."""

    def __init__(
        self, hits: Sequence[Hit], question: str, budget: int, count: Callable[[int, str], int]
    ) -> None:
        self.excerpts: dict[int, str] = {}
        """The text of each selected hit, by the hit's index."""
        self.remaining_tokens = self._budget = budget
        self._hits = hits
        self._question = question
        self._count = count
        others = [index for index, hit in enumerate(hits) if not hit.protected]
        protected = [index for index, hit in enumerate(hits) if hit.protected]
        self._add_protected(protected, others)
        if len(self.excerpts) == len(protected):
            self._add_others(others)

    def _add_protected(self, indexes: list[int], others: list[int]) -> None:
        """Small hits are added whole, and large ones share the remaining tokens."""
        required_tokens = 0
        selected: list[int] = []
        for index in sorted(indexes, key=lambda index: self._hits[index].pinned is None):
            required_tokens += min(self._count_whole(index), MIN_EXCERPT_TOKENS)
            if required_tokens > self.remaining_tokens and selected:
                break
            selected.append(index)
        reserved_tokens = 0
        if any(self._count_whole(index) > self._budget for index in selected):
            reserved_tokens = self._sum_tokens(others, min(self._budget // 4, self._budget - required_tokens))
        for added_count, index in enumerate(sorted(selected, key=self._count_whole)):
            self._add_hit(index, (self.remaining_tokens - reserved_tokens) // (len(selected) - added_count))

    def _add_others(self, indexes: list[int]) -> None:
        skipped_count = 0
        for position, index in enumerate(indexes, 1):
            size, remaining = self._count_whole(index), self.remaining_tokens
            if size <= remaining:
                self._add_hit(index, size)
            elif not self.excerpts or (size > self._budget // 2 and remaining >= MIN_EXCERPT_TOKENS):
                # It could never fit beside others, so it is truncated and leaves them up to half.
                limit = min(remaining // 2, remaining - MIN_EXCERPT_TOKENS)
                self._add_hit(index, remaining - self._sum_tokens(indexes[position:], limit))
            elif (skipped_count := skipped_count + 1) == _MAX_SKIPPED_HITS:
                return

    def _add_hit(self, index: int, max_tokens: int) -> None:
        text = self._hits[index].passage.text
        count = partial(self._count, index)
        fits = self._count_whole(index) <= max_tokens
        if (excerpt := text if fits else truncate_text(text, max_tokens, count, self._question)) is not None:
            self.excerpts[index] = excerpt
            self.remaining_tokens -= count(excerpt)

    def _sum_tokens(self, indexes: Sequence[int], limit: int) -> int:
        """Return the total size of these hits, up to `limit`."""
        total = 0
        for index in indexes:
            if total >= limit:
                break
            total += self._count_whole(index)
        return max(min(total, limit), 0)

    def _count_whole(self, index: int) -> int:
        text = self._hits[index].passage.text
        return (
            self._budget + 1 if len(text) > self._budget * MAX_CHARS_PER_TOKEN else self._count(index, text)
        )
