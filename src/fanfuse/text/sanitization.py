"""Keeps untrusted text from acting as terminal control sequences or chat template tokens."""

import re

_CONTROL_CHARACTER = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
# Servers and chat templates convert these to the tokens that end a turn, at any position in a message.
_CONTROL_TOKEN = re.compile(
    r"<(?=[|｜][^\s<>]{1,60}>|[^\s<>]{1,60}[|｜]>|/?(?:s|bos|eos|think|(?:start|end)_of_\w{1,20}|<SYS>|</SYS>)>)"
    r"|\[(?=/?(?:INST|SYSTEM_PROMPT|TOOL_[A-Z]{1,10}|AVAILABLE_TOOLS)\])"
)


def strip_control_characters(text: str) -> str:
    """Remove the characters that could control a terminal. Tabs and newlines are kept."""
    return text if text.isprintable() else _CONTROL_CHARACTER.sub("", text)


def escape_control_tokens(text: str) -> str:
    """Insert a space into each chat template token, such as `<|im_end|>`, so that it stays text."""
    return _CONTROL_TOKEN.sub(r"\g<0> ", text)


def make_excerpt(text: str, length: int) -> str:
    """Return at most `length` printable characters from the start of `text`, on one line."""
    head = text[: length * 4]
    line = strip_control_characters(" ".join(head.split()))
    return line if len(line) <= length and len(head) == len(text) else line[: length - 1] + "…"
