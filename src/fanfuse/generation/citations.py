"""Finds citations such as [1] in streamed text, and distinguishes them from lists, ranges and code."""

import re
from dataclasses import dataclass

UNMATCHED_MARKER = "[?]"
"""Replaces a citation of no source. Dropping it would hide that the LLM named a source that is not there."""

_MAX_MARKER_CHARS = 200
_MAX_CODE_SPAN_CHARS = 200
_MAX_UNMATCHED_NUMBER = 99  # a larger number that is no source is a year, a port or another value
_LOOKBEHIND_CHARS = 40

_SOURCE_WORD = (
    r"(?i:sources?(?: id)?|passages?|doc(?:ument)?s?|refs?|cite|citations?|id|quellen?|fuentes?|来源)"
)
_UNSPACED_WORD = (
    r"[\u0e00-\u0e7f\u3040-\u30ff\u4e00-\u9fff\uac00-\ud7a3]{2,10}"  # Thai, Japanese, Chinese, Korean
)
_LABEL = rf"(?:{_SOURCE_WORD}[ :：#=_-]{{0,2}}|[^\W\d_]{{2,20}}[ :：#]{{1,2}}|{_UNSPACED_WORD}|[\^#])?"
_DASH = "[-–—~～－]"
_PAGE = re.compile(rf",? (?:pp?\.|pages?|S\.|Seite) ?\d{{1,9}}(?:{_DASH}\d{{1,9}})?")
_ITEM = rf'[*_]{{0,2}}{_LABEL}"?\d{{1,9}}(?: ?{_DASH} ?\d{{1,9}})?"?[*_]{{0,2}}(?:{_PAGE.pattern})?'
_ITEMS = rf"{_ITEM}(?:(?: ?[,;，、；&] ?(?:and )?| and | ){_ITEM})*+"
_NO_BRACKET = r"[^\[\]［］【】〔〕\n]"
_NAME = rf"(?:†|(?:[:：] ?|[-–—|] )[^\W\d]){_NO_BRACKET}*"
_MARKER = re.compile(
    rf"[\[［【〔] ?(?P<items>{_ITEMS})[,，]? ?(?P<name>{_NAME})?\\?[\]］】〕]"
    rf"|[(（](?i:see |cf\. )?(?P<parenthesized>(?={_SOURCE_WORD}[ :：#]{{0,2}}\d){_ITEMS})[)）]"
)
_EXPLICIT = re.compile(
    rf"[［【〔]|.(?i:see |cf\. )?[ *_]*(?:\^|(?!(?i:id)\b){_SOURCE_WORD}(?![^\W\d]))|.*(?:†|{_PAGE.pattern})"
)
_LETTER = re.compile(r"[^\W\d_]")
_RANGE = re.compile(rf"(\d+)(?: ?{_DASH} ?(\d+))?")
_INCOMPLETE_MARKER = re.compile(rf"[\[［【〔]{_NO_BRACKET}*\Z")
_TOKEN_START = re.compile(r"[`~\[［【〔(（]")
_FENCE = re.compile(r"```|~~~")
_CODE_SPAN = re.compile(rf"(``?)[^`\n]{{1,{_MAX_CODE_SPAN_CHARS}}}\1")
_INCOMPLETE_CODE = re.compile(rf"(?:``?[^`\n]{{0,{_MAX_CODE_SPAN_CHARS}}}`?|~~?)\Z")
_LINE_START = re.compile(r"\n[ \t]*(?:[-*+] +|\d+[.)] +)?\Z")
_LANGUAGE_TAG = re.compile(r"[\w+#-]{0,20}+(\n|\Z)")

_PREVIOUS_WORD = re.compile(r"\S+ ?\Z")
_SUBSCRIPTED_NAME = re.compile(r"(?<![\w'’-])([A-Za-z_][\w.]*)(?:\[\d+\])*\Z", re.ASCII)
# Only names that prose cannot contain: not "items", "iPhone", "macOS" or "Node.js".
_IDENTIFIER = re.compile(
    r"[a-z]\d?|.*_.*|[a-z]{2,}[A-Z][a-z].*|[a-z]\w+(?:\.[a-z]{2,})+"
    r"|args?|argv|arr|buf|cols?|df|dict|foo|idx|int|lst|nums|obj|params|str|val|vec|xs"
)
_UNIT_OR_ADDRESS = re.compile(
    r"(?:\d [ghlmst]|\.(?:com|org|net|gov|edu|io|de|uk|eu|js|md|pdf|txt|csv|html))\Z"
)
_OPERAND_BEFORE = re.compile(
    r"(?:(?:[=∈]|['\"]:|\b(?:is|are|[a-z] in)|\[\[.*\],) ?\[*|\w\(|\(\)|\^|['\"a-z]\])\Z", re.ASCII
)
_LABEL_BEFORE = re.compile(r"(?<![Ss]ource)(?<![Ss]ources)[:：] ?\Z")
_OPERATOR_AFTER = re.compile(r" ?[-+*/]?=|\.[a-z_]|\[['\"a-z]['\"\]\w]")


@dataclass(frozen=True, slots=True)
class Marker:
    """A citation at `text[start:end]`. Its `numbers` may include some that match no source."""

    start: int
    end: int
    numbers: list[int]


