"""Finds the numbers, codes and quotations of a claim that appear in no source."""

import re
from collections.abc import Iterable
from decimal import Decimal
from functools import cached_property

from fanfuse.text.tokenization import normalize_nfkc

_DIGITS = r"\d{1,3}(?:[ '’\u00a0\u202f]\d{3}(?!\d))+(?:[.,]\d+)?|\d+(?:[.,]\d+)*"
_SCALES = {
    "k": 3,
    "thousand": 3,
    "万": 4,
    "million": 6,
    "millionen": 6,
    "亿": 8,
    "billion": 9,
    "milliarden": 9,
}
_NUMBER = re.compile(rf"(?P<digits>{_DIGITS})(?: ?(?P<scale>{'|'.join(_SCALES)})(?![a-z]))?", re.IGNORECASE)
_LITERAL = re.compile(
    r"(?P<quotation>(?<![A-Za-z\d])\"[^\"\n]{1,500}\"|[“„«「『][^“”„«»「」『』\n]{1,500}[”“»」』])"
    r"|(?<![A-Za-z\d])(?P<code>(?=[A-Za-z_-]{1,20}\d|\d+[A-Za-z]+\d)(?![a-z]{2,}-\d|v\d|[A-Z]{3}\d+[.,]\d)"
    r"[A-Za-z\d]+(?:[_-](?![a-z]{3})[A-Za-z\d]+|\.\d+)*)"
    rf"|(?i:{_NUMBER.pattern})"
)
_NUMBER_FORMATS = (
    (re.compile(r"(?:\d+|[1-9]\d{0,2}(?:,\d{2,3})*,\d{3})(?:\.\d+)?"), str.maketrans("", "", ",")),
    (re.compile(r"(?:\d+|[1-9]\d{0,2}(?:\.\d{3})+)(?:,\d+)?"), str.maketrans(",", ".", ".")),
)
_GROUP_SEPARATOR = re.compile(r"[ '’\u00a0\u202f]")
_DATE_OR_LIST = re.compile(r"\d\d?\.\d\d?\.\d{4}|\d+(?:,\d+){2,}")
_NUMBER_WORDS = (
    "zero one two three four five six seven eight nine ten eleven twelve",
    "null eins zwei drei vier fünf sechs sieben acht neun zehn elf zwölf",
    "零 一 二 三 四 五 六 七 八 九 十 十一 十二",
)
_NUMBER_WORD_BY_VALUE = {
    Decimal(value): re.compile(rf"(?<![a-z])(?:{'|'.join(words)})(?![a-z])")
    for value, words in enumerate(zip(*map(str.split, _NUMBER_WORDS), strict=True))
}
_CODE_PART = re.compile(r"\b[a-uwyz]\d++(?![.,]\d)")  # L12-B7 states neither 12 nor 7, but v2 and x2 state 2
_ELLIPSIS = re.compile(r"…|\.\.\.")
_NON_WORD = re.compile(r"[\W_]+")


class LiteralIndex:
    """The text of all sources, searched without regard to letter case, separators or number format."""

    def __init__(self, texts: Iterable[str]) -> None:
        self._text = normalize_nfkc("\n".join(texts)).casefold()

    def find_unsupported(self, claim: str) -> list[str]:
        return list(dict.fromkeys(m[0] for m in _LITERAL.finditer(claim) if not self._contains(m)))

    def _contains(self, literal: re.Match[str]) -> bool:
        text = normalize_nfkc(literal[0]).casefold()
        if literal["quotation"]:
            return all(_NON_WORD.sub("", part) in self._compact_text for part in _ELLIPSIS.split(text))
        if literal["code"]:
            first, *rest = re.findall(r"[a-z]|\d+", text)
            parts = "".join(rf"[\W_]?{part}" for part in rest)
            return re.search(rf"{first}(?<![a-z\d]{first}){parts}(?![a-z\d])", self._text) is not None
        digits = literal["digits"]
        if _DATE_OR_LIST.fullmatch(digits) and not _parse_number(digits):
            return all(self._has_value(_parse_number(part)) for part in re.split("[.,]", digits))
        return self._has_value(_read_values(literal))

    def _has_value(self, values: set[Decimal | str]) -> bool:
        patterns = (pattern for value, pattern in _NUMBER_WORD_BY_VALUE.items() if value in values)
        return not values.isdisjoint(self._values) or any(pattern.search(self._text) for pattern in patterns)

    @cached_property
    def _compact_text(self) -> str:
        return _NON_WORD.sub("", self._text)

    @cached_property
    def _values(self) -> set[Decimal | str]:
        values: set[Decimal | str] = set()
        for number in {
            match[0]: match for match in _NUMBER.finditer(_CODE_PART.sub(" ", self._text))
        }.values():
            digits = number["digits"]
            values |= _read_values(number) | _parse_number(digits)
            # Adjacent table cells and list items look like one number with digit groups.
            for part in re.split("[.,]", digits) if _DATE_OR_LIST.fullmatch(digits) else digits.split():
                values |= _parse_number(part)
        return values


def _read_values(number: re.Match[str]) -> set[Decimal | str]:
    """Return the possible values of a number, or its text if it has none, as a version does."""
    exponent = _SCALES.get((number["scale"] or "").casefold(), 0)
    values = _parse_number(number["digits"], exponent)
    return values or {number["digits"]}


def _parse_number(digits: str, exponent: int = 0) -> set[Decimal | str]:
    """Return the values with a decimal point and with a decimal comma: 1,234 has two."""
    digits = _GROUP_SEPARATOR.sub("", digits)
    return {
        Decimal(f"{digits.translate(table)}e{exponent}")
        for pattern, table in _NUMBER_FORMATS
        if pattern.fullmatch(digits)
    }
