"""The public entry point of answering."""

from collections.abc import AsyncGenerator, Generator, Mapping, Sequence
from typing import Any

from fanfuse.arguments import check_count, check_seconds
from fanfuse.errors import ConfigError
from fanfuse.filters import Where, intersect_filters
from fanfuse.generation.answer import Answer
from fanfuse.generation.config import AnswerConfig, ModelState
from fanfuse.generation.pipeline import NOTHING_FOUND, AnswerPipeline
from fanfuse.generation.pipeline import Event as Event
from fanfuse.generation.sources import SourceFormatter
from fanfuse.generation.streams import AnswerStream, AsyncAnswerStream
from fanfuse.generation.tokens import Counter, Tokenizer
from fanfuse.history import History, validate_history
from fanfuse.limits import MAX_CONTEXT_TOKENS, validate_question
from fanfuse.retrieval.fanout import Fanout, Options
from fanfuse.runtime import tracing
from fanfuse.runtime.drivers import Flow, adrive, aget_last_event, drive, get_last_event
from fanfuse.runtime.frameworks import as_callable
from fanfuse.runtime.runner import Runner
from fanfuse.types import LLM

MAX_ROUNDS = 10


class Answerer:
    """Retrieves passages for a question, packs them into a token budget, and has an LLM answer from them.

    `fanout` is a `Fanout` or either adapter's `FanoutRetriever`. `max_context_tokens` bounds the whole
    prompt, without the reply. `timeout` bounds everything after the first retrieval, which has its own.
    One instance serves any number of threads and tasks.
    """

    def __init__(
        self,
        fanout: Fanout | Any,
        llm: LLM | Any,
        max_context_tokens: int | None = None,
        *,
        instructions: str | None = None,
        timeout: float | None = 300,
        count_tokens: Counter | Any = None,
        nothing_found: str = NOTHING_FOUND,
        max_rounds: int = 2,
        metadata_fields: Sequence[str] = (),
    ) -> None:
        self._retriever = fanout
        self.fanout, _ = _resolve_request(fanout, None)
        if max_context_tokens is not None:
            check_count("max_context_tokens", max_context_tokens, 1, MAX_CONTEXT_TOKENS)
        if timeout is not None:
            check_seconds("timeout", timeout)
        check_count("max_rounds", max_rounds, 1, MAX_ROUNDS)
        if not isinstance(instructions, str | None) or not isinstance(nothing_found, str):
            raise ConfigError("instructions and nothing_found must be text.")
        is_list = isinstance(metadata_fields, list | tuple)
        if not is_list or not all(isinstance(field, str) for field in metadata_fields):
            raise ConfigError(f"metadata_fields must be a list of field names, not {metadata_fields!r:.80}.")
        self.llm: LLM = as_callable(llm, "llm")
        self.max_context_tokens = max_context_tokens
        self.timeout = timeout
        self._instructions = instructions
        self._nothing_found = nothing_found
        self._max_rounds = max_rounds
        self._metadata_fields = tuple(metadata_fields)
        self._model = ModelState(Tokenizer(count_tokens, self.llm, llm))

    def __repr__(self) -> str:
        return f"Answerer({self.fanout!r}, max_context_tokens={self.max_context_tokens})"

    def answer(
        self, question: str, *, history: History = None, options: Options = None, where: Where = None
    ) -> Answer:
        """Return the whole answer, or raise `LLMError`. The keywords are those of `Fanout.retrieve`."""
        answer: Answer = get_last_event(self.events(question, history=history, options=options, where=where))
        return answer

    async def aanswer(
        self, question: str, *, history: History = None, options: Options = None, where: Where = None
    ) -> Answer:
        answer: Answer = await aget_last_event(
            self.aevents(question, history=history, options=options, where=where)
        )
        return answer

    def stream(
        self, question: str, *, history: History = None, options: Options = None, where: Where = None
    ) -> AnswerStream:
        """Iterate over the pieces of the answer's text. Afterwards the stream has the `answer`."""
        return AnswerStream(self.events(question, history=history, options=options, where=where))

    def astream(
        self, question: str, *, history: History = None, options: Options = None, where: Where = None
    ) -> AsyncAnswerStream:
        return AsyncAnswerStream(self.aevents(question, history=history, options=options, where=where))

    def events(
        self, question: str, *, history: History = None, options: Options = None, where: Where = None
    ) -> Generator[Event]:
        """Yield each round's queries and context, the text, then the answer. Closing it cancels the work."""
        return drive(lambda runner: self._flow(runner, question, history, options, where))

    def aevents(
        self, question: str, *, history: History = None, options: Options = None, where: Where = None
    ) -> AsyncGenerator[Event]:
        return adrive(lambda runner: self._flow(runner, question, history, options, where))

    def _flow(
        self, runner: Runner, question: str, history: History, options: Options, where: Where
    ) -> Flow[Event]:
        question = validate_question(question)
        turns = validate_history(history, question)
        fanout, options = _resolve_request(self._retriever, options)
        config = AnswerConfig(
            fanout=fanout,
            llm=self.llm,
            max_context_tokens=self.max_context_tokens,
            instructions=self._instructions,
            timeout=self.timeout,
            nothing_found=self._nothing_found,
            max_rounds=self._max_rounds,
            formatter=SourceFormatter(self._metadata_fields, fanout.settings["date_field"]),
            model=self._model,
        )
        where = intersect_filters(fanout.settings["where"], where)
        pipeline = AnswerPipeline(runner, config, question, turns, options, where)
        with tracing.start_flow_span(runner, "answer_question") as attributes:
            answer = yield from pipeline.run()
            attributes.update(
                status=answer.status,
                sources=len(answer.sources),
                left_out=len(answer.left_out),
                citations=len(answer.citations),
                input_tokens=answer.usage.input_tokens,
                output_tokens=answer.usage.output_tokens,
            )
        yield answer


def _resolve_request(retriever: Any, options: Options) -> tuple[Fanout, dict[str, Any]]:
    """Return the `Fanout` of a `FanoutRetriever`, and its options merged with those of the call."""
    fanout, own_options = retriever, {}
    # Looked up on the class: a RunnableBinding forwards attributes, which would drop its bound filter.
    if hasattr(type(retriever), "get_fanout_request"):
        fanout, own_options = retriever.get_fanout_request()
    if not isinstance(fanout, Fanout):
        raise ConfigError(f"fanout must be a Fanout or a FanoutRetriever, not {type(fanout).__name__}.")
    if not isinstance(options, Mapping | None):
        raise ConfigError(f"options must be a dict, not {type(options).__name__}.")
    for key, value in (options or {}).items():
        if own_options.get(key) is not None and own_options[key] != value:
            raise ConfigError(
                f"The option {key!r} would replace the FanoutRetriever's own. "
                "Pass a further condition as where=, which is intersected with it."
            )
    return fanout, {**own_options, **(options or {})}
