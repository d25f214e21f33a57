"""Removes a reasoning model's reasoning blocks from its reply, independently of chunk boundaries."""

import re

from fanfuse.errors import LLMError

_NAMES = ("think", "thinking", "thought", "reasoning")
_CLOSING_BY_OPENING = {
    **{f"<{name}>": f"</{name}>" for word in _NAMES for name in (word, word.title(), word.upper())},
    "[THINK]": "[/THINK]",  # Mistral
    "<|channel>thought": "<channel|>",  # Gemma
    "<|channel|>analysis<|message|>": "<|channel|>final<|message|>",  # gpt-oss
}
_TAGS = (*_CLOSING_BY_OPENING, *_CLOSING_BY_OPENING.values())
_FENCE = "```"
_TAG = re.compile(f"(?<!`)(?:{'|'.join(map(re.escape, _TAGS))})|(?<=\n){_FENCE}")
_TAG_PREFIXES = {tag[:length] for tag in (*_TAGS, _FENCE) for length in range(1, len(tag))}
_BRACKET = re.compile(r"[<\[]|(?<=\n)`")
_MAX_TAG_CHARS = max(map(len, _TAGS))
_INSIDE_SENTENCE = re.compile(r"[\w,:] |[ \n][\"'“‘(]")
_LOOKBEHIND_CHARS = 2
# Some chat templates open the block in the prompt, so that the reply has only the closing tag.
_REASONING_PREFIXES = tuple(
    f"{word}{comma} {rest}"
    for word in ("okay", "ok", "alright", "hmm", "first")
    for comma in ("", ",")
    for rest in ("so ", "the user", "let me", "let's", "let’s", "i need", "we need")
)
_MAX_PREFIX_CHARS = 32


class ReasoningFilter:
    """A reply that starts like reasoning, or with one of `prefixes`, is buffered until a closing tag."""

    def __init__(self, prefixes: tuple[str, ...] = ()) -> None:
        self.reasoning_chars: int | None = None
        """Set once a block without an opening tag is closed: the length of the output that was inside it."""
        self._prefixes = (*_REASONING_PREFIXES, *prefixes)
        self._reply_start: str | None = ""
        """The reply so far, for as long as it may become one of the prefixes."""
        self._block: list[str] | None = None
        self._must_close = self._has_seen_tag = self._is_in_code_block = False
        self._output_chars = 0
        self._lookbehind = "\n" * _LOOKBEHIND_CHARS
        self._pending = ""
        """A suffix that may become a tag."""

    def feed(self, chunk: str) -> str:
        if self._reply_start is not None:
            chunk = (self._reply_start + chunk).lstrip()
            head = chunk[:_MAX_PREFIX_CHARS].lower()
            if head.startswith(self._prefixes):
                self._block = []
            elif any(prefix.startswith(head) for prefix in self._prefixes):
                self._reply_start = chunk
                return ""
            self._reply_start = None
        text = self._lookbehind + self._pending + chunk
        position, output = _LOOKBEHIND_CHARS, ""
        for tag in _TAG.finditer(text, position):
            start = tag.start()
            if tag[0] == _FENCE or self._is_in_code_block:  # a tag in the answer's code block is text
                self._is_in_code_block ^= tag[0] == _FENCE and self._block is None
                continue
            if tag[0] in _CLOSING_BY_OPENING:
                if self._block is None:
                    output += text[position:start]
                    self._block, self._must_close, position = [], text[start - 1] == "\n", start
            elif self._block is not None or not _INSIDE_SENTENCE.match(text, start - _LOOKBEHIND_CHARS):
                if self._block is None:
                    output += text[position:start]
                if not self._has_seen_tag:
                    self.reasoning_chars = self._output_chars + len(output)
                self._block, position = None, tag.end()
            self._has_seen_tag = True
        brackets = _BRACKET.finditer(text, max(position, len(text) - _MAX_TAG_CHARS))
        end = next((match.start() for match in brackets if text[match.start() :] in _TAG_PREFIXES), len(text))
        if self._block is None:
            output += text[position:end]
        else:
            self._block.append(text[position:end])
        self._lookbehind, self._pending = text[end - _LOOKBEHIND_CHARS : end], text[end:]
        self._output_chars += len(output)
        return output

    def finish(self) -> str:
        """Return the buffered text. An opening tag inside a sentence that is never closed is plain text."""
        if self._block is not None and self._must_close:
            raise LLMError("The LLM's reply ended while it was still thinking.")
        return "".join([self._reply_start or "", *(self._block or ()), self._pending])
