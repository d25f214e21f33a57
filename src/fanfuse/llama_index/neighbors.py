"""Reads the chunks before and after a node from the index's docstore."""

from collections.abc import Sequence

from llama_index.core.schema import BaseNode, NodeRelationship, NodeWithScore, RelatedNodeInfo
from llama_index.core.vector_stores.types import MetadataFilters

from fanfuse.llama_index.compat import VectorParts
from fanfuse.llama_index.convert import to_passages
from fanfuse.llama_index.native_filters import evaluate_filters
from fanfuse.types import Passage

type NeighborPair = tuple[Passage | None, Passage | None]


def fetch_neighbors(
    passages: Sequence[Passage], parts: VectorParts, filters: MetadataFilters | None
) -> list[NeighborPair]:
    """Return each passage's previous and next chunk, if the retriever itself could have returned them."""
    links = [
        (_get_linked_id(p, NodeRelationship.PREVIOUS), _get_linked_id(p, NodeRelationship.NEXT))
        for p in passages
    ]
    node_ids = {node_id for pair in links for node_id in pair if node_id}
    if parts.node_ids:
        node_ids.intersection_update(parts.node_ids)
    nodes = parts.docstore.get_nodes(list(node_ids), raise_error=False)
    neighbors: dict[str | None, Passage] = {
        passage.id: passage
        for passage in to_passages(NodeWithScore(node=node) for node in nodes if node)
        if filters is None or evaluate_filters(filters, passage.metadata)
    }

    def get_neighbor(passage: Passage, node_id: str | None) -> Passage | None:
        neighbor = neighbors.get(node_id)
        return neighbor if neighbor and neighbor.native.ref_doc_id == passage.native.ref_doc_id else None

    return [
        (get_neighbor(passage, previous_id), get_neighbor(passage, next_id))
        for passage, (previous_id, next_id) in zip(passages, links, strict=True)
    ]


def _get_linked_id(passage: Passage, relationship: NodeRelationship) -> str | None:
    link = passage.native.relationships.get(relationship) if isinstance(passage.native, BaseNode) else None
    return link.node_id if isinstance(link, RelatedNodeInfo) else None
