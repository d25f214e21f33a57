"""One answer as a flow that both drivers can run: retrieve, pack, generate, search again, attribute."""

import logging
import time
from collections.abc import Callable, Generator, Mapping
from contextlib import closing, nullcontext
from dataclasses import fields, replace
from typing import Any, NoReturn

from fanfuse.errors import FanfuseError, InputError, LLMError, SearchError
from fanfuse.filters import Filter
from fanfuse.generation import next_round
from fanfuse.generation.answer import Answer, Context
from fanfuse.generation.assessment import assess_reply
from fanfuse.generation.config import AnswerConfig
from fanfuse.generation.finish_reasons import get_retry_fraction, is_prompt_too_long
from fanfuse.generation.greetings import is_greeting
from fanfuse.generation.neighbors import fetch_neighbors
from fanfuse.generation.packing import MESSAGE_TOKENS, TEMPLATE_TOKENS
from fanfuse.generation.preparation import PreparedPrompt, prepare_prompt
from fanfuse.generation.reply_reader import ReplyReader
from fanfuse.planning.plan import Plan
from fanfuse.retrieval.fanout import Fanout
from fanfuse.retrieval.result import Retrieval
from fanfuse.runtime.drivers import Wait, run_job
from fanfuse.runtime.job import Job, JobEvent
from fanfuse.runtime.llm_errors import raise_if_llm_misconfigured
from fanfuse.runtime.redaction import describe_error
from fanfuse.runtime.runner import Runner
from fanfuse.types import Message, Query, Usage

logger = logging.getLogger("fanfuse")

type Event = Query | Context | str | Answer
type _Step[Result] = Generator[Wait | Event, list[JobEvent], Result]

NOTHING_FOUND = "No passages were found for this question."
NOT_IN_SOURCES = "The sources do not answer this question."
_SEARCH_FAILED = " Part of the search failed, so there may be some."
_SEARCH_FRACTION = 0.5  # of the remaining time, for a further round; the rest is for the reply


