"""Compares the token estimate with real tokenizers, before and after it is corrected from usage."""

import random
from collections.abc import Sequence
from pathlib import Path

import tiktoken
import tokenizers

from benchmarks.answers.datasets import read_corpus
from benchmarks.quality.tables import Table
from fanfuse.generation.token_estimate import TokenEstimator
from fanfuse.generation.tokens import Counter, Tokenizer

_PROMPT_COUNT = 10
_PASSAGES_PER_PROMPT = 8


def measure_estimate(directories: Sequence[Path], names: Sequence[str]) -> Table:
    """`names` are tiktoken encodings or Hugging Face models. One prompt calibrates the estimate."""
    counters = list(map(_load_counter, names))
    rows = []
    for directory in directories:
        corpus, sampler = read_corpus(directory), random.Random(1)
        first, *prompts = (
            "\n".join(passage.text for passage in sampler.sample(corpus, _PASSAGES_PER_PROMPT))
            for _ in range(_PROMPT_COUNT + 1)
        )
        row = [directory.name]
        for count in counters:
            estimators = (TokenEstimator(), TokenEstimator().calibrate([first], count(first)))
            actual = sum(map(count, prompts))
            row.append(" → ".join(f"{sum(map(estimate, prompts)) / actual:.2f}" for estimate in estimators))
        rows.append(row)
    return Table("Estimate ÷ real count, at first → after one reply", ["set", *names], rows)


def _load_counter(name: str) -> Counter:
    if name in tiktoken.list_encoding_names():
        return lambda text: len(tiktoken.get_encoding(name).encode_ordinary(text))
    return Tokenizer(tokenizers.Tokenizer.from_pretrained(name)).get_counter()
