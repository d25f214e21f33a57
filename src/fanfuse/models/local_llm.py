"""An instruct model that runs in this process, through transformers."""

import os
import threading
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import CancelledError
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from fanfuse.arguments import check_count
from fanfuse.errors import LLMError, require_extra
from fanfuse.models.chat_format import ChatFormat
from fanfuse.models.defaults import LLM
from fanfuse.models.inference_lock import InferenceLock
from fanfuse.models.local_llm_key import MAX_NEW_TOKENS, build_local_llm_key
from fanfuse.models.model_files import guard_loading, resolve_model_directory
from fanfuse.models.model_name import ModelReference
from fanfuse.runtime.job import Job, get_current_job
from fanfuse.runtime.redaction import describe_error
from fanfuse.types import Message, Usage

with require_extra("local"):
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer, StoppingCriteriaList

# Three repetitions count as degenerate output, unless they are as short as a table rule or a long number.
_MIN_REPETITIONS = 3
_MIN_REPEATED_TOKENS = 48


class LocalLLM:
    """Any chat model of transformers, by hub name or directory. The constructor loads it.

    Decoding is greedy, and requests are serialised. `device` and `dtype` are torch's names for them.
    """

    max_parallel_requests = 1

    def __init__(
        self,
        name_or_folder: ModelReference = LLM,
        *,
        max_new_tokens: int = MAX_NEW_TOKENS,
        device: str | None = None,
        dtype: str | None = None,
    ) -> None:
        check_count("max_new_tokens", max_new_tokens, 1, 1_000_000)
        self.name = str(name_or_folder)
        self.max_new_tokens = max_new_tokens
        self.cache_key = build_local_llm_key(name_or_folder, max_new_tokens, dtype)
        directory = resolve_model_directory(name_or_folder)
        with guard_loading(name_or_folder, "an LLM"):
            self._format = ChatFormat(AutoTokenizer.from_pretrained(directory, trust_remote_code=False))
            torch_device = torch.device(device or torch.accelerator.current_accelerator(True) or "cpu")
            dtype = dtype or (_choose_cpu_dtype(directory) if torch_device.type == "cpu" else "auto")
            model: Any = AutoModelForCausalLM.from_pretrained(directory, dtype=dtype, trust_remote_code=False)
            self._model = model.to(torch_device)
        self._context_tokens = getattr(model.config.get_text_config(), "max_position_embeddings", None)
        self._lock = InferenceLock(self._model)

    def __repr__(self) -> str:
        return f"LocalLLM({self.name!r})"

    def __deepcopy__(self, memo: object) -> LocalLLM:
        """Frameworks copy their components. A copy shares the weights."""
        return self

    def count_tokens(self, text: str) -> int:
        return self._format.count_tokens(text)

    def __call__(self, messages: list[Message]) -> Generator[str]:
        """Stream the reply. Closing the generator stops the model."""
        job = get_current_job()
        prompt = self._format.encode_messages(messages)
        max_tokens = self.max_new_tokens
        if self._context_tokens and (max_tokens := min(max_tokens, self._context_tokens - len(prompt))) < 1:
            raise LLMError(f"The prompt's {len(prompt):,} tokens exceed the context length of {self.name}.")
        closed = threading.Event()
        token_queue: SimpleQueue[int | LLMError | None] = SimpleQueue()
        # A separate thread generates, so that a paused consumer does not block other requests.
        threading.Thread(
            target=self._generate_tokens,
            args=(prompt, max_tokens, token_queue, lambda: closed.is_set() or job.cancelled),
            name="fanfuse-llm",
            daemon=True,
        ).start()
        try:
            yield from self._decode_tokens(token_queue, job, len(prompt), max_tokens)
        finally:
            closed.set()

    def _decode_tokens(
        self, token_queue: SimpleQueue[int | LLMError | None], job: Job, prompt_tokens: int, max_tokens: int
    ) -> Generator[str]:
        tokens: list[int] = []
        emitted_chars = 0
        for token in iter(token_queue.get, None):
            if isinstance(token, LLMError):
                raise token
            tokens.append(token)
            job.usage = Usage(1, prompt_tokens, len(tokens))
            if ends_with_repetition(tokens):
                raise LLMError(f"{self.name} began to repeat itself, and was stopped. Try a larger model.")
            text = self._format.decode_tokens(tokens).rstrip(
                "\ufffd"
            )  # one character may take several tokens
            if len(text) > emitted_chars:
                yield text[emitted_chars:]
                emitted_chars = len(text)
        eos_ids = self._model.generation_config.eos_token_id
        if len(tokens) == max_tokens and tokens[-1] not in (
            eos_ids if isinstance(eos_ids, list) else [eos_ids]
        ):
            raise LLMError(f"The LLM's reply was cut short at the limit of {max_tokens:,} new tokens.")

    def _generate_tokens(
        self,
        prompt: list[int],
        max_tokens: int,
        token_queue: SimpleQueue[int | LLMError | None],
        is_cancelled: Callable[[], bool],
    ) -> None:
        def enqueue_token(tokens: torch.Tensor, *_: object, **__: object) -> torch.Tensor:
            token_queue.put(int(tokens[0, -1]))
            return torch.zeros(1, dtype=torch.bool, device=tokens.device)

        def generate() -> None:
            ids = torch.tensor([prompt], device=self._model.device)
            with torch.inference_mode():
                self._model.generate(
                    ids,
                    attention_mask=torch.ones_like(ids),
                    max_new_tokens=max_tokens,
                    do_sample=False,
                    num_beams=1,
                    stopping_criteria=StoppingCriteriaList([enqueue_token]),
                )

        try:
            self._lock.run_inference(generate, is_cancelled)
        except CancelledError:
            token_queue.put(LLMError("The request was cancelled."))
        except Exception as error:
            token_queue.put(LLMError(f"{self.name} failed. {describe_error(error)}"))
        token_queue.put(None)


def _choose_cpu_dtype(directory: Path) -> str:
    """Most CPUs emulate 16-bit floats, several times slower. But float32 needs twice the files' size."""
    if not hasattr(os, "sysconf"):
        return "float32"
    size = sum(file.stat().st_size for file in directory.iterdir() if file.suffix in (".safetensors", ".bin"))
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return "float32" if 3 * size < memory else "auto"  # loading holds both forms


def ends_with_repetition(tokens: Sequence[int]) -> bool:
    for period in range(1, len(tokens) // _MIN_REPETITIONS + 1):
        span = max(period * _MIN_REPETITIONS, _MIN_REPEATED_TOKENS)
        may_repeat = span <= len(tokens) and tokens[-1] == tokens[-1 - period]
        if may_repeat and tokens[period - span :] == tokens[-span:-period]:
            return True
    return False
