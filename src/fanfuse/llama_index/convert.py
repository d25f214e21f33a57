"""Nodes, messages and prompt templates, to and from fanfuse's types."""

from collections.abc import Iterable, Sequence
from typing import Any
from uuid import NAMESPACE_URL, uuid5

from llama_index.core.base.llms.types import ChatMessage
from llama_index.core.prompts import BasePromptTemplate, PromptTemplate
from llama_index.core.schema import BaseNode, MetadataMode, NodeWithScore, TextNode

from fanfuse.adapters.arguments import build_chat_prompt, build_text_prompt
from fanfuse.adapters.results import DETAILS_KEY, attach_details
from fanfuse.metadata import get_source_name
from fanfuse.types import Passage

# A raw RRF sum is about 0.03, so any `similarity_cutoff` would drop every node.
_LOWEST_SCORE = 0.9


def to_passages(nodes: Iterable[NodeWithScore]) -> list[Passage]:
    return [
        Passage(
            node.text if type(node := scored.node) is TextNode else node.get_content(MetadataMode.NONE),
            node.id_,
            get_node_metadata(node) if node.relationships else node.metadata,
            scored.score,
            node,
            node.excluded_llm_metadata_keys,
        )
        for scored in nodes
    ]


def get_node_metadata(node: BaseNode) -> dict[str, Any]:
    """The node's metadata, with the two attributes by which the core groups and orders chunks."""
    if (ref_doc_id := node.ref_doc_id) is None:
        return node.metadata
    offset = getattr(node, "start_char_idx", None)
    added = {"ref_doc_id": ref_doc_id} | ({} if offset is None else {"start_char_idx": offset})
    return node.metadata | added


def to_passage(found: Any) -> Any:
    """Convert a scored node to a `Passage`. Any other value is returned unchanged."""
    return to_passages([found])[0] if isinstance(found, NodeWithScore) else found


def to_nodes(hits: Sequence[tuple[Passage, dict[str, Any]]]) -> list[NodeWithScore]:
    """Copies of the nodes, with scores that fall evenly from 1, so that sorting by score keeps the order."""
    return [
        NodeWithScore(node=to_node(passage, details), score=1 - (1 - _LOWEST_SCORE) * position / len(hits))
        for position, (passage, details) in enumerate(hits)
    ]


def to_node(passage: Passage, details: dict[str, Any]) -> BaseNode:
    node = passage.native
    if not isinstance(node, BaseNode):
        node_id = passage.id or str(uuid5(NAMESPACE_URL, ascii((get_source_name(passage), passage.text))))
        node = TextNode(id_=node_id, text=passage.text)
    metadata = attach_details(passage.metadata, details)
    if node.relationships and node.ref_doc_id is not None:
        for key in {"ref_doc_id", "start_char_idx"} - node.metadata.keys():
            metadata.pop(key, None)
    # Only a node says which of its metadata a prompt may show, so all other metadata is hidden.
    added = [key for key in metadata if key not in node.metadata or key == DETAILS_KEY]
    hidden = dict.fromkeys((*node.excluded_llm_metadata_keys, *passage.hidden_keys, *added))
    copied: BaseNode = node.model_copy(
        update={
            "metadata": metadata,
            "excluded_llm_metadata_keys": list(hidden),
            "excluded_embed_metadata_keys": [*node.excluded_embed_metadata_keys, *added],
            "relationships": dict(node.relationships),
        }
    )
    if passage.text != node.get_content(MetadataMode.NONE):  # a reranker or ranking stage changed it
        copied.set_content(passage.text)
    return copied


def to_history(history: Iterable[Any]) -> list[Any]:
    """Convert each `ChatMessage` to a dict. Any other value is left for the core to validate."""
    return [
        {"role": turn.role.value, "content": turn.content or ""} if isinstance(turn, ChatMessage) else turn
        for turn in history
    ]


def to_prompt(prompt: Any) -> Any:
    if not isinstance(prompt, BasePromptTemplate):
        return prompt
    filled = {*prompt.kwargs, *(prompt.function_mappings or ())}
    variables = [name for name in prompt.template_vars if name not in filled]
    if isinstance(prompt, PromptTemplate):
        return build_text_prompt(variables, prompt.format)
    return build_chat_prompt(variables, lambda **values: to_history(prompt.format_messages(**values)))
