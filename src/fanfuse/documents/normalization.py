"""Removes the artifacts of copying and exporting that would hide a word or a heading."""

import re

_ANSI_COLOR_CODE = re.compile(r"\x1b\[[0-9;]*m")
# Some PDFs write every hyphen as a soft one, so only those inside a word are removed: not that of "3-5 days".
_SOFT_HYPHEN_IN_WORD = re.compile(r"\xad(?<=[^\W\d_].)\n?(?=[^\W\d_])")
_INVISIBLE = re.compile("[\0\u200b\u2060\ufeff]")
_DATA_URI = re.compile(
    r"data:[\w.+/-]*(?:;[\w=-]+){0,3};base64,[\w+/=%]*(?:(?:\n[\w+/=]{60,})+(?:\n[\w+/=]++(?=\n?[)\"']))?)?",
    re.ASCII,
)


def normalize_text(text: str) -> str:
    """Trim `text`, and remove color codes, invisible characters and no-break spaces."""
    if text.isprintable():
        return text.strip()
    text = text.encode(errors="replace").decode()  # JSON and PDF can hold a lone surrogate
    text = _SOFT_HYPHEN_IN_WORD.sub("", _INVISIBLE.sub("", _ANSI_COLOR_CODE.sub("", text)))
    return text.replace("\N{SOFT HYPHEN}", "-").replace("\N{NO-BREAK SPACE}", " ").strip()


def normalize_lines(text: str) -> str:
    """Apply `normalize_text`, and remove base64 data URIs and each line's trailing whitespace."""
    return "\n".join(map(str.rstrip, normalize_text(_DATA_URI.sub("", text)).split("\n")))


def collapse_whitespace(text: str) -> str:
    return " ".join(normalize_text(text).split())


def mark_superscript(text: str) -> str:
    """Put `^` before a raised number, so that it does not become a digit of the number before it."""
    return f"^{text}" if text.lstrip("-−+")[:1].isdigit() else text


def mark_strikethrough(text: str) -> str:
    """Enclose crossed-out text in `~~`, so that a replaced price or clause does not read as current."""
    return text.replace(body, f"~~{body}~~", 1) if (body := text.strip()) else text
