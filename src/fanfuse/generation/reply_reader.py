"""Turns the LLM's stream into answer text: without reasoning, directives or citations of no source."""

from fanfuse.errors import LLMError
from fanfuse.generation.citations import CitationScanner
from fanfuse.generation.directives import MAX_SEARCH_QUERIES, DirectiveFilter
from fanfuse.limits import MAX_REPLY_CHARS
from fanfuse.text.reasoning import ReasoningFilter

# A reply that starts with the prompt's own vocabulary discusses the prompt, as reasoning does.
_REASONING_PREFIXES = {
    None: ("source ", "the user ", "the question ", "we need to "),
    True: ("",),
    False: (),
}


class ReplyReader:
    """Returns pieces of text that are final. Joined, they are `text`, unless `has_leaked_reasoning`.

    `omits_opening_tag` says whether this LLM's previous reply closed a reasoning block that it had not
    opened, and is None before its first reply. With `can_search`, a reply that opens with `SEARCH:` lines
    gives no text.
    """

    def __init__(
        self,
        source_count: int,
        prompt_text: str = "",
        *,
        can_search: bool = False,
        omits_opening_tag: bool | None = None,
    ) -> None:
        self.done = self.has_ended = self.has_leaked_reasoning = False
        self.omits_opening_tag = False
        self._source_count = source_count
        self._prompt_text = prompt_text
        self._can_search = can_search
        self._char_count = self._visible_char_count = 0
        self._reasoning = ReasoningFilter(_REASONING_PREFIXES[omits_opening_tag])
        self._reset()

    @property
    def text(self) -> str:
        return "".join(self._pieces)

    @property
    def search_lines(self) -> list[str]:
        return self.directives.search_lines[:MAX_SEARCH_QUERIES] if self._can_search else []

    def feed(self, chunk: str) -> list[str]:
        self._char_count += len(chunk)
        if self._char_count > MAX_REPLY_CHARS:
            raise LLMError(f"The reply ran past {MAX_REPLY_CHARS:,} characters.")
        text = self._reasoning.feed(chunk)
        if self._reasoning.reasoning_chars is not None and not self.omits_opening_tag:
            self.omits_opening_tag, self.has_leaked_reasoning = True, bool(self._pieces)
            text = text[self._reasoning.reasoning_chars - self._visible_char_count :]
            self._reset()
        self._visible_char_count += len(text)
        return self._filter_text(text, is_last=False)

    def finish(self) -> list[str]:
        self.has_ended = True
        pieces = self._filter_text(self._reasoning.finish(), is_last=True)
        if not self._pieces and self.directives.not_found_offset is None:
            raise LLMError("The LLM's reply is empty.")
        return pieces

    def flush(self) -> list[str]:
        """Return the buffered text of a reply that failed."""
        return self._filter_text("", is_last=True) if self._pieces else []

    def _reset(self) -> None:
        self.citations = CitationScanner(self._source_count, self._prompt_text)
        self.directives = DirectiveFilter(self._prompt_text)
        self._pieces: list[str] = []
        self._whitespace: list[str] = []

    def _filter_text(self, text: str, *, is_last: bool) -> list[str]:
        text = self.directives.feed(self.citations.feed(text, is_last=is_last), is_last=is_last)
        body = text.rstrip()
        if self.search_lines:
            self.done = bool(body) or len(self.directives.search_lines) > MAX_SEARCH_QUERIES
            return []
        if not body:
            self._whitespace.append(text)
            return []
        self._pieces.append("".join([*self._whitespace, body]))
        self._whitespace = [text[len(body) :]]
        return self._pieces[-1:]
