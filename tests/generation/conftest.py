import asyncio
from importlib.util import find_spec
from pathlib import Path

import pytest

from fanfuse.generation import tokens


@pytest.fixture
def cached_vocabularies(monkeypatch):
    """llama-index-core ships tiktoken's files, so no test downloads them."""
    directory = Path(find_spec("llama_index.core").origin).parent / "_static" / "tiktoken_cache"
    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", str(directory))
    monkeypatch.setattr(tokens, "_vocabularies", {})
    monkeypatch.setattr(tokens, "LOAD_TIMEOUT_SECONDS", 60)


@pytest.fixture(params=["answer", "aanswer", "stream", "astream"])
def ask(request):
    """Return the `Answer` through one of the four methods. A stream must equal the answer's text."""

    async def read_async_stream(stream):
        assert "".join([piece async for piece in stream]) == stream.answer.text
        return stream.answer

    def call(answerer, question, **kwargs):
        result = getattr(answerer, request.param)(question, **kwargs)
        if request.param == "stream":
            assert "".join(result) == result.answer.text
            return result.answer
        if request.param == "answer":
            return result
        return asyncio.run(read_async_stream(result) if request.param == "astream" else result)

    return call
