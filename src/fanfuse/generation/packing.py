"""Fits instructions, history, sources and question into a token budget that is never exceeded."""

from collections.abc import Mapping, Sequence
from functools import cache, partial

from fanfuse.errors import InputError
from fanfuse.generation import prompt
from fanfuse.generation.answer import Context
from fanfuse.generation.ordering import find_overlap, group_by_document, may_overlap
from fanfuse.generation.selection import SourceSelection
from fanfuse.generation.sources import SourceFormatter, format_source
from fanfuse.generation.tokens import Counter
from fanfuse.generation.truncation import ELLIPSIS, MAX_CHARS_PER_TOKEN, truncate_text
from fanfuse.retrieval.result import Retrieval
from fanfuse.types import Hit, Message, Passage

type Neighbors = Mapping[int, tuple[Passage | None, Passage | None]]
"""The previous and the next chunk, by the index of a hit."""
type _SourceKey = tuple[int, int]
"""The index of a hit, and an offset from it: -1 for the previous chunk, 0, or 1 for the next."""

MESSAGE_TOKENS = 6
"""For the role and the delimiters that a chat template puts around a message."""
TEMPLATE_TOKENS = 28
"""For the start of the reply, and for the preamble that some templates add."""
_DEFAULT_BUDGET = 4_000
_DEFAULT_QUESTION_TOKENS = 500
_TYPICAL_CHARS_PER_TOKEN = 4
_HISTORY_SHARE = 0.25
_EXAMPLE_SHARE = 0.3