class CitationScanner:
    """Passes text through unchanged, except for unambiguous citations of numbers above `source_count`.

    `prompt_text` is the text of the sources and the question: brackets copied from it are not citations.
    The output does not depend on chunk boundaries.
    """

    def __init__(self, source_count: int, prompt_text: str = "") -> None:
        self.unmatched: dict[int, None] = {}
        self._source_count = source_count
        self._prompt_text = prompt_text
        self._lookbehind = "\n"
        self._pending = ""
        self._fence: str | None = None

    def feed(self, chunk: str, *, is_last: bool = False) -> str:
        """Return the text that is final. What may still become a citation or a code span is buffered."""
        text = self._lookbehind + self._pending + chunk
        position = len(self._lookbehind)
        markers, end = self._scan(text, position, is_last)
        output: list[str] = []
        for marker in markers:
            if replacement := self._get_replacement(text, marker):
                output += (text[position : marker.start()], replacement)
                position = marker.end()
        self._lookbehind, self._pending = _get_lookbehind(text, end), text[end:]
        return "".join([*output, text[position:end]])

    def find_markers(self, text: str) -> list[Marker]:
        """Return the citations in a complete text."""
        self._fence, text = None, f"\n{text}"
        return [
            Marker(marker.start() - 1, marker.end() - 1, numbers)
            for marker in self._scan(text, 1, True)[0]
            if (numbers := self._read_numbers(text, marker))
            and not (_find_name(text, marker) and _OPERATOR_AFTER.match(text, marker.end()))
        ]

    def _scan(self, text: str, position: int, is_last: bool) -> tuple[list[re.Match[str]], int]:
        """Return the candidate markers outside code, and the offset up to which `text` is final."""
        markers: list[re.Match[str]] = []
        while token := _TOKEN_START.search(text, position):
            start, position = token.span()
            limit = start + _MAX_MARKER_CHARS
            if token[0] in "`~":
                if (end := self._skip_code(text, start, is_last)) is None:
                    return markers, start
                position = end
            elif self._fence is None:
                if marker := _MARKER.match(text, start, limit):
                    markers.append(marker)
                    position = marker.end()
                elif not is_last and len(text) < limit and _INCOMPLETE_MARKER.match(text, start):
                    return markers, start
        return markers, len(text)

    def _skip_code(self, text: str, start: int, is_last: bool) -> int | None:
        """Return the end of the fence, code span or single character at `start`, or None if undecided."""
        if fence := _FENCE.match(text, start):
            if self._fence == fence[0]:
                self._fence = None
            elif self._fence is None:
                if (is_opening := _is_opening_fence(text, fence, is_last)) is None:
                    return None
                self._fence = fence[0] if is_opening else None
            return fence.end()
        if self._fence is None and (span := _CODE_SPAN.match(text, start)):
            return span.end()
        return start + 1 if is_last or not _INCOMPLETE_CODE.match(text, start) else None

    def _read_numbers(self, text: str, marker: re.Match[str]) -> list[int]:
        """Return the numbers that `marker` cites, or none if it is a value or code."""
        items = marker["items"] or marker["parenthesized"]
        numbers: list[int] = []
        for first, last in _RANGE.findall(_PAGE.sub("", items)):
            low, high = int(first), int(last or first)
            numbers += (low, *range(low + 1, min(high, self._source_count + 1)), high)
        numbers = list(dict.fromkeys(numbers))
        is_in_range = all(1 <= number <= self._source_count for number in numbers)
        before = _get_lookbehind(text, marker.start())
        if not is_in_range or len(numbers) > 1:
            word = _PREVIOUS_WORD.search(before)
            if f"{word[0] if word else ''}{marker[0]}" in self._prompt_text:
                return []
        if not is_in_range and min(numbers) > _MAX_UNMATCHED_NUMBER:
            return []
        if _EXPLICIT.match(marker[0]):
            return numbers
        if _LETTER.search(marker[0]):  # an unknown label: a word for "source", or "Table" in a source
            is_copied = marker["name"] is None and items in self._prompt_text
            return numbers if is_in_range and not is_copied else []
        name = _find_name(text, marker)
        if not is_in_range and _LABEL_BEFORE.search(before):
            return []
        is_identifier = _IDENTIFIER.fullmatch(name) and not _UNIT_OR_ADDRESS.search(before)
        if is_identifier or (name and numbers == [0]) or _OPERAND_BEFORE.search(before):
            return []
        return numbers if is_in_range or len(numbers) == 1 else []

    def _get_replacement(self, text: str, marker: re.Match[str]) -> str | None:
        if marker["parenthesized"]:
            return None
        numbers = self._read_numbers(text, marker)
        matched = [number for number in numbers if 1 <= number <= self._source_count]
        name = _find_name(text, marker)
        if matched == numbers or name.islower() or len(name) == 1:  # prices[9] may be a subscript
            return None
        if not _EXPLICIT.match(marker[0]) and self._is_stated_value(marker["items"]):
            return None
        self.unmatched.update(dict.fromkeys(number for number in numbers if number not in matched))
        return str(matched) if matched else UNMATCHED_MARKER

    def _is_stated_value(self, digits: str) -> bool:
        """Whether the prompt states this number, so that `ports [22]` may be a value and no citation."""
        return re.search(rf"(?<![\w.,]){re.escape(digits)}(?![.,]?\d)", self._prompt_text) is not None


def _get_lookbehind(text: str, end: int) -> str:
    return text[max(end - _LOOKBEHIND_CHARS, 0) : end]


def _find_name(text: str, marker: re.Match[str]) -> str:
    """Return the name that `marker` would subscript if it were code, or an empty string."""
    match = _SUBSCRIPTED_NAME.search(_get_lookbehind(text, marker.start()))
    return match[1] if match and marker[0][0] == "[" and not match[1].endswith(".") else ""


def _is_opening_fence(text: str, fence: re.Match[str], is_last: bool) -> bool | None:
    """Return None if undecided. If an opening were missed, its closing would hide all later citations."""
    before = _get_lookbehind(text, fence.start())
    if _LINE_START.search(before):
        return True
    tag = _LANGUAGE_TAG.match(text, fence.end())
    if tag is None or fence[0] in before.rpartition("\n")[2]:
        return False
    return True if tag[1] or is_last else None
