"""Replays recorded LLM replies over a loopback port, from a process whose CPU time is not the client's."""

import json
import math
import re
import subprocess
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

from tests.support.endpoint import Endpoint

# The labels with which fanfuse, LlamaIndex, LangChain and Haystack introduce the question.
_QUESTION_LABEL = re.compile(r"(?:Question|Follow-up|Query|Original question): ")


@dataclass(frozen=True)
class LLMLatency:
    first_token: float = 0.4
    """In seconds."""
    tokens_per_second: float = 60


NO_LATENCY = LLMLatency(0, math.inf)


@dataclass(frozen=True)
class EndpointUsage:
    """What the endpoint received and sent, including cancelled requests."""

    request_count: int
    input_tokens: int
    output_tokens: int


class ReplayServer:
    def __init__(self, process: subprocess.Popen[str], replies: Mapping[str, str]) -> None:
        self._process = process
        self.url = self._exchange(replies)

    def reset(self, latency: LLMLatency) -> EndpointUsage:
        """Return the usage since the last reset, and continue with `latency`."""
        return EndpointUsage(*self._exchange(asdict(latency)))

    def _exchange(self, message: object) -> str | list[int]:
        print(json.dumps(message), file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline())


@contextmanager
def start_replay_server(replies: Mapping[str, str]) -> Iterator[ReplayServer]:
    """`replies` are keyed by the question's text. The server has no latency until it is reset."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [sys.executable, "-m", __spec__.name], cwd=Path(__file__).parents[2], **pipes
    ) as process:
        try:
            yield ReplayServer(process, replies)
        finally:
            process.kill()


def find_question(prompt: str, questions: Iterable[str]) -> str:
    """Return the labelled question that ends last. Examples precede it, and it may contain a label."""
    starts = {label.end() + offset for label in _QUESTION_LABEL.finditer(prompt) for offset in (0, 1)}
    matches = (
        (start + len(q), len(q), q) for q in questions for start in starts if prompt.startswith(q, start)
    )
    return max(matches)[2]


def _serve() -> None:
    replies = json.loads(input())
    with Endpoint(lambda messages: replies[find_question(messages[-1]["content"], replies)]) as endpoint:
        print(json.dumps(endpoint.url), flush=True)
        for line in sys.stdin:
            vars(endpoint).update(json.loads(line))
            log, endpoint.requests = endpoint.requests, []
            usage = [len(log), sum(r.prompt_tokens for r in log), sum(r.tokens_sent for r in log)]
            print(json.dumps(usage), flush=True)


if __name__ == "__main__":
    _serve()
