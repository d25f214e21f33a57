"""Has a system answer a question, with the user's LLM or with none."""

from contextlib import closing
from dataclasses import asdict, dataclass

from fanfuse.errors import InputError, LLMError
from fanfuse.evaluation.datasets.dataset import Question
from fanfuse.evaluation.experiment.jobs import call_llm
from fanfuse.evaluation.experiment.recorder import Entry, Recorder, serialize_request
from fanfuse.evaluation.experiment.runner import SystemRunner, require_complete
from fanfuse.evaluation.experiment.systems import System
from fanfuse.generation.answer import Answer, Context
from fanfuse.generation.answerer import Answerer
from fanfuse.generation.tokens import Counter
from fanfuse.limits import MAX_REPLY_CHARS
from fanfuse.runtime.job import get_current_job
from fanfuse.types import Message, Usage

_ANSWER_TIMEOUT_SECONDS = 600


@dataclass(frozen=True, slots=True)
class SystemAnswerer:
    runner: SystemRunner
    recorder: Recorder | None
    max_context_tokens: int | None
    count_tokens: Counter | None

    def pack_context(self, system: System, question: Question) -> Context | None:
        """Return what the LLM would be given, or None if nothing fits `max_context_tokens`."""
        fanout = self.runner.build_fanout(system, question)
        answerer = Answerer(
            fanout, lambda messages: "", self.max_context_tokens, count_tokens=self.count_tokens
        )
        try:
            with closing(answerer.events(question.text, history=question.history)) as events:
                return next(event for event in events if isinstance(event, Context))
        except InputError:
            return None

    def answer_question(self, system: System, question: Question) -> Answer:
        """The usage is that of the answer alone, because the plan is injected."""
        fanout = self.runner.build_fanout(system, question)
        answerer = Answerer(
            fanout, self._fetch_reply, self.max_context_tokens, timeout=None, count_tokens=self.count_tokens
        )
        answer = answerer.answer(question.text, history=question.history)
        require_complete(answer.retrieval)
        return answer

    def _fetch_reply(self, messages: list[Message]) -> str:
        recorder = self.recorder
        assert recorder is not None

        def request_reply() -> Entry:
            reader = _TextReader()
            usage = call_llm(recorder.llm, messages, reader, _ANSWER_TIMEOUT_SECONDS)
            return {"text": reader.text, "usage": asdict(usage)}

        entry = recorder.fetch("answer", ["answer", serialize_request(messages)], request_reply)
        if isinstance(entry, LLMError):
            raise entry
        get_current_job().usage = Usage(**entry["usage"])
        return str(entry["text"])


class _TextReader:
    done = False
    text = ""

    def feed(self, chunk: str) -> list[str]:
        self.text += chunk
        if len(self.text) > MAX_REPLY_CHARS:
            raise LLMError(f"The reply ran past {MAX_REPLY_CHARS:,} characters.")
        return []

    def finish(self) -> list[str]:
        return []
