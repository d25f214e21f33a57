"""An embedding model that runs in this process."""

from collections.abc import Callable, Sequence
from typing import Any

from fanfuse.errors import require_extra
from fanfuse.models.defaults import EMBEDDER
from fanfuse.models.inference_lock import InferenceLock
from fanfuse.models.model_files import guard_loading, hash_model_files, resolve_model_directory
from fanfuse.models.model_name import ModelReference
from fanfuse.text.sanitization import strip_control_characters

with require_extra("local"):
    import numpy as np
    import torch
    from numpy.typing import NDArray
    from sentence_transformers import SentenceTransformer

_MAX_BATCH_SIZE = 16
# On a CPU, a batch that outgrows the cores' caches is hardly quicker than its texts one by one.
_BATCH_CHARS_PER_CORE = 2_000


class LocalEmbedder:
    """Any sentence-transformers model, by hub name or directory. The constructor loads it."""

    def __init__(self, name_or_folder: ModelReference = EMBEDDER) -> None:
        self.name = str(name_or_folder)
        directory = resolve_model_directory(name_or_folder)
        with guard_loading(name_or_folder, "an embedder"):
            self._model = SentenceTransformer(str(directory), local_files_only=True, trust_remote_code=False)
        self._lock = InferenceLock(self._model)
        self.cache_key = f"sentence-transformers:{hash_model_files(directory)}"

    def __repr__(self) -> str:
        return f"LocalEmbedder({self.name!r})"

    def __call__(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """Return one unit vector for each passage text."""
        return self._embed_texts(self._model.encode_document, texts)

    def embed_queries(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """Embed queries, with the query prefix from the model's configuration, if any."""
        return self._embed_texts(self._model.encode_query, texts)

    def _embed_texts(self, encode: Callable[..., Any], texts: Sequence[str]) -> NDArray[np.float32]:
        if isinstance(texts, str):
            raise TypeError("an embedder takes a list of texts, not one str")
        sanitized = [
            strip_control_characters(text) for text in texts
        ]  # tokenizers refuse half a surrogate pair
        size = self._choose_batch_size(sanitized)
        return self._lock.run_inference(
            lambda: np.array(
                encode(sanitized, batch_size=size, normalize_embeddings=True, show_progress_bar=False),
                dtype=np.float32,
            )
        )

    def _choose_batch_size(self, texts: Sequence[str]) -> int:
        if self._model.device.type != "cpu":
            return _MAX_BATCH_SIZE
        batch_size = (
            _BATCH_CHARS_PER_CORE * torch.get_num_threads() * len(texts) // (sum(map(len, texts)) or 1)
        )
        return max(1, min(batch_size, _MAX_BATCH_SIZE))
