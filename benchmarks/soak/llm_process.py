"""The LLM endpoints, in a process of their own so that they use none of the soak's threads or sockets."""

import json
import math
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.soak.cases import LONG_429, parse_label
from tests.support.endpoint import Endpoint, Reply

ROOT = Path(__file__).parents[2]
TRUNCATED_LINE = "a line that was torn of"

_FIRST_TOKEN_SHARE = 0.4
_RETRY_AFTER_SHARE = 0.08
_ASPECTS = ("size", "price", "colour", "fitting")


@dataclass
class RejectedRequest:
    """A request that got a 429 or a 500."""

    case_id: int
    stage: str
    prompt: int
    """A hash, which a retry repeats."""
    at: float
    retry_after: float


class LLMProcess:
    def __init__(self, process: subprocess.Popen[str]) -> None:
        self._process = process
        self.planner_url, self.writer_url = process.stdout.readline().split()

    def finish(self) -> list[RejectedRequest]:
        output, _ = self._process.communicate(timeout=60)
        return [RejectedRequest(*fields) for fields in json.loads(output)]


@contextmanager
def start_llm_process(deadline: float) -> Iterator[LLMProcess]:
    command = [sys.executable, "-m", __spec__.name, str(deadline)]
    with subprocess.Popen(
        command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as child:
        try:
            yield LLMProcess(child)
        finally:
            child.kill()


def _serve(deadline: float) -> None:
    """Print the URLs, serve until standard input ends, and print the rejections."""
    rejections = []

    def make_reply(stage: str, messages: list[dict[str, str]]) -> Reply:
        label = parse_label(messages[-1]["content"])
        number, fault, prompt = int(label[1]), label[2], hash(str(messages))
        if fault in ("429", LONG_429, "500"):
            wait = deadline * {"429": _RETRY_AFTER_SHARE, LONG_429: 2, "500": 0}[fault]
            rejections.append((number, stage, prompt, time.monotonic(), wait))
            return Reply("Busy.", int(fault[:3]), {"retry-after": wait} if wait else {}, first_token=0)
        if fault in ("cut", "drip"):
            return Reply(TRUNCATED_LINE, ending=fault)
        if fault == "silence":
            return Reply(first_token=math.inf)
        if stage == "answer":
            return Reply("The first one fits [1].")
        start = prompt % len(_ASPECTS)
        return Reply("".join(f"{label[0]} {aspect}\n" for aspect in _ASPECTS[start:] + _ASPECTS[:start]))

    endpoint_options = {"first_token": deadline * _FIRST_TOKEN_SHARE, "keep_log": False}
    with (
        Endpoint(lambda messages: make_reply("plan", messages), **endpoint_options) as planner,
        Endpoint(lambda messages: make_reply("answer", messages), **endpoint_options) as writer,
    ):
        print(planner.url, writer.url, flush=True)
        sys.stdin.read()
    print(json.dumps(rejections))


if __name__ == "__main__":
    _serve(float(sys.argv[1]))
