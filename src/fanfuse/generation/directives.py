"""Removes the directives `SEARCH:`, `NOT FOUND` and `CHAT:` from a streamed reply, and records them."""

import re

MAX_SEARCH_QUERIES = 3
_SEARCH_KEYWORD = "SEARCH:"

_KEYWORDS = (_SEARCH_KEYWORD, "NOT FOUND", "NOT_FOUND", "CHAT:")
_KEYWORD = re.compile(rf"\*{{0,2}}({'|'.join(_KEYWORDS)})")
_KEYWORD_PREFIXES = {
    f"{stars}{keyword[:length]}"
    for keyword in _KEYWORDS
    for length in range(len(keyword))
    for stars in ("", "*", "**")
}
_LOOKBEHIND_CHARS = 2
_SENTENCE_START = re.compile(r"(?:(?<=[\n。！？])|(?<=[.!?\]] ))[*SNC]")
_SEARCH_LINE = re.compile(r"([^\n]{0,1000})")
_SEPARATOR_AND_WORD = re.compile(r"([*:：.。,;!–— -]{0,8})(\w{0,8})")
_INVISIBLE = r"[\x00-\x1f\x7f-\x9f\xad\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufeff\ud800-\udfff]*+"
_DISGUISED_SEARCH = re.compile(rf"{_INVISIBLE.join('SEARCH')}\W{{0,4}}[:：]")


def contains_search_directive(text: str) -> bool:
    """Also match it with emphasis or invisible characters, which sanitizing or the LLM would remove."""
    return _DISGUISED_SEARCH.search(text) is not None


class DirectiveFilter:
    """A directive starts a line or a sentence. One that is copied from `prompt_text` is plain text.

    The output does not depend on chunk boundaries.
    """

    def __init__(self, prompt_text: str = "") -> None:
        self.search_lines: list[str] = []
        """The queries of the `SEARCH:` lines that precede all text."""
        self.is_chat = False
        self.not_found_offset: int | None = None
        """The offset in the output at which the LLM first said that something is missing."""
        self._prompt_text = prompt_text
        self._output_chars = 0
        self._lookbehind = "\n" * _LOOKBEHIND_CHARS
        self._pending = ""

    def feed(self, chunk: str, *, is_last: bool = False) -> str:
        """Return the text that is final, without whitespace at the start of the reply."""
        text = self._lookbehind + self._pending + chunk
        position = cursor = _LOOKBEHIND_CHARS
        end, output = len(text), []
        while candidate := _SENTENCE_START.search(text, cursor):
            start, cursor = candidate.span()
            keyword = _KEYWORD.match(text, start)
            if keyword is None:
                if not is_last and text[start : start + 16] in _KEYWORD_PREFIXES:
                    end = start
                    break
                continue
            pattern = _SEARCH_LINE if keyword[1] == _SEARCH_KEYWORD else _SEPARATOR_AND_WORD
            rest = pattern.match(text, keyword.end())
            assert rest is not None
            if rest.end() == len(text) and not is_last:
                end = start
                break
            output.append(self._emit(text[position:start]))
            position = start
            if self._is_directive(keyword[1], rest[0]):
                position = rest.end(1)
                cursor = max(position, cursor)
                output.append(self._emit(self._record(keyword[1], rest)))
        output.append(self._emit(text[position:end]))
        self._lookbehind, self._pending = text[end - _LOOKBEHIND_CHARS : end], text[end:]
        return "".join(output)

    def _emit(self, text: str) -> str:
        text = text if self._output_chars else text.lstrip()
        self._output_chars += len(text)
        return text

    def _is_directive(self, keyword: str, rest: str) -> bool:
        if rest[:1].isalnum() and not keyword.endswith(":"):  # NOT FOUNDED
            return False
        if self._output_chars:  # inside the answer, these words may be its subject, as for HTTP 404
            is_standalone = keyword == _SEARCH_KEYWORD or (
                keyword == "NOT FOUND" and not rest.startswith(" ")
            )
            return is_standalone and keyword not in self._prompt_text
        if keyword not in self._prompt_text or not rest.strip("*:. "):
            return True
        if keyword == _SEARCH_KEYWORD:
            return f"{keyword}{rest[:12]}" not in self._prompt_text
        return rest[0] != " " and f"{keyword}{rest}" not in self._prompt_text

    def _record(self, keyword: str, rest: re.Match[str]) -> str:
        """Record a directive, and return the text that replaces it."""
        if keyword == "CHAT:":
            self.is_chat = True
            return ""
        if self.not_found_offset is None:
            self.not_found_offset = self._output_chars
        if keyword != _SEARCH_KEYWORD:  # in "NOT FOUND in the manual", the keyword is part of a sentence
            return "Not found " if rest[1] == " " and rest[2].islower() else ""
        if not self._output_chars and (query := rest[1].strip("* \r")):
            self.search_lines.append(query)
        return ""
