"""Stand-ins for retrievers and LLMs in unit tests."""

import time

from fanfuse import Passage


class Store:
    """A retriever that returns fixed texts, by query or for any query, and records its calls."""

    def __init__(self, *texts, by_query=None, delay=0.0):
        self.texts, self.by_query, self.delay = texts, by_query or {}, delay
        self.calls = []

    def __call__(self, query, k, **options):
        self.calls.append((query, k, options))
        time.sleep(self.delay() if callable(self.delay) else self.delay)
        found = self.by_query.get(query, self.texts)
        return [item if isinstance(item, Passage) else Passage(item) for item in found]

    @property
    def queries(self):
        return [query for query, _, _ in self.calls]


class ScriptedLLM:
    """Streams fixed lines, and records its prompts and how far each stream was read."""

    def __init__(self, *lines, delay=0.0):
        self.lines, self.delay = lines, delay
        self.prompts, self.lines_read, self.closed = [], 0, 0

    def __call__(self, messages):
        self.prompts.append(messages)
        try:
            for line in self.lines:
                time.sleep(self.delay)
                self.lines_read += 1
                yield f"{line}\n"
        finally:
            self.closed += 1


def list_texts(result):
    return [hit.passage.text for hit in result.hits]


def list_rewrites(result):
    return [query.text for query in result.queries if query.kind == "rewrite"]


def wait_until(condition, seconds=10):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.005)
    return condition()
