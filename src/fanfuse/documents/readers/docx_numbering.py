"""Computes the numbers that Word shows before list items and clauses, which a DOCX file does not store."""

import re
from typing import Any

from docx.oxml.ns import qn

_PLACEHOLDER = re.compile(r"%([1-9])")
_ROMAN_SYMBOLS = ("M", "CM", "D", "CD", "C", "XC", "L", "XL", "X", "IX", "V", "IV", "I")
_ROMAN_VALUES = (1000, 900, 500, 400, 100, 90, 50, 40, 10, 9, 5, 4, 1)
_MAX_SPELLED_NUMBER = 4000


def get_value(element: Any, *path: str) -> str | None:
    """Return the `w:val` attribute of the descendant at `path`. An element without one gives "true"."""
    child = None if element is None else element.find("/".join(qn(f"w:{name}") for name in path))
    return None if child is None else str(child.get(qn("w:val"), "true"))


class Numbering:
    def __init__(self, root: Any) -> None:
        """`root` is the root element of the numbering part, or None."""
        definitions = [] if root is None else root.findall(qn("w:abstractNum"))
        self._definitions = {item.get(qn("w:abstractNumId")): item for item in definitions}
        self._lists = {
            item.get(qn("w:numId")): item for item in ([] if root is None else root.findall(qn("w:num")))
        }
        self._counters: dict[str | None, dict[int, int]] = {}  # lists with one definition count together
        self._started_levels: set[tuple[str, int]] = set()

    def advance(self, list_id: str, level: int) -> str:
        """Count one item at `level`, from 0, and return its label, such as "4.2", "(a)" or "-"."""
        if (item_list := self._lists.get(list_id)) is None:
            return ""
        counters = self._counters.setdefault(get_value(item_list, "abstractNumId"), {})
        restart = get_value(_find_level(item_list, "lvlOverride", level), "startOverride")
        if restart is not None and (list_id, level) not in self._started_levels:
            counters[level] = int(restart)
        else:
            counters[level] = counters[level] + 1 if level in counters else self._get_start(item_list, level)
        self._started_levels.add((list_id, level))
        for deeper_level in [other for other in counters if other > level]:
            del counters[deeper_level]
        definition = self._find_definition(item_list, level)
        if get_value(definition, "numFmt") in ("bullet", None):
            return "-"

        def format_placeholder(match: re.Match[str]) -> str:
            index = int(match[1]) - 1
            number = counters.setdefault(index, self._get_start(item_list, index))
            is_decimal = get_value(definition, "isLgl") == "true"
            return _format_number(
                number, None if is_decimal else get_value(self._find_definition(item_list, index), "numFmt")
            )

        return _PLACEHOLDER.sub(format_placeholder, (get_value(definition, "lvlText") or "")[:100])

    def _get_start(self, item_list: Any, level: int) -> int:
        return int(get_value(self._find_definition(item_list, level), "start") or 1)

    def _find_definition(self, item_list: Any, level: int) -> Any:
        override = _find_level(_find_level(item_list, "lvlOverride", level), "lvl", level)
        if override is not None:
            return override
        return _find_level(self._definitions.get(get_value(item_list, "abstractNumId")), "lvl", level)


def _find_level(parent: Any, name: str, level: int) -> Any:
    return None if parent is None else parent.find(f"{qn(f'w:{name}')}[@{qn('w:ilvl')}='{level}']")


def _format_number(number: int, number_format: str | None) -> str:
    if (
        not number_format
        or not number_format.endswith(("Letter", "Roman"))
        or not 0 < number < _MAX_SPELLED_NUMBER
    ):
        return f"{number:02}" if number_format == "decimalZero" else str(number)
    text = ""
    if number_format.endswith("Letter"):
        repeat_count, index = divmod(number - 1, 26)
        text = chr(ord("A") + index) * (repeat_count + 1)
    else:
        for numeral, value in zip(_ROMAN_SYMBOLS, _ROMAN_VALUES, strict=True):
            count, number = divmod(number, value)
            text += numeral * count
    return text.lower() if number_format.startswith("lower") else text
