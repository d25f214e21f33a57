"""Parses one line of LLM output: strips markup and recognises commentary and JSON."""

import json
import re
from collections.abc import Iterator, Sequence

from fanfuse.planning.plan_lines import FIELD_NAMES, split_fields

_MARKER = re.compile(
    r"[-*+–—>]\s+|[•·・▪◦●‣]\s*"
    r"|(?:\*\*)?[(\[（]?\d{1,2}(?:[.):\]](?:\*\*)?(?:\s+|$|(?=[^\x00-\x7f]|[A-Z][a-z]|\"))|[、．）]\s*|\s-\s)"
    r"|\(?[a-h]\)\s+|[①-⑩]\s*|[一二三四五六七八九十]、"
)
_LABEL = re.compile(
    r"(?:\*\*)?(?:(?:search|sub|alternative|standalone|rewritten)[ -]?){0,2}"
    r"(?:query|question|rewrite|q|(?:version|variation|option|part|step|search|alternative)(?= ?#?\d)"
    r"|(?:such)?anfrage|frage|requête|consulta|pregunta|запрос|子?查询|子?问题|クエリ)"
    r" ?#?\d{0,2}(?:\*\*)?(?:[:：]|(?<=\d)[.)](?=\s))(?:\*\*)?\s*",
    re.IGNORECASE,
)
_TAG = re.compile(
    r"</?(?:(?:sub|search)[-_]?)?(?:quer(?:y|ies)|questions?|q|li)\d?(?: \w+=[^<>]{1,40})?>|^</?[\w-]+>$",
    re.IGNORECASE,
)
_BETWEEN_TAGS = re.compile(r"(?<=>)[ \t]*+(?=<)")
_DELIMITED_QUERY = re.compile(
    r"((?>\*\*.+?\*\*)|\"[^\"]+\"|“[^”]+”|`[^`]+`)(\s*+[(（].*[)）][^\w)）]*+|\s++[-–—]\s.*|\s*+[:：].*)"
)
_BOLD_LABEL = re.compile(r"\*\*[^*]{1,60}[:：]\*\*\s*")
_QUOTES = '"“”„«»「」` '
_PAIRS = ("**", "__", "''", "‘’")
_COMMENTARY = re.compile(
    r"(?:sure|certainly|of course|okay|ok|absolutely|great question|here you (?:go|are))(?:[!,.]|$)"
    r"|(?:here(?: are|'s|’s| is)|below (?:are|is)|these|the following|each|i(?:'ve|’ve| have))\b.{0,80}"
    r"\b(?:quer(?:y|ies)|questions?|versions?|alternatives?|variations?|rewrites?|searches)\b"
    r"|let me know|feel free|(?:i )?hope (?:this|these|that)|would you like|if you(?:'d| would) like"
    r"|\(?(?:note|explanation|reasoning|original (?:question|query))\s?:",
    re.IGNORECASE,
)
_TITLE = re.compile(
    r"(?:(?:search|sub|alternative|suggested|rewritten|generated)[ -]?){0,2}"
    r"(?:queries|alternatives|rewrites)",
    re.IGNORECASE,
)
_REFUSAL = re.compile(
    r"(?:i(?:'m|’m| am) sorry|sorry|i apologi[sz]e|unfortunately)(?:,| but|\.)|as an ai\b"
    r"|i(?: can(?:'t|’t|not)| won(?:'|’)t|(?:'m|’m| am) (?:unable|not able) to) "
    r"(?:help|assist|provide|generate|comply|fulfil|answer|do that)"
    r"|(?:很|非常)?(?:抱歉|对不起)[，,]|(?:es )?tut mir leid|lo siento,|(?:je suis )?désolée?,",
    re.IGNORECASE,
)
_QUOTED_LIST = re.compile(r'"[^"]++"(?:\s*+,\s*+"[^"]++")++')
_JSON_START = re.compile(r"\[\s*(?:$|\{|\]|(\"[^\"]*\"|'[^']*')\s*(?:,|\]|$)|\")|\{\s*(?:$|[\"'}])")
_JSON_TOKEN = re.compile(r"(\"(?:[^\"\\]|\\.)*+(?:\"|$)|'(?:[^'\\]|\\.)*+(?:'|$))(\s*:)?|[\[\]{}]")
_QUERY_KEY = re.compile(r"quer|question|rewrit|search|text|^q\d*$|^\d+$", re.IGNORECASE)
_COMMENT_KEY = re.compile(
    r"reason|thought|think|expla|rationale|note|original|purpose|type|tag", re.IGNORECASE
)


