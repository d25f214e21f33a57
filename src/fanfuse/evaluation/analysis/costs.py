"""What a question costs: time, searches and LLM tokens."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from fanfuse.evaluation.experiment.plans import Recording
from fanfuse.retrieval.result import Retrieval
from fanfuse.types import Usage


@dataclass(frozen=True, slots=True)
class Cost:
    """Means for one question. None is unknown, as with a rewrites file."""

    searches: float
    llm_awaited: float
    """The share of the questions that waited for the LLM."""
    llm_seconds: float | None
    """As recorded when the rewrites were written."""
    input_tokens: float | None
    """Of the plan."""
    output_tokens: float | None
    tokens_estimated: bool
    search_seconds: float | None = None
    """Everything but the LLM, timed on a sample of the questions without the search cache."""
    answer_input_tokens: float | None = None
    """Estimated for every system from the same sample of questions, so that they can be compared."""
    answer_output_tokens: float | None = None
    """Known only for a system that wrote answers."""

    @property
    def latency(self) -> str:
        if self.search_seconds is None:
            return "?"
        milliseconds = f"{1000 * (self.search_seconds + (self.llm_seconds or 0)):,.0f} ms"
        return f"{milliseconds} + LLM" if self.llm_seconds is None else milliseconds

    @property
    def tokens(self) -> str:
        if self.input_tokens is None or self.output_tokens is None:
            return "?"
        return f"{'~' * self.tokens_estimated}{self.input_tokens:,.0f} / {self.output_tokens:,.0f}"

    @property
    def answer_tokens(self) -> str:
        counts = (
            "?" if count is None else f"{count:,.0f}"
            for count in (self.answer_input_tokens, self.answer_output_tokens)
        )
        return "~" + " / ".join(counts)


def compute_cost(retrieval: Retrieval, recording: Recording) -> Cost:
    """A request that was sent but not awaited still costs its input."""
    was_sent = recording.usage != Usage()
    was_awaited = was_sent and retrieval.skipped_llm is None
    usage = recording.usage
    return Cost(
        retrieval.searches,
        was_awaited,
        recording.seconds if was_awaited else 0.0,
        usage.input_tokens if usage else None,
        (usage.output_tokens if usage else None) if was_awaited else 0,
        bool(usage and usage.estimated) or was_sent != was_awaited,
    )


def compute_mean_cost(
    costs: Sequence[Cost],
    search_seconds: Sequence[float],
    prompt_tokens: Sequence[int],
    answers: Sequence[Usage],
) -> Cost:
    def compute_mean(name: str) -> float | None:
        values = [getattr(cost, name) for cost in costs]
        return None if None in values else fmean(values)

    return Cost(
        fmean(cost.searches for cost in costs),
        fmean(cost.llm_awaited for cost in costs),
        compute_mean("llm_seconds"),
        compute_mean("input_tokens"),
        compute_mean("output_tokens"),
        any(cost.tokens_estimated for cost in costs),
        fmean(search_seconds) if search_seconds else None,
        fmean(prompt_tokens) if prompt_tokens else None,
        fmean(usage.output_tokens for usage in answers) if answers else None,
    )
