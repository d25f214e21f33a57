"""Selects a token counter for an LLM: its own tokenizer, tiktoken, or a calibrated estimate."""

import logging
import re
import threading
import time
from collections.abc import Callable, Iterable
from typing import Any

from fanfuse.errors import ConfigError
from fanfuse.generation.token_estimate import TokenEstimator

logger = logging.getLogger("fanfuse")

type Counter = Callable[[str], int]

LOAD_TIMEOUT_SECONDS = 2.0
"""How long after its start a vocabulary's download may delay a question."""
_RETRY_SECONDS = 600.0
_NEWER_OPENAI_MODEL = re.compile(r"(?:gpt-[5-9]|o\d)\b")


class Tokenizer:
    """`count_tokens` is a function, a Hugging Face tokenizer or None. A vocabulary starts to load at once."""

    def __init__(self, count_tokens: Any, *llms: object) -> None:
        count_tokens = _find_attribute(llms, "count_tokens") if count_tokens is None else count_tokens
        self._exact = None if count_tokens is None else _create_counter(count_tokens)
        self._estimator = TokenEstimator()
        model = _find_attribute(llms, "model_name") or _find_attribute(llms, "model")
        self._encoding = _get_encoding_name(model) if self._exact is None and isinstance(model, str) else None
        if self._encoding:
            _get_vocabulary(self._encoding)

    def get_counter(self) -> Counter:
        """Return the best available counter. It may block while a vocabulary loads."""
        count = _get_vocabulary(self._encoding).wait_for_counter() if self._encoding else self._exact
        return count or self._estimator

    def record_usage(self, texts: Iterable[str], actual_tokens: int) -> None:
        """Correct later estimates: the endpoint counted `actual_tokens` for `texts`."""
        if self._exact is None:
            self._estimator = self._estimator.calibrate(texts, actual_tokens)


class _Vocabulary:
    """tiktoken downloads with no timeout and under a global lock, so only this thread ever calls it."""

    def __init__(self, name: str) -> None:
        self.started = time.monotonic()
        self.has_failed = False
        self._count: Counter | None = None
        self._thread = threading.Thread(target=self._load, args=(name,), name="fanfuse-tiktoken", daemon=True)
        self._thread.start()

    def wait_for_counter(self) -> Counter | None:
        self._thread.join(max(0.0, self.started + LOAD_TIMEOUT_SECONDS - time.monotonic()))
        return self._count

    def _load(self, name: str) -> None:
        import tiktoken

        try:
            encoding = tiktoken.get_encoding(name)
        except Exception as error:
            self.has_failed = True
            logger.warning(
                "tiktoken could not load %s (%s), so token counts are estimated. "
                "TIKTOKEN_CACHE_DIR can name a directory that holds it.",
                name,
                type(error).__name__,
            )
        else:
            self._count = lambda text: len(encoding.encode_ordinary(text))


_vocabularies: dict[str, _Vocabulary] = {}


def _get_vocabulary(name: str) -> _Vocabulary:
    cached = _vocabularies.get(name)
    if cached is None or (cached.has_failed and time.monotonic() > cached.started + _RETRY_SECONDS):
        cached = _vocabularies[name] = _Vocabulary(name)
    return cached


def _create_counter(count_tokens: Any) -> Counter:
    backend = getattr(count_tokens, "backend_tokenizer", count_tokens)
    if hasattr(backend, "no_truncation"):
        # A copy, because a tokenizer that truncates or pads gives a wrong count, and its owner may need that.
        backend = type(backend).from_str(backend.to_str())
        backend.no_truncation()
        backend.no_padding()
        return lambda text: len(backend.encode(text, add_special_tokens=False))
    if hasattr(count_tokens, "tokenize"):  # a transformers tokenizer that is written in Python
        return lambda text: len(count_tokens.tokenize(text))
    if not callable(count_tokens):
        raise ConfigError(
            "count_tokens must be a function from a text to its number of tokens, or a Hugging Face "
            f"tokenizer, not {type(count_tokens).__name__}."
        )
    counter: Counter = count_tokens
    return counter


def _get_encoding_name(model: str) -> str | None:
    """Return None for other vendors' models, which can use twice as many tokens for digits or Chinese."""
    import tiktoken

    name = model.rpartition("/")[2].lower()
    try:
        return tiktoken.encoding_name_for_model(name)
    except KeyError:
        return "o200k_base" if _NEWER_OPENAI_MODEL.match(name) else None


def _find_attribute(owners: tuple[object, ...], name: str) -> Any:
    return next(filter(None, (getattr(owner, name, None) for owner in owners)), None)