class AnswerPipeline:
    def __init__(
        self,
        runner: Runner,
        config: AnswerConfig,
        question: str,
        history: list[Message],
        options: Mapping[str, Any],
        where: Filter | None,
    ) -> None:
        self._runner = runner
        self._config = config
        self._question = question
        self._history = history
        self._options = options
        self._where = where
        self._start_time = time.monotonic()
        self._deadline: float | None = None
        self._has_retried = False
        self._usage = Usage()
        self._notes: list[str] = []
        self._timings = dict.fromkeys(("retrieve", "pack", "generate", "attribute"), 0.0)
        self._emit: Callable[[str], object] = lambda piece: None

    def run(self) -> _Step[Answer]:
        config = self._config
        if is_greeting(self._question):
            retrieval = Retrieval(
                self._question, [], mode=config.fanout.settings["mode"], plan=Plan(needs_search=False)
            )
        else:
            retrieval = yield from self._time_step("retrieve", self._retrieve(config.fanout))
        if config.timeout is not None:
            self._deadline = time.monotonic() + config.timeout
        open_text_stream = getattr(config.llm, "open_text_stream", None)
        with open_text_stream() if open_text_stream else nullcontext(self._emit) as self._emit:
            if retrieval.hits or not retrieval.plan.needs_search:
                context, results = yield from self._answer_from(retrieval)
            else:
                context, results = Context(retrieval), {"text": "", "status": "not_found"}
                yield context
            if not results["text"]:
                results["text"] = self._describe_not_found(context)
                yield from self._yield_text(results["text"])
        self._timings["total"] = time.monotonic() - self._start_time
        values = {field.name: getattr(context, field.name) for field in fields(context)}
        values["notes"] = [*context.notes, *self._notes]
        return Answer(**values, **results, usage=retrieval.usage + self._usage, timings=self._timings)

    def _answer_from(self, retrieval: Retrieval) -> _Step[tuple[Context, dict[str, Any]]]:
        remaining_rounds = self._config.max_rounds - 1
        while True:
            packed, reader = yield from self._generate_with_retry(retrieval, remaining_rounds > 0)
            if not reader.search_lines:
                break
            retrieval = yield from self._time_step("retrieve", self._search_again(packed.context, reader))
            remaining_rounds = remaining_rounds - 1 if retrieval.hits != packed.context.retrieval.hits else 0
        if reader.has_leaked_reasoning:
            self._notes.append("The reply closed a reasoning block late, so a stream showed the reasoning.")
        job = Job("attribute", assess_reply, (reader, packed.context, self._config.formatter))
        return packed.context, (yield from self._time_step("attribute", self._run_job(job)))

    def _retrieve(self, fanout: Fanout, **arguments: Any) -> _Step[Retrieval]:
        """Run a retrieval without its last event, which the `Context` event replaces."""
        flow = fanout.flow(
            self._runner, self._question, self._history, self._options, self._where, **arguments
        )
        with closing(flow):
            step = next(flow)
            while not isinstance(step, Retrieval):
                step = flow.send((yield step))
        return step

    def _search_again(self, context: Context, reader: ReplyReader) -> _Step[Retrieval]:
        fanout, first = self._config.fanout, context.retrieval
        job = Job(
            "next_round",
            next_round.build_plan,
            (reader.search_lines, context, self._history, fanout.retrievers),
        )
        plan = yield from self._run_job(job)
        if (dropped_count := len(reader.search_lines) - len(plan.queries)) > 0:
            self._notes.append(f"{dropped_count} of the LLM's further queries could be sent to no retriever.")
        now = time.monotonic()
        if not plan.queries or (self._deadline is not None and self._deadline <= now):
            return first
        deadline = None if self._deadline is None else now + _SEARCH_FRACTION * (self._deadline - now)
        try:
            second = yield from self._retrieve(
                next_round.configure_fanout(fanout, plan), plan=plan, deadline=deadline
            )
        except SearchError as error:
            return replace(first, failures=[*first.failures, *error.failures])
        return next_round.merge_retrievals(context, second, plan, fanout.settings["top_k"])

    def _generate_with_retry(
        self, retrieval: Retrieval, can_search: bool
    ) -> _Step[tuple[PreparedPrompt, ReplyReader]]:
        """Pack and generate. If the endpoint rejects the prompt as too long, pack less, once an answer."""
        neighbors = yield from self._time_step(
            "pack", fetch_neighbors(self._runner, self._config.fanout, retrieval, self._where, self._options)
        )
        error: BaseException | None = None
        while True:
            arguments = (self._config, retrieval, self._history, neighbors, can_search)
            job = Job("pack", prepare_prompt, arguments, deadline=self._deadline)
            try:
                packed = yield from self._time_step("pack", self._run_job(job))
            except InputError:
                if error is None:
                    raise
                break
            reader, error = yield from self._time_step("generate", self._generate(packed))
            if error is None:
                return packed, reader
            if self._has_retried or reader.text or not is_prompt_too_long(error):
                break
            size = packed.context.prompt_tokens
            budget = min((size + packed.fixed_tokens) // 2, max(int(size * get_retry_fraction(error)), 1))
            self._config = replace(self._config, max_context_tokens=budget)
            self._has_retried = True
            self._notes.append(
                f"The LLM rejected a prompt of {size:,} tokens, so a shorter one was sent. "
                "A lower max_context_tokens saves that request."
            )
        _raise_llm_error(error)

    def _generate(self, packed: PreparedPrompt) -> _Step[tuple[ReplyReader, BaseException | None]]:
        config = self._config
        reader = ReplyReader(
            len(packed.context.sources),
            packed.quoted_text,
            can_search=packed.can_search,
            omits_opening_tag=config.model.omits_opening_tag,
        )
        job = Job("answer", config.llm, (packed.messages,), deadline=self._deadline, reader=reader)
        self._runner.start(job)
        yield packed.context
        while True:
            for event in (yield Wait(self._deadline)):
                if event.job is not job:
                    continue
                yield from self._yield_text(*event.items)
                if event.error is not None:
                    yield from self._yield_text(*reader.flush())
                    self._usage += Usage(job.attempts or 1)
                    return reader, event.error
                if event.done:
                    self._record_reply(job, reader)
                    return reader, None
            # A slow caller may still be reading a reply that ended in time.
            if job.get_remaining_seconds() == 0 and not (reader.has_ended or reader.done):
                _raise_llm_error(
                    LLMError(f"The LLM did not finish within the timeout of {config.timeout:g} s.")
                )

    def _record_reply(self, job: Job, reader: ReplyReader) -> None:
        self._usage += job.get_llm_usage()
        self._config.model.omits_opening_tag = reader.omits_opening_tag
        if job.usage is not None and not job.usage.estimated:
            messages = job.args[0]
            content_tokens = job.usage.input_tokens - TEMPLATE_TOKENS // 2 - MESSAGE_TOKENS * len(messages)
            self._config.model.tokenizer.record_usage(
                (message["content"] for message in messages), content_tokens
            )

    def _yield_text(self, *pieces: str) -> _Step[None]:
        for piece in pieces:
            self._timings.setdefault("first_token", time.monotonic() - self._start_time)
            self._emit(piece)
            yield piece

    def _describe_not_found(self, context: Context) -> str:
        if self._config.nothing_found != NOTHING_FOUND:
            return self._config.nothing_found
        if context.sources:
            return NOT_IN_SOURCES
        return NOTHING_FOUND + (_SEARCH_FAILED if context.retrieval.failures else "")

    def _run_job(self, job: Job) -> _Step[Any]:
        """Run CPU-bound work, or a tokenizer that has to load, off the event loop."""
        event = yield from run_job(self._runner, job)
        if isinstance(event.error, TimeoutError):
            raise LLMError(f"The {job.name} step timed out: {describe_error(event.error)}")
        if event.error is not None:
            raise event.error
        return event.value

    def _time_step[Result](self, name: str, step: _Step[Result]) -> _Step[Result]:
        start_time = time.monotonic()
        try:
            return (yield from step)
        finally:
            self._timings[name] += time.monotonic() - start_time


def _raise_llm_error(error: BaseException) -> NoReturn:
    logger.warning("The answer failed with %s.", type(error).__name__)  # its message may quote the question
    raise_if_llm_misconfigured(error)
    if isinstance(error, FanfuseError):
        raise error
    raise LLMError(f"The LLM failed. {describe_error(error)}") from None  # the cause may quote the key
