"""The public entry point of evaluation."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from os import PathLike
from typing import Any, Unpack

from fanfuse.arguments import check_count
from fanfuse.errors import ConfigError, InputError, SearchError
from fanfuse.evaluation.analysis import caveats, tuning
from fanfuse.evaluation.analysis.answers import QuestionAnswers, collect_answers, summarize_answers
from fanfuse.evaluation.analysis.comparison import compare_systems
from fanfuse.evaluation.analysis.costs import compute_mean_cost
from fanfuse.evaluation.analysis.metrics import compute_scores
from fanfuse.evaluation.analysis.outcomes import (
    PACKED_QUESTION_COUNT,
    TIMED_QUESTION_COUNT,
    Outcome,
    OutcomeCollector,
)
from fanfuse.evaluation.analysis.results import QuestionResult
from fanfuse.evaluation.analysis.verdict import SystemRecommender
from fanfuse.evaluation.datasets.answer_qrels import derive_qrels
from fanfuse.evaluation.datasets.dataset import Dataset, Question, format_names
from fanfuse.evaluation.datasets.qrels import QrelsMatcher
from fanfuse.evaluation.experiment import plans
from fanfuse.evaluation.experiment.answering import SystemAnswerer
from fanfuse.evaluation.experiment.recorder import Recorder
from fanfuse.evaluation.experiment.runner import SystemRunner
from fanfuse.evaluation.experiment.systems import select_systems
from fanfuse.evaluation.result import Evaluation
from fanfuse.generation.tokens import Tokenizer
from fanfuse.limits import MAX_CONTEXT_TOKENS
from fanfuse.search.retrievers import name_retrievers
from fanfuse.settings import Settings
from fanfuse.types import LLM, Mode


def evaluate(
    dataset: Dataset | Sequence[Question],
    retrievers: Any,
    llm: LLM | Any = None,
    *,
    rewrites: plans.Rewrites | None = None,
    record_as: str | None = None,
    fresh: bool = False,
    modes: Sequence[Mode] | None = None,
    tune: bool = True,
    score_answers: bool = True,
    max_context_tokens: int | None = None,
    options: Mapping[str, Any] | None = None,
    progress: Callable[[str, int, int], object] = lambda stage, done, total: None,
    **settings: Unpack[Settings],
) -> Evaluation:
    """Compare each retriever, their blend and each mode; then diagnose and tune `mode`.

    `retrievers`, `llm` and the settings, including `where`, are those of `Fanout`. `top_k`, here 10 by
    default, is the cutoff of the measures. `rewrites` replaces the LLM; with neither, `fast` is the only
    mode. The LLM also answers the questions that have an answer label, unless `score_answers` is False.
    Its replies are recorded under its `cache_key` or `record_as`, and `fresh` requests them again.
    """
    if llm is not None and rewrites is not None:
        raise ConfigError("Pass an llm or rewrites, not both.")
    validate_budget(max_context_tokens)
    named = name_retrievers(retrievers)
    systems, diagnosed = select_systems(list(named), modes, settings, llm is not None or rewrites is not None)
    if isinstance(dataset, str | PathLike):
        raise InputError("evaluate takes questions, not a path. Read them with read_questions or read_beir.")
    dataset = dataset if isinstance(dataset, Dataset) else Dataset(list(dataset))
    dataset, matcher = prepare_dataset(dataset, diagnosed.resolved)
    recorder = None if llm is None else Recorder(llm, record_as, fresh=fresh)

    if rewrites is not None:
        plan_set = plans.load_plans(dataset.questions, systems, rewrites)
    elif recorder and (any(system.uses_llm for system in systems) or settings.get("router")):
        plan_set = plans.record_plans(
            dataset.questions, systems, recorder, partial(progress, "Writing rewrites")
        )
    else:
        plan_set = plans.create_empty_plans(dataset.questions, systems)

    runner = SystemRunner(named, options or {}, plan_set.recordings, diagnosed.resolved)
    count_tokens = Tokenizer(None, llm).get_counter() if max_context_tokens else None
    answerer = SystemAnswerer(runner, recorder if score_answers else None, max_context_tokens, count_tokens)
    collector = OutcomeCollector(runner, systems, diagnosed, matcher, answerer)
    planned = [question for question in dataset.questions if question.id in plan_set.recordings]
    judged = [question for question in planned if question.relevant]
    if not judged:
        raise InputError(
            "No question that has a plan has a relevant document, so retrieval cannot be scored."
        )
    outcomes, search_errors = collector.collect_outcomes(judged, partial(progress, "Searching"))
    errors = plan_set.errors | search_errors
    warnings = [
        *dataset.warnings,
        *caveats.describe_generation_bias(judged),
        *caveats.check_unretrieved_qrels(dataset, outcomes),
        *caveats.describe_errors(errors, len(outcomes)),
    ]
    answers = _answer_questions(collector, planned, warnings, partial(progress, "Answering"))
    return _build_evaluation(collector, outcomes, answers, errors, warnings, plan_set.notes, tune, progress)


def prepare_dataset(dataset: Dataset, settings: Settings) -> tuple[Dataset, QrelsMatcher]:
    """Derive qrels from reference answers, and check all qrels against the passages that `where` matches."""
    matcher = QrelsMatcher(dataset.passages, settings["id_fields"], settings.get("where"))
    dataset = derive_qrels(matcher.validate_qrels(dataset), settings.get("where"))
    if not any(question.relevant for question in dataset.questions):
        raise InputError(
            "No question has a relevant document, and no reference answer identifies one among "
            f"{len(dataset.passages):,} passages. Name some documents under 'relevant'."
        )
    return dataset, matcher


def validate_budget(max_context_tokens: int | None) -> None:
    if max_context_tokens is not None:
        check_count("max_context_tokens", max_context_tokens, 1, MAX_CONTEXT_TOKENS)


def _answer_questions(
    collector: OutcomeCollector,
    questions: Sequence[Question],
    warnings: list[str],
    progress: Callable[[int, int], object],
) -> list[QuestionAnswers]:
    """Only the baseline and the diagnosed system answer, which bounds the LLM's cost."""
    if not (questions := [question for question in questions if question.has_answer_label]):
        return []
    if collector.answerer.recorder is None:
        warnings.append(
            f"No LLM answered, so {len(questions):,} questions' answers or abstentions are not scored."
        )
        return []
    systems = [collector.baseline, collector.diagnosed]
    answers, errors = collect_answers(collector.answerer, systems, questions, progress)
    if errors:
        warnings.append(
            f"The answers to {len(errors):,} of {len(questions):,} questions failed and are not scored: "
            f"{format_names(errors)}. Causes: {format_names(errors.values())}."
        )
    return answers


