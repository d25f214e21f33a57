"""An LLM with one reply for each round, and an `Answerer` over fixed passages."""

import re

from fanfuse import Answerer, Fanout
from tests.support.fakes import Store


class ReplayLLM:
    """Streams each reply in turn, three characters a chunk, and repeats the last. An exception is raised."""

    def __init__(self, *replies):
        self.replies, self.prompts = replies, []

    def __call__(self, messages):
        reply = self.replies[min(len(self.prompts), len(self.replies) - 1)]
        self.prompts.append(messages)
        if isinstance(reply, Exception):
            raise reply
        return iter(re.findall(r".{1,3}", reply, re.DOTALL))

    @property
    def last_prompt(self):
        return "\n".join(message["content"] for message in self.prompts[-1])


def create_fanout(retrievers, **settings):
    """Return a `Fanout` that keeps the retrievers' order and needs no planner."""
    return Fanout(retrievers, mode="classic", num_queries=0, **settings)


def create_answerer(llm, *passages, **arguments):
    return Answerer(create_fanout(Store(*passages)), llm, **arguments)
