"""Derives qrels from reference answers: a passage is relevant if it contains the answer's terms."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from fanfuse.evaluation.datasets.dataset import Dataset, filter_passages, format_names
from fanfuse.evaluation.datasets.qrels import get_chunk_name
from fanfuse.filters import Where
from fanfuse.text.terms import Terms, extract_terms

_MIN_TERM_RECALL = 0.75
_MAX_PASSAGES = 5
"""An answer that is in more passages, such as "30 days", does not identify the relevant ones."""


def derive_qrels(dataset: Dataset, where: Where) -> Dataset:
    """Give qrels to the questions that have only reference answers."""
    answer_terms = {
        q.id: list(map(extract_terms, q.answers)) for q in dataset.questions if q.answers and not q.relevant
    }
    if not answer_terms:
        return dataset
    vocabulary = {term for alternatives in answer_terms.values() for terms in alternatives for term in terms}
    postings: dict[str, list[str]] = {term: [] for term in vocabulary}
    for passage in filter_passages(dataset.passages, where):
        if name := get_chunk_name(passage):
            for term in extract_terms(passage.text, len(passage.text)) & vocabulary:
                postings[term].append(name)

    def find_passages(terms: Terms) -> Sequence[str]:
        counts = Counter(name for term in terms for name in postings[term])
        required_count = max(_MIN_TERM_RECALL * len(terms), *counts.values(), 1)
        names = sorted(name for name, count in counts.items() if count >= required_count)
        return names if len(names) <= _MAX_PASSAGES else ()

    qrels = {
        id_: [name for terms in alternatives for name in find_passages(terms)]
        for id_, alternatives in answer_terms.items()
    }
    warnings = list(dataset.warnings)
    if derived_count := sum(map(bool, qrels.values())):
        warnings.append(
            f"For {derived_count:,} questions, the passages that contain the words of the reference "
            "answer count as relevant. A passage may contain them and not answer, or answer in other words."
        )
    if unmatched := [id_ for id_, names in qrels.items() if not names]:
        warnings.append(
            f"Retrieval is not scored where the reference answer is in no passage, or in more than "
            f"{_MAX_PASSAGES}: {format_names(unmatched)}. Name their documents under 'relevant'."
        )
    questions = [
        replace(q, relevant=dict.fromkeys(qrels[q.id], 1)) if q.id in qrels else q for q in dataset.questions
    ]
    return replace(dataset, questions=questions, warnings=list(dict.fromkeys(warnings)))