def strip_list_marker(line: str) -> tuple[str, bool]:
    """Return the line without its bullet, number or label, and whether it is a list item."""
    marker = _MARKER.match(line)
    text = line[marker.end() :] if marker else line
    if label := _LABEL.match(text):
        return text[label.end() :], bool(marker) or any(map(str.isdigit, label[0]))
    return text, bool(marker)


def split_elements(line: str) -> list[str]:
    """Split a line of several XML elements into one line for each."""
    return _BETWEEN_TAGS.split(line) if "<" in line and _TAG.search(line) else [line]


def find_query_column(header: Sequence[str]) -> int | None:
    return next((index for index, cell in enumerate(header) if _is_query_key(cell)), None)


def strip_markup(text: str) -> str:
    """Remove tags, emphasis, quotes and a trailing comment."""
    text = (_TAG.sub("", text) if "<" in text else text).strip()
    if label := _BOLD_LABEL.match(text):
        text = text[label.end() :] or text
    if match := _DELIMITED_QUERY.fullmatch(text):
        head, rest = match[1], match[2].strip()
        remainder = rest.lstrip(":：-–— ")
        is_label = head.startswith("**") and (
            remainder.startswith(('"', "“")) or (rest[0] in ":：" and len(head.split()) <= 3)
        )
        text = (remainder or text) if is_label else (text if not remainder else head)
    text = text.replace("**", "").strip(_QUOTES)
    for pair in _PAIRS:
        if len(text) > 2 and text[0] + text[-1] == pair and (" " in text or pair != "__"):
            text = text[1:-1].strip(_QUOTES)
    return text


def is_commentary(text: str) -> bool:
    return bool(_COMMENTARY.match(text) or _TITLE.fullmatch(text))


def is_refusal(text: str) -> bool:
    return _REFUSAL.match(text) is not None


def extract_json(line: str) -> str | None:
    """Return the JSON that starts in `line`, possibly after a preamble or without its brackets."""
    if _QUOTED_LIST.fullmatch(line):
        return f"[{line}]"
    rest = line if _JSON_START.match(line) else line.partition(":")[2].lstrip("* ")
    return rest if _JSON_START.match(rest) else None


class JsonScanner:
    """Finds the queries in JSON one line at a time, so that truncated or invalid JSON still yields them."""

    def __init__(self) -> None:
        self._stack: list[str] = []
        self._key = ""
        self._comment_depth: int | None = None
        self._pending_query: str | None = None
        """An object's query waits for the end of the object, which may have its scope and dates."""
        self._fields: dict[str, str] = {}

    @property
    def is_open(self) -> bool:
        return bool(self._stack)

    def scan(self, line: str) -> Iterator[tuple[str, dict[str, str]]]:
        """Yield each completed query with its fields."""
        for token in _JSON_TOKEN.finditer(line):
            if token[2]:
                self._key = token[1][1:-1]
            elif token[1]:
                is_terminated = len(token[1]) > 1 and token[1][0] == token[1][-1]
                if self._stack and is_terminated and self._comment_depth is None:
                    yield from self._read_string(_parse_string(token[1]))
            else:
                yield from self.flush()
                if token[0] in "[{":
                    if self._comment_depth is None and _COMMENT_KEY.search(self._key):
                        self._comment_depth = len(self._stack)
                    self._stack.append(token[0])
                elif self._stack:
                    self._stack.pop()
                    if self._comment_depth == len(self._stack):
                        self._comment_depth = None
                self._key = ""

    def flush(self) -> Iterator[tuple[str, dict[str, str]]]:
        query, fields = self._pending_query, self._fields
        self._pending_query, self._fields = None, {}
        if query is not None:
            text, inline_fields = split_fields(query)
            yield text, inline_fields | fields

    def _read_string(self, value: str) -> Iterator[tuple[str, dict[str, str]]]:
        if self._stack[-1] == "[":
            yield split_fields(value)
        elif field := FIELD_NAMES.get(self._key.lower()):
            self._fields[field] = value
        elif _is_query_key(self._key):
            if self._pending_query is not None:
                yield split_fields(self._pending_query)
            self._pending_query = value


def _is_query_key(key: str) -> bool:
    return _QUERY_KEY.search(key) is not None and _COMMENT_KEY.search(key) is None


def _parse_string(literal: str) -> str:
    try:
        return str(json.loads(literal))
    except ValueError:  # single quotes, or a bad escape
        return literal[1:-1].replace("\\'", "'")
