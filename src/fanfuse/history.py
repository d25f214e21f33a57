"""Normalises a conversation history, in any supported format, to user and assistant messages."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from fanfuse.errors import InputError, LLMError
from fanfuse.limits import MAX_HISTORY_CHARS, MAX_HISTORY_MESSAGES
from fanfuse.runtime.frameworks import as_message
from fanfuse.text.reasoning import ReasoningFilter
from fanfuse.text.sanitization import make_excerpt
from fanfuse.types import Message

type History = Iterable[Any] | None

HISTORY_TURNS = 8
TURN_CHARS = 1_000

_MESSAGE_FORMATS = (
    'a {"role": ..., "content": ...} dict, a (role, text) pair, or a LangChain or LlamaIndex message'
)
_ROLES = dict.fromkeys(("user", "human"), "user") | dict.fromkeys(
    ("assistant", "ai", "chatbot", "model"), "assistant"
)
_SKIPPED_ROLES = {"system", "developer", "tool", "function"}


def validate_history(history: History, question: str) -> list[Message]:
    """Return the turns before `question` as text, without system messages, tool items and reasoning."""
    if history is None:
        return []
    history = getattr(history, "messages", history)  # a LangChain chat message history
    if isinstance(history, str | Mapping) or not isinstance(history, Iterable):
        raise InputError(f"history must be a list of turns, each {_MESSAGE_FORMATS}.")
    turns = []
    char_count = 0
    for index, item in enumerate(history):
        turn = _read_turn(item, index)
        char_count += len(turn["content"]) if turn else 0
        if index >= MAX_HISTORY_MESSAGES or char_count > MAX_HISTORY_CHARS:
            raise InputError(
                f"history is over the limit of {MAX_HISTORY_MESSAGES:,} messages "
                f"or {MAX_HISTORY_CHARS:,} characters."
            )
        if turn and turn["content"].strip():
            turns.append(turn)
    if turns and turns[-1]["role"] == "user" and turns[-1]["content"].strip() == question:
        turns.pop()  # many chat programs append the question to the history before the call
    return turns


def format_transcript(history: Sequence[Message]) -> str:
    """Format the last `HISTORY_TURNS` turns, one a line, so that no content can start another turn."""
    return "\n".join(
        f"{turn['role']}: {make_excerpt(turn['content'], TURN_CHARS)}" for turn in history[-HISTORY_TURNS:]
    )


def _read_turn(item: Any, index: int) -> Message | None:
    item = as_message(item)
    if isinstance(item, tuple | list) and len(item) == 2:
        item = {"role": item[0], "content": item[1]}
    elif hasattr(item, "model_dump"):  # a message or an output item of the openai SDK
        item = item.model_dump()
    role = item.get("role", item.get("type")) if isinstance(item, Mapping) else None
    if not isinstance(role, str):
        raise InputError(f"history[{index}] must be {_MESSAGE_FORMATS}.")
    if (role := role.lower()) not in _ROLES:
        # Responses API items other than messages (reasoning, calls, their outputs) have only a type.
        if role in _SKIPPED_ROLES or ("role" not in item and role != "message"):
            return None
        raise InputError(f'history[{index}] has the role {role!r}; use "user" or "assistant".')
    content = _read_content(item, index)
    return {"role": _ROLES[role], "content": content if _ROLES[role] == "user" else _strip_reasoning(content)}


def _read_content(message: Mapping[str, Any], index: int) -> str:
    content = message.get("content")
    if isinstance(content, str):
        return content
    if isinstance(content, list) and all(isinstance(part, Mapping | str) for part in content):
        texts = (part if isinstance(part, str) else part.get("text") for part in content)
        return "\n".join(str(text) for text in texts if text is not None)
    if content is None and ("content" in message or "tool_calls" in message):
        return ""
    raise InputError(f'history[{index}] needs text under "content".')


def _strip_reasoning(content: str) -> str:
    reasoning_filter = ReasoningFilter()
    with suppress(LLMError):  # an unclosed block is kept as written
        visible = reasoning_filter.feed(content) + reasoning_filter.finish()
        if visible.strip() != content.strip():
            return visible.strip()
    return content
