"""The directory of indexes, embeddings and recorded rewrites."""

import os
from pathlib import Path

from platformdirs import user_cache_path


def get_cache_directory() -> Path:
    return Path(os.environ.get("FANFUSE_CACHE_DIR") or user_cache_path("fanfuse")).expanduser()
