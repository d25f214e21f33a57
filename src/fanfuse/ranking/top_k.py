"""The top-k cut, which keeps protected hits."""

from collections.abc import Collection, Iterable

from fanfuse.types import Hit


def cut_hits(hits: Iterable[Hit], count: int, protected_ids: Collection[int]) -> list[Hit]:
    """Keep the first `count` hits, except that protected ones further down replace the last of the others."""
    unprotected_slots = count - len(protected_ids)
    kept: list[Hit] = []
    for hit in hits:
        if len(kept) == count:
            break
        if hit.candidate_id in protected_ids or (unprotected_slots := unprotected_slots - 1) >= 0:
            kept.append(hit)
    return kept


def get_protected_ids(hits: Iterable[Hit]) -> set[int]:
    return {hit.candidate_id for hit in hits if hit.protected}
