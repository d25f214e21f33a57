"""Iterators over the text of an answer, which hold the `Answer` once exhausted."""

from collections.abc import AsyncGenerator, Generator
from typing import Any, Self

from fanfuse.errors import FanfuseError
from fanfuse.generation.answer import Answer


class _Stream:
    _answer: Answer | None = None

    @property
    def answer(self) -> Answer:
        if self._answer is None:
            raise FanfuseError("There is no answer until the stream has been read to its end.")
        return self._answer

    def _record_event(self, event: object) -> bool:
        """Store `event` if it is the answer, and return whether it is text."""
        if isinstance(event, Answer):
            self._answer = event
        return isinstance(event, str)


class AnswerStream(_Stream):
    """Closing it, leaving its `with` block or dropping it cancels the work."""

    def __init__(self, events: Generator[Any]) -> None:
        self._events = events

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> str:
        piece: str = next(filter(self._record_event, self._events))
        return piece

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._events.close()


class AsyncAnswerStream(_Stream):
    """Closing it, leaving its `async with` block or dropping it cancels the work."""

    def __init__(self, events: AsyncGenerator[Any]) -> None:
        self._events = events

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> str:
        while not self._record_event(event := await anext(self._events)):
            pass
        return str(event)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        await self._events.aclose()
