"""Numbers and formats the results of an agent's search tool."""

import hashlib
import threading
from collections.abc import Mapping

from fanfuse.generation.prompt import describe_unmatched_scope
from fanfuse.generation.sources import SourceFormatter
from fanfuse.retrieval.result import Retrieval
from fanfuse.types import Hit

DEFAULT_TOOL_DESCRIPTION = (
    "Searches the knowledge base and returns numbered sources. Pass a complete, self-contained question. "
    "Cite a source by its id in square brackets, such as [1]."
)

_lock = threading.Lock()  # an agent runs its tool calls in parallel


class SourceNumbering:
    """Gives a passage the same number in every search of one conversation.

    `numbers` maps source keys to numbers. It holds no passage text and is JSON-safe, so it can be stored.
    """

    def __init__(self, numbers: Mapping[str, int] | None = None) -> None:
        self.numbers = dict(numbers or {})

    def assign_numbers(self, hits: list[Hit]) -> list[int]:
        """Return the number of each hit. A new source gets the number after the highest so far."""
        keys = list(map(get_source_key, hits))
        with _lock:
            highest = max(self.numbers.values(), default=0)
            for key in keys:
                if key not in self.numbers:
                    self.numbers[key] = highest = highest + 1
            return [self.numbers[key] for key in keys]


def get_source_key(hit: Hit) -> str:
    """Hash the text and labels of a source. Ids are left out, as only some stores return one."""
    source = SourceFormatter().format_sources({0: hit.passage})
    return hashlib.sha256(source.encode(errors="surrogatepass")).hexdigest()[:32]


def format_tool_result(retrieval: Retrieval, numbers: list[int], formatter: SourceFormatter) -> str:
    """Return the text for the model: the hits under `numbers`, unmatched scopes and failed searches."""
    text = (
        formatter.format_sources(dict(zip(numbers, retrieval.hits, strict=True)))
        or "No sources were found.\n"
    )
    text += "".join(f"{describe_unmatched_scope(s.text)}\n" for s in retrieval.scopes if s.where is None)
    if any(failure.stage == "search" for failure in retrieval.failures):
        text += "Some searches failed, so sources may be missing.\n"
    return text
