"""A cross-encoder that runs in this process."""

from collections.abc import Sequence

from fanfuse.errors import ConfigError, require_extra
from fanfuse.models.defaults import RERANKER
from fanfuse.models.inference_lock import InferenceLock
from fanfuse.models.model_files import guard_loading, resolve_model_directory
from fanfuse.models.model_name import ModelReference
from fanfuse.text.sanitization import strip_control_characters
from fanfuse.types import Passage

with require_extra("local"):
    from sentence_transformers import CrossEncoder
    from transformers import AutoConfig

# A batch is padded to its longest pair, and one retrieval's passages differ much in length.
_BATCH_SIZE = 4


class LocalReranker:
    """Any sentence-transformers cross-encoder, by hub name or directory. The constructor loads it."""

    def __init__(self, name_or_folder: ModelReference = RERANKER) -> None:
        self.name = str(name_or_folder)
        directory = resolve_model_directory(name_or_folder)
        with guard_loading(name_or_folder, "a reranker"):
            config = AutoConfig.from_pretrained(directory, trust_remote_code=False)
            # Any other model would be given a random scoring layer, and would rank at random.
            if not any(kind.endswith("ForSequenceClassification") for kind in config.architectures or ()):
                raise ConfigError("It is not a cross-encoder.")
            if config.num_labels != 1:
                raise ConfigError(f"It gives {config.num_labels} scores for a passage, not one.")
            self._model = CrossEncoder(str(directory), local_files_only=True, trust_remote_code=False)
        self._lock = InferenceLock(self._model)

    def __repr__(self) -> str:
        return f"LocalReranker({self.name!r})"

    def __call__(self, question: str, passages: Sequence[Passage]) -> list[float]:
        """Return one score for each passage; higher is better."""
        pairs = [
            (strip_control_characters(question), strip_control_characters(passage.text))
            for passage in passages
        ]
        return self._lock.run_inference(lambda: self._score_pairs(pairs)) if pairs else []

    def _score_pairs(self, pairs: list[tuple[str, str]]) -> list[float]:
        scores: list[float] = self._model.predict(
            pairs, batch_size=_BATCH_SIZE, show_progress_bar=False
        ).tolist()
        return scores
