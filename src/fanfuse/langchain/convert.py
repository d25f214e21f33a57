"""Converts documents, messages and prompt templates to and from fanfuse's types."""

from collections.abc import Iterable, Mapping
from typing import Any

from langchain_core.documents import Document
from langchain_core.messages import BaseMessage, ChatMessage
from langchain_core.prompts import BasePromptTemplate, ChatPromptTemplate, MessagesPlaceholder

from fanfuse.adapters.arguments import HISTORY_NAMES, build_chat_prompt, build_text_prompt
from fanfuse.adapters.results import attach_details
from fanfuse.types import Message, Passage

_ROLES = {"human": "user", "ai": "assistant"}


class _Details(dict[str, Any]):
    """Chains and tools often prompt with a Document's repr, in which the votes would outweigh the text."""

    def __repr__(self) -> str:
        return "{...}"

    def __str__(self) -> str:
        return super().__repr__()


def to_passage(result: Any) -> Any:
    """Convert a Document or a (Document, score) pair. The core validates any other value."""
    score = None
    if type(result) is tuple and len(result) == 2:
        result, score = result
    if not isinstance(result, Document):
        return result
    metadata = result.metadata
    return Passage(
        result.page_content, result.id, metadata, _get_score(metadata) if score is None else score, result
    )


def _get_score(metadata: Mapping[str, Any]) -> float | None:
    """A Document has no score, so retrievers and rerankers that have one put it in the metadata."""
    score = metadata.get("relevance_score", metadata.get("score"))
    return float(score) if score is not None and hasattr(score, "__float__") else None


def to_document(passage: Passage, details: dict[str, Any]) -> Document:
    metadata = attach_details(passage.metadata, _Details(details))
    if isinstance(passage.native, Document):
        return passage.native.model_copy(
            update={"id": passage.id, "page_content": passage.text, "metadata": metadata}
        )
    return Document(passage.text, id=passage.id, metadata=metadata)


def to_history(messages: Iterable[Any]) -> list[Any]:
    """Convert LangChain messages to dicts for `fanfuse.history`, which validates them."""
    return [
        {"role": _get_role(message), "content": message.content}
        if isinstance(message, BaseMessage)
        else message
        for message in messages
    ]


def to_prompt(prompt: Any) -> Any:
    if isinstance(prompt, ChatPromptTemplate):
        placeholders = [
            part.variable_name for part in prompt.messages if isinstance(part, MessagesPlaceholder)
        ]
        return build_chat_prompt(
            [*prompt.input_variables, *(name for name in placeholders if name in HISTORY_NAMES)],
            lambda **values: _to_messages(prompt.format_messages(**values)),
            message_variables=placeholders,
        )
    if isinstance(prompt, BasePromptTemplate):
        return build_text_prompt(prompt.input_variables, prompt.format)
    return prompt


def _to_messages(messages: Iterable[BaseMessage]) -> list[Message]:
    return [{"role": _get_role(message), "content": _get_text(message)} for message in messages]


def _get_role(message: BaseMessage) -> str:
    if isinstance(message, ChatMessage):
        return message.role
    kind = message.type.removesuffix("MessageChunk").lower()
    return _ROLES.get(kind, kind)


def _get_text(message: BaseMessage) -> str:
    """`message.text` would join the text blocks with no separator."""
    blocks = [message.content] if isinstance(message.content, str) else message.content
    texts = (block if isinstance(block, str) else block.get("text") for block in blocks)
    return "\n".join(text for text in texts if isinstance(text, str))
