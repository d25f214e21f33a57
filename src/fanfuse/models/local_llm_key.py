"""A local LLM's `cache_key`. It needs neither torch nor the weights, so a replay can do without them."""

from fanfuse.models.model_name import ModelReference, find_model_directory

MAX_NEW_TOKENS = 512


def build_local_llm_key(
    name_or_folder: ModelReference, max_new_tokens: int = MAX_NEW_TOKENS, dtype: str | None = None
) -> str:
    """A directory's key includes its last change, since training may write new weights into it."""
    model = str(name_or_folder)
    if directory := find_model_directory(name_or_folder):
        changed = max((path.stat().st_mtime_ns for path in directory.iterdir() if path.is_file()), default=0)
        model = f"{directory.resolve()}@{changed}"
    return f"transformers:{model}:{max_new_tokens}:{dtype}"