def _build_evaluation(
    collector: OutcomeCollector,
    outcomes: Sequence[Outcome],
    answers: Sequence[QuestionAnswers],
    errors: Mapping[str, str],
    warnings: list[str],
    notes: list[str],
    tune: bool,
    progress: Callable[[str, int, int], object],
) -> Evaluation:
    systems, diagnosed = collector.systems, collector.diagnosed
    questions = [outcome.question for outcome in outcomes]
    names = [system.name for system in systems]
    baseline = collector.baseline.name
    cutoff, grades = diagnosed.resolved["top_k"], [question.relevant for question in questions]
    scores = {
        name: compute_scores([outcome.rankings[name] for outcome in outcomes], grades, cutoff)
        for name in names
    }
    groups = compare_systems(questions, scores, baseline)
    ndcg = {name: scores[name]["ndcg"] for name in names}

    tuned = None
    if tune and min(map(len, tuning.split_questions(questions))) < tuning.MIN_SPLIT_SIZE:
        notes.append(f"Nothing was tuned: that takes {2 * tuning.MIN_SPLIT_SIZE} different questions.")
    elif tune:
        try:
            tuned = tuning.tune_settings(
                collector.runner,
                diagnosed,
                questions,
                {question.id: ndcg[diagnosed.name][index] for index, question in enumerate(questions)},
                collector.matcher,
                partial(progress, "Tuning"),
            )
        except SearchError as error:
            warnings.append(f"Nothing was tuned, because a search failed: {error}")

    seconds = collector.time_searches(questions, partial(progress, "Timing"))
    notes.append(
        f"Latency is the mean time of real searches for {min(len(questions), TIMED_QUESTION_COUNT)} of the "
        "questions, plus the LLM's time where it was awaited. The two overlap a little in use. It does not "
        "include the answer, whose input tokens are estimated from the prompts for "
        f"{min(len(questions), PACKED_QUESTION_COUNT)} questions."
    )
    costs = {}
    for index, system in enumerate(systems):
        progress("Counting tokens", index, len(systems))
        usages = [result.systems[system.name].usage for result in answers if system.name in result.systems]
        prompt_tokens = collector.count_prompt_tokens(system, questions)
        question_costs = [outcome.costs[system.name] for outcome in outcomes]
        costs[system.name] = compute_mean_cost(question_costs, seconds[system.name], prompt_tokens, usages)
    results = [
        QuestionResult(
            outcome.question,
            {
                name: {measure: float(values[index]) for measure, values in scores[name].items()}
                for name in names
            },
            plans.format_plan_lines(collector.runner.recordings[outcome.question.id][diagnosed.name].plan),
            outcome.skipped_llm,
            outcome.misses,
            outcome.rank_matrix,
            outcome.source_ranks,
        )
        for index, outcome in enumerate(outcomes)
    ]
    return Evaluation(
        verdict=SystemRecommender(questions, systems, ndcg, groups, baseline).build_verdict(len(errors)),
        warnings=warnings,
        notes=notes,
        cutoff=cutoff,
        baseline=baseline,
        diagnosed=diagnosed.name,
        groups=groups,
        costs=costs,
        tuning=tuned,
        questions=results,
        left_out=errors,
        answer_scores=summarize_answers(answers, baseline),
        answers=answers,
    )
