"""Describes third-party exceptions without leaking keys or passwords."""

import re

from fanfuse.errors import FanfuseError
from fanfuse.text.sanitization import make_excerpt

_SECRET = re.compile(
    r"\b(?:sk|gsk|hf|xai|pk)[-_][\w*-]{6,}"
    r"|(?<=Bearer )[\w.~+/=-]+"
    r"|(?<=://)[^/\s:@]*:[^/\s@]+(?=@)"
    r"|(?P<label>(?:(?:key|token|secret)=|(?:password|passwd|pwd|api[-_]?key|secret|key provided)['\"]?[=:]"
    r"|authorization['\"]?[=:] ?['\"]?(?:basic|apikey|token))(?: ?['\"]| )?)[^\s&'\"]+",
    re.IGNORECASE,
)


def redact_secrets(text: str) -> str:
    return _SECRET.sub(r"\g<label>***", text)


def describe_error(error: BaseException) -> str:
    message = make_excerpt(redact_secrets(str(error)[:4000]), 500)
    if isinstance(error, FanfuseError):
        return message
    return f"{type(error).__name__}: {message}" if message else type(error).__name__