def pack_prompt(
    retrieval: Retrieval,
    history: Sequence[Message],
    instructions: str,
    example: Sequence[Message],
    budget: int | None,
    count: Counter,
    *,
    notes: Sequence[str] = (),
    formatter: SourceFormatter | None = None,
    document_field: str | None = None,
    neighbors: Neighbors | None = None,
) -> tuple[Context, list[Message]]:
    """Return the context and the messages that carry it. `notes` precede the sources."""
    question, hits = retrieval.question, retrieval.hits
    count = cache(count)
    budget = resolve_budget(budget, question, count)
    fixed_tokens = count_prompt(
        prompt.build_messages(instructions, [prompt.build_request([], question, notes)]), count
    )
    available = budget - fixed_tokens
    if _count_turns(example, count) > available * _EXAMPLE_SHARE:
        example = ()
    available -= _count_turns(example, count)
    sources = _Sources(hits, neighbors or {}, formatter or SourceFormatter(), count)
    select = partial(SourceSelection, hits, retrieval.standalone or question, count=sources.count_hit)

    def build(excerpts: Mapping[_SourceKey, str], turns: list[Message]) -> tuple[Context, list[Message]]:
        keys, formatted = sources.arrange(excerpts, document_field)
        request = prompt.build_request(formatted, question, notes)
        messages = prompt.build_messages(instructions, [*example, *turns, request])
        selected, texts = [sources.hits[key] for key in keys], [excerpts[key] for key in keys]
        left_out = [hit for index, hit in enumerate(hits) if (index, 0) not in excerpts]
        shortened = [n for n, hit in enumerate(selected, 1) if texts[n - 1] != hit.passage.text]
        omissions = _describe_omissions(budget, len(left_out), shortened, history, turns)
        size = count_prompt(messages, count)
        return Context(retrieval, selected, left_out, shortened, size, omissions, texts), messages

    # Usually everything fits, and then the text is tokenised once, not once in parts and once whole.
    whole_texts = {key: hit.passage.text for key, hit in sources.hits.items()}
    char_count = sum(map(len, whole_texts.values())) + sum(len(turn["content"]) for turn in history)
    if hits and char_count < available * _TYPICAL_CHARS_PER_TOKEN:
        context, messages = build(whole_texts, [prompt.build_turn(t["role"], t["content"]) for t in history])
        if context.prompt_tokens <= budget:
            return context, messages
    while available > 0:
        turns = fit_history(history, int(available * _HISTORY_SHARE), count)
        selection = select(available - _count_turns(turns, count))
        if not selection.excerpts:
            turns, selection = [], select(available)
        if not selection.excerpts:
            break
        excerpts = {(index, 0): text for index, text in selection.excerpts.items()}
        if all(selection.excerpts.get(index) == hit.passage.text for index, hit in enumerate(hits)):
            spare_tokens = _count_turns(turns, count) + selection.remaining_tokens
            turns = fit_history(history, spare_tokens, count)
            excerpts |= sources.select_neighbors(spare_tokens - _count_turns(turns, count))
        context, messages = build(excerpts, turns)
        if (size := context.prompt_tokens) <= budget:
            return context, messages
        # A whole can have more tokens than its parts. The excess shrinks with it, so at most halve it.
        available = max(available - max(size - budget, available // 50), available // 2)
    raise InputError(
        f"No passage fits: the question and the instructions take {fixed_tokens:,} tokens, "
        f"and max_context_tokens is {budget:,}."
    )


def pack_chat(
    retrieval: Retrieval, history: Sequence[Message], instructions: str, budget: int | None, count: Counter
) -> tuple[Context, list[Message]]:
    """Return the context and the messages for a reply that needs no sources."""
    question = prompt.build_turn("user", retrieval.question)
    budget = resolve_budget(budget, retrieval.question, count)
    available = budget - count_prompt(prompt.build_messages(instructions, [question]), count)
    if available < 0:
        raise InputError(f"The message and the instructions exceed max_context_tokens ({budget:,}).")
    turns = fit_history(history, max(available - 2 * MESSAGE_TOKENS, 0), count)
    messages = prompt.build_messages(instructions, [*turns, question])
    omissions = _describe_omissions(budget, 0, [], history, turns)
    return Context(retrieval, prompt_tokens=count_prompt(messages, count), notes=omissions), messages


def resolve_budget(budget: int | None, question: str, count: Counter) -> int:
    """The default budget grows with a long question, so that it does not displace the sources."""
    return budget or _DEFAULT_BUDGET + max(count(question) - _DEFAULT_QUESTION_TOKENS, 0)


def count_prompt(messages: Sequence[Message], count: Counter) -> int:
    return TEMPLATE_TOKENS + _count_turns(messages, count)


def fit_history(history: Sequence[Message], budget: int, count: Counter) -> list[Message]:
    """Return the latest turns. The last two are truncated, not dropped, as a follow-up refers to them."""
    turns: list[Message] = []
    for age, message in enumerate(reversed(history)):
        role, text = message["role"], message["content"]
        max_tokens = budget
        if age == 0 and len(history) > 1:
            max_tokens -= min(budget // 2, _count_turn(count, history[-2]["content"][: 4 * budget]))
        excerpt: str | None = text
        if len(text) > max_tokens * MAX_CHARS_PER_TOKEN or _count_turn(count, text) > max_tokens:
            excerpt = truncate_text(text, max_tokens, partial(_count_turn, count)) if age < 2 else None
        if excerpt is None:
            break
        turns.append(prompt.build_turn(role, excerpt))
        budget -= _count_turn(count, excerpt)
    if len(turns) > 1 and turns[-1]["role"] == "assistant":
        turns.pop()  # an answer without its question
    return turns[::-1]


class _Sources:
    """The hits and their neighbouring chunks, with their labels and sizes."""

    def __init__(
        self, hits: Sequence[Hit], neighbors: Neighbors, formatter: SourceFormatter, count: Counter
    ) -> None:
        self.hits: dict[_SourceKey, Hit] = {(index, 0): hit for index, hit in enumerate(hits)}
        seen = {hit.passage.text for hit in hits}
        for index, (previous, following) in sorted(neighbors.items()):
            for offset, passage in ((1, following), (-1, previous)):
                if passage is not None and passage.text not in seen:
                    seen.add(passage.text)
                    self.hits[index, offset] = Hit(passage, 0.0, ())
        self._labels: dict[_SourceKey, str] = {}
        self._formatter = formatter
        self._count = count

    def count_hit(self, index: int, text: str, offset: int = 0) -> int:
        return self._count(format_source(len(self.hits), self._get_labels((index, offset)), text))

    def select_neighbors(self, budget: int) -> dict[_SourceKey, str]:
        excerpts = {}
        for (index, offset), hit in self.hits.items():
            text = hit.passage.text
            is_candidate = offset and len(text) <= budget * MAX_CHARS_PER_TOKEN
            if is_candidate and (size := self.count_hit(index, text, offset)) <= budget:
                excerpts[index, offset] = text
                budget -= size
        return excerpts

    def arrange(
        self, excerpts: Mapping[_SourceKey, str], document_field: str | None
    ) -> tuple[list[_SourceKey], list[tuple[str, str]]]:
        """Return the keys in prompt order, and each one's labels and text without repeated overlap."""
        indexes = sorted(index for index, offset in excerpts if not offset)
        keys: list[_SourceKey] = []
        formatted = []
        for group in group_by_document([self.hits[index, 0].passage for index in indexes], document_field):
            previous = ""
            for key in ((indexes[member], offset) for member in group for offset in (-1, 0, 1)):
                if (text := excerpts.get(key)) is not None:
                    if previous and not may_overlap(self.hits[keys[-1]].passage, self.hits[key].passage):
                        previous = ""
                    keys.append(key)
                    formatted.append((self._get_labels(key), text[find_overlap(previous, text) :]))
                    previous = text
        return keys, formatted

    def _get_labels(self, key: _SourceKey) -> str:
        if key not in self._labels:
            self._labels[key] = self._formatter.format_labels(self.hits[key])
        return self._labels[key]


def _count_turns(turns: Sequence[Message], count: Counter) -> int:
    return sum(MESSAGE_TOKENS + count(turn["content"]) for turn in turns)


def _count_turn(count: Counter, text: str) -> int:
    return _count_turns([prompt.build_turn("user", text)], count)


def _describe_omissions(
    budget: int, left_out_count: int, shortened: list[int], history: Sequence[Message], turns: list[Message]
) -> list[str]:
    omissions = [f"{left_out_count} of the hits did not fit"] if left_out_count else []
    omissions += (f"source {number} was shortened" for number in shortened)
    if len(turns) < len(history):
        omissions.append(f"{len(history) - len(turns)} of the {len(history)} earlier messages did not fit")
    pairs = zip(reversed(history), turns[:-3:-1], strict=False)
    if any(new["content"].endswith(ELLIPSIS) and not old["content"].endswith(ELLIPSIS) for old, new in pairs):
        omissions.append("an earlier message was shortened")
    return [f"Within {budget:,} tokens, {omission}." for omission in omissions]
