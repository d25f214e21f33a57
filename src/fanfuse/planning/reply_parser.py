"""Parses queries from a streamed LLM reply. The result does not depend on the chunk boundaries."""

import re
from collections.abc import Hashable, Mapping

from fanfuse.errors import LLMError
from fanfuse.limits import MAX_QUERY_CHARS, MAX_REPLY_CHARS
from fanfuse.planning import reply_syntax
from fanfuse.planning.plan import PlannedQuery
from fanfuse.planning.plan_lines import NO_SEARCH, build_planned_query, split_fields
from fanfuse.text.reasoning import ReasoningFilter
from fanfuse.text.sanitization import strip_control_characters

_STEP_REFERENCE = re.compile(r"#(?<!\w#)\d\b")
_LIST_START = re.compile(r"\d{1,2}[.)、](?!\d)|[-*+] |[•#\[{]|```")
_LIST_START_CHARS = 4
_LIST_START_CHUNKS = 16
"""If so many chunks have not shown how a line starts, its end will."""
_HEADING_OR_FENCE = re.compile(r"#+\s|```|~~~")
_SENTENCE_ENDS = (".", "!", "。", "！")
_MAX_REPEATS = 2
"""A model that repeats its own lines this often is in a loop."""


def get_query_key(text: str) -> str:
    """Return a key that ignores case, spacing and final punctuation."""
    return " ".join(text.casefold().split()).rstrip("?.!。？！ ")


def get_planned_query_key(query: PlannedQuery) -> Hashable:
    return get_query_key(query.text), get_query_key(query.scope or ""), query.after, query.before


