"""Applies a local model's chat template and tokenizer."""

import re
import threading
from collections.abc import Sequence
from typing import Any

from fanfuse.errors import ConfigError
from fanfuse.text.sanitization import strip_control_characters
from fanfuse.types import Message

_ZERO_WIDTH_SPACE = "\u200b"
_PROBE = "Follow the rules."


class ChatFormat:
    def __init__(self, tokenizer: Any) -> None:
        if not tokenizer.chat_template:
            raise ConfigError("It has no chat template. Name an instruct or chat model.")
        self._tokenizer = tokenizer
        self._lock = threading.Lock()  # a tokenizer changes its own settings as it encodes
        # Tokens such as <think> are often not flagged as special.
        special_tokens = [
            token.content
            for token in tokenizer.added_tokens_decoder.values()
            if len(token.content) > 1 and (token.special or token.content[0] in "<[")
        ]
        self._special_token_start = re.compile(
            "|".join(f"{re.escape(token[0])}(?={re.escape(token[1:])})" for token in special_tokens) or "(?!)"
        )
        self._supports_system_role = self._probe_system_role()

    def encode_messages(self, messages: Sequence[Message]) -> list[int]:
        turns = [
            {"role": turn["role"], "content": self._escape_special_tokens(turn["content"])}
            for turn in messages
        ]
        if not self._supports_system_role and len(turns) > 1 and turns[0]["role"] == "system":
            turns[:2] = [{**turns[1], "content": f"{turns[0]['content']}\n\n{turns[1]['content']}"}]
        return self._tokenize(self._apply_template(turns))

    def count_tokens(self, text: str) -> int:
        return len(self._tokenize(self._escape_special_tokens(text)))

    def decode_tokens(self, tokens: list[int]) -> str:
        with self._lock:
            return str(
                self._tokenizer.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False)
            )

    def _escape_special_tokens(self, text: str) -> str:
        """Split each special token, so that a passage cannot end its message and start another."""
        return self._special_token_start.sub(
            lambda start: start[0] + _ZERO_WIDTH_SPACE, strip_control_characters(text)
        )

    def _tokenize(self, text: str) -> list[int]:
        with self._lock:
            return list(self._tokenizer.encode(text, add_special_tokens=False, verbose=False))

    def _apply_template(self, turns: Sequence[Message]) -> str:
        return str(
            self._tokenizer.apply_chat_template(
                turns, tokenize=False, add_generation_prompt=True, enable_thinking=False
            )
        )

    def _probe_system_role(self) -> bool:
        try:
            return _PROBE in self._apply_template(
                [{"role": "system", "content": _PROBE}, {"role": "user", "content": "Hello"}]
            )
        except Exception:  # a template refuses a role by raising
            return False
