"""Estimates token counts for an unknown tokenizer, and corrects the estimate from reported usage."""

import math
import re
import string
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from operator import mul

# Tokenizers differ little on English and by a factor of two on Chinese, so each class of text has a scale
# of its own: English lines, other ASCII text (other languages, code, tables), and non-ASCII bytes.
_PRIOR_SCALES = (1.0, 1.35, 1.0)
_SCALE_VARIANCES = (0.1**2, 0.3**2, 0.4**2)
_TEMPLATE_VARIANCE = 20**2  # of the tokens that a chat template adds
_MIN_SCALE, _MAX_SCALE = 0.5, 3.0
_TOKENS_PER_WORD = 0.7
_TOKENS_PER_LETTER = 0.1
_TOKENS_PER_SYMBOL = 0.65  # a digit, a punctuation mark or a line break
_TOKENS_PER_NON_ASCII_BYTE = 0.335

_ENGLISH_WORD = re.compile(rb" (?:the|and|of|to|is|for|with|that|you) ")
_LETTERS = string.ascii_letters.encode()
_ASCII = bytes(range(128))
_NON_LETTERS_TO_SPACES = bytes(byte if byte in _LETTERS else 32 for byte in range(256))


@dataclass(frozen=True, slots=True)
class TokenEstimator:
    scales: Sequence[float] = _PRIOR_SCALES

    def __call__(self, text: str) -> int:
        return math.ceil(sum(map(mul, self.scales, _count_by_class(text), strict=True)))

    def calibrate(self, texts: Iterable[str], actual_tokens: int) -> TokenEstimator:
        """Return an estimator that fits one observation, by a normalised least mean squares step."""
        counts = _count_by_class("\n".join(texts))
        estimate = sum(map(mul, self.scales, counts, strict=True))
        if not estimate / 3 < actual_tokens < estimate * 4:  # the endpoint counted only uncached tokens
            return self
        gains = list(map(mul, _SCALE_VARIANCES, counts, strict=True))
        step = (actual_tokens - estimate) / (sum(map(mul, gains, counts, strict=True)) + _TEMPLATE_VARIANCE)
        scales = (scale + step * gain for scale, gain in zip(self.scales, gains, strict=True))
        return TokenEstimator([min(max(scale, _MIN_SCALE), _MAX_SCALE) for scale in scales])


def _count_by_class(text: str) -> tuple[float, float, float]:
    data = text.encode(errors="surrogatepass")
    english: list[bytes] = []
    other: list[bytes] = []
    for line in data.splitlines(keepends=True):
        (english if _ENGLISH_WORD.search(line) else other).append(line)
    non_ascii_tokens = _TOKENS_PER_NON_ASCII_BYTE * len(data.translate(None, _ASCII))
    return _count_ascii(b"".join(english)), _count_ascii(b"".join(other)), non_ascii_tokens


def _count_ascii(data: bytes) -> float:
    non_letters = data.translate(None, _LETTERS)
    return (
        _TOKENS_PER_WORD * len(data.translate(_NON_LETTERS_TO_SPACES).split())
        + _TOKENS_PER_LETTER * (len(data) - len(non_letters))
        + _TOKENS_PER_SYMBOL
        * (len(non_letters) - len(non_letters.translate(None, _ASCII)) - data.count(b" "))
    )
