"""Reads a Chat Completions request. Sampling parameters, tools and system messages are ignored."""

import json
from dataclasses import dataclass
from typing import Any

from fanfuse.history import validate_history
from fanfuse.limits import validate_question
from fanfuse.server.errors import ApiError
from fanfuse.server.source_list import strip_source_list
from fanfuse.types import Message

MODEL = "fanfuse"
MODEL_WITH_SOURCES = "fanfuse-with-sources"

_MAX_MODEL_CHARS = 256
# To ignore another value would return something other than what the client asked for.
_SUPPORTED_VALUES: dict[str, tuple[Any, ...]] = {
    "stream": (True, False),
    "n": (1,),
    "response_format": ({"type": "text"},),
    "tool_choice": ("auto", "none"),
}


@dataclass(frozen=True, slots=True)
class ChatRequest:
    model: str
    question: str
    history: list[Message]
    stream: bool
    include_usage: bool


def parse_chat_request(fields: dict[str, Any]) -> ChatRequest:
    for name, supported in _SUPPORTED_VALUES.items():
        if fields.get(name) not in (None, *supported):
            raise ApiError(400, "unsupported_value", f"{name} must be one of {json.dumps(supported)}.", name)
    if "where" in fields:
        message = "A request cannot set where. The server ties filters to keys."
        raise ApiError(400, "unsupported_parameter", message, "where")
    model = fields.get("model") or MODEL
    if not isinstance(model, str) or len(model) > _MAX_MODEL_CHARS:
        raise ApiError(400, "invalid_value", f"model must be a name such as {MODEL!r}.", "model")
    messages = fields.get("messages")
    if not isinstance(messages, list) or not all(isinstance(message, dict) for message in messages):
        raise ApiError(400, "invalid_value", "messages must be a list of objects.", "messages")
    messages = [message for message in messages if message.get("role") not in ("system", "developer")]
    if not messages or messages[-1].get("role") != "user":
        raise ApiError(400, "invalid_value", "The last message must have the role 'user'.", "messages")
    question = validate_question(_read_question(messages[-1].get("content")))
    history = [
        turn | {"content": strip_source_list(turn["content"])} if turn["role"] == "assistant" else turn
        for turn in validate_history(messages[:-1], question)
    ]
    options = fields.get("stream_options")
    include_usage = isinstance(options, dict) and options.get("include_usage") is True
    return ChatRequest(model, question, history, bool(fields.get("stream")), include_usage)


def _read_question(content: object) -> str:
    match content:
        case str():
            return content
        case list() if all(isinstance(part, dict) and isinstance(part.get("text"), str) for part in content):
            return "\n".join(part["text"] for part in content)
    message = "The last message's content must be text. Images, audio and files are not supported."
    raise ApiError(400, "unsupported_value", message, "messages")
