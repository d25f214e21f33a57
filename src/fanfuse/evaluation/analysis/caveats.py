"""The warnings that qualify a verdict."""

from collections.abc import Iterator, Mapping, Sequence

from fanfuse.errors import InputError
from fanfuse.evaluation.analysis.outcomes import Outcome
from fanfuse.evaluation.datasets.dataset import Dataset, Question, format_names


def check_unretrieved_qrels(dataset: Dataset, outcomes: Sequence[Outcome]) -> Iterator[str]:
    """Without the passages, a mistyped id can only be suspected."""
    if dataset.passages:
        return
    misses = [miss for outcome in outcomes for miss in outcome.misses]
    seen = {name for outcome in outcomes for ranking in outcome.rankings.values() for name in ranking}
    seen |= {miss.document for miss in misses if miss.cause != "no_list"}
    judged = dict.fromkeys(name for outcome in outcomes for name in outcome.question.relevant)
    unseen = [repr(name) for name in judged if name not in seen]
    if len(unseen) == len(judged):
        found = format_names(repr(row.source) for outcome in outcomes for row in outcome.rank_matrix.rows)
        raise InputError(
            f"No search returned any judged document: {format_names(unseen)}. The retrievers return "
            f"{found or 'nothing'}. To judge by a metadata field, name it in id_fields."
        )
    if unseen:
        yield (
            f"These judged documents were never retrieved and count as misses, but their names may be wrong: "
            f"{format_names(unseen)}. Give the Dataset its passages to have them checked."
        )


def describe_generation_bias(questions: Sequence[Question]) -> Iterator[str]:
    if count := sum(question.is_generated for question in questions):
        yield (
            f"{count:,} of {len(questions):,} questions are model-generated, which biases the verdict. "
            "They tend to reuse their passage's words, which favours keyword search and understates what "
            "rewrites gain. Many are two-part or follow-up questions by design, which favours fan-out. Only "
            "the source passage counts as relevant, so scores are too low wherever another also answers. "
            "Read the questions, and confirm the verdict with some of your users' own."
        )


def describe_errors(errors: Mapping[str, str], scored_count: int) -> Iterator[str]:
    if errors:
        yield (
            f"{len(errors):,} of {len(errors) + scored_count:,} questions are left out of every system's "
            f"score, because a plan or a search failed: {format_names(errors)}. "
            f"Causes: {format_names(errors.values())}."
        )