class ReplyParser:
    """Returns each new query when its line is complete.

    It is `done` when text follows the last of `limit` queries. Until then, the stream may still report usage.

    `context` is other text that the user typed, in which a `#1` is a name and not a step of a plan.
    """

    def __init__(self, question: str, limit: int, context: str = "") -> None:
        self.done = False
        self.queries: list[PlannedQuery] = []
        self.limit = limit
        self.has_no_search_marker = False
        self.opened_with_question = False
        """The first query was the question itself: for a follow-up, it needed no rewriting."""
        self._question = get_query_key(question)
        self._typed_references = set(_STEP_REFERENCE.findall(f"{question} {context}"))
        self._question_key = get_planned_query_key(PlannedQuery(question[:MAX_QUERY_CHARS]))
        self._seen = {self._question_key}
        self._char_count = 0
        self._repeat_count = 0
        self._partial: list[str] = []
        self._json = reply_syntax.JsonScanner()
        self._reasoning_filter = ReasoningFilter()
        self._has_started = False
        self._pending_sentence: str | None = None
        self._first_item: tuple[bool, int] | None = None
        """Whether it has a bullet or number, and its indent."""
        self._after_blank_line = False
        self._is_compact = False
        self._has_header = False
        self._query_column: int | None = None

    def feed(self, chunk: str) -> list[PlannedQuery]:
        previous_count = len(self.queries)
        remaining_chars = MAX_REPLY_CHARS - self._char_count
        text = chunk if len(chunk) <= remaining_chars else chunk[: max(remaining_chars, 0)]
        self._char_count += len(chunk)
        if not self._has_started:  # the filter would drop the first line's indent
            self._read_text(text[: len(text) - len(text.lstrip())])
            self._has_started = bool(text.strip())
        self._read_text(self._reasoning_filter.feed(text))
        self.done |= self._is_full and any(map(str.strip, self._partial))
        if self._char_count > MAX_REPLY_CHARS and not self.done and len(self.queries) == previous_count:
            raise LLMError(f"The reply ran past {MAX_REPLY_CHARS:,} characters.")
        return self.queries[previous_count:]

    def finish(self) -> list[PlannedQuery]:
        previous_count = len(self.queries)
        if not self.done:
            self._read_text(f"{self._reasoning_filter.finish()}\n")
        self._resolve_preamble("")
        for text, fields in self._json.flush():
            self._add(text, fields)
        return self.queries[previous_count:]

    @property
    def _is_full(self) -> bool:
        return len(self.queries) >= self.limit or self.has_no_search_marker

    def _read_text(self, text: str) -> None:
        if "\n" in text:
            *complete_lines, text = "".join([*self._partial, text]).split("\n")
            self._partial = []
            for line in complete_lines:
                for piece in line.rstrip("\r").split("\r"):
                    for element in reply_syntax.split_elements(piece):
                        self._read_line(element)
        self._partial.append(text)
        # A pending sentence is a query as soon as the next line is clearly no list item.
        if self._pending_sentence and len(self._partial) <= _LIST_START_CHUNKS:
            start = "".join(self._partial).lstrip(" ")[:_LIST_START_CHARS]
            is_plain = len(start) == _LIST_START_CHARS and start.isprintable() and "<" not in start
            if is_plain and not _LIST_START.match(start):
                self._resolve_preamble(start)

    def _read_line(self, line: str) -> None:
        if self.done:
            return
        text = strip_control_characters(line).strip().lstrip("\ufeff")
        if not text:
            self._after_blank_line = True
            return
        self._resolve_preamble(text)
        if self._is_full:
            self.done = True
            return
        after_blank_line, self._after_blank_line = self._after_blank_line, False
        if data := text if self._json.is_open else reply_syntax.extract_json(text):
            for value, fields in self._json.scan(data):
                self._first_item = self._first_item or (True, 0)
                self._add(value, fields)
        elif len(text) > MAX_QUERY_CHARS:
            return
        elif text.startswith("|") and split_fields(text)[0]:
            self._read_row([cell.strip() for cell in text.split("|")])
        elif not _HEADING_OR_FENCE.match(text):
            self._read_item(text, len(line) - len(line.lstrip()), after_blank_line)

    def _read_row(self, cells: list[str]) -> None:
        if not self._has_header:
            self._has_header, self._query_column = True, reply_syntax.find_query_column(cells)
            return
        column = self._query_column
        cell = max(cells, key=len) if column is None or column >= len(cells) else cells[column]
        self._first_item = (True, 0)
        self._add(reply_syntax.strip_markup(cell), {})

    def _read_item(self, text: str, indent: int, after_blank_line: bool) -> None:
        unmarked, is_marked = reply_syntax.strip_list_marker(text)
        query, fields = split_fields(unmarked)
        query = reply_syntax.strip_markup(query)
        if fields or _is_no_search_marker(query):  # these cannot be commentary
            self._first_item = self._first_item or (is_marked, indent)
            self._add(query, fields)
            return
        if query.endswith((":", "：")) or not any(map(str.isalnum, query)):
            return
        is_refusal = not is_marked and reply_syntax.is_refusal(query)
        is_commentary = is_refusal or (not is_marked and reply_syntax.is_commentary(query))
        if is_commentary and get_query_key(query) != self._question:
            self.done |= is_refusal
            return
        is_sentence = not is_marked and query.endswith(_SENTENCE_ENDS)
        if self._first_item is None:
            if is_sentence:
                self._pending_sentence = query
                return
            self._first_item = (is_marked, indent)
        else:
            list_is_marked, list_indent = self._first_item
            is_comment = (list_is_marked and (not is_marked or indent > list_indent + 1)) or (
                is_sentence and after_blank_line and self._is_compact
            )
            if is_comment:
                return
            self._is_compact |= not after_blank_line
        self._add(query, {})

    def _resolve_preamble(self, next_line: str) -> None:
        """An opening sentence in any language is a preamble if a list follows it."""
        pending, self._pending_sentence = self._pending_sentence, None
        if pending and not _LIST_START.match(next_line[:_LIST_START_CHARS]):
            self._first_item = (False, 0)
            self._add(pending, {})

    def _add(self, text: str, fields: Mapping[str, str]) -> None:
        if self.done or self._is_full or (query := build_planned_query(text, fields)) is None:
            return
        if _is_no_search_marker(query.text) and NO_SEARCH.lower() not in self._question:
            self.has_no_search_marker = not self.queries
        elif not self._typed_references.issuperset(_STEP_REFERENCE.findall(query.text)):
            return
        elif (key := get_planned_query_key(query)) in self._seen:
            self.opened_with_question |= key == self._question_key and not self.queries
            self._repeat_count += key != self._question_key or bool(self.queries)
            self.done = self._repeat_count >= _MAX_REPEATS
        else:
            self._seen.add(key)
            self.queries.append(query)


def _is_no_search_marker(text: str) -> bool:
    return text.rstrip(".").upper() == NO_SEARCH
