"""Validates a local model's name without slow imports, so that a mistake fails fast."""

import os
from pathlib import Path

from fanfuse.errors import ConfigError

type ModelReference = str | os.PathLike[str]


def find_model_directory(name_or_folder: ModelReference) -> Path | None:
    """Return the model's directory, or None for a hub name. Raise ConfigError if it is neither."""
    name = os.fspath(name_or_folder)
    if name and os.path.isdir(directory := os.path.expanduser(name)):
        return Path(directory)
    if not isinstance(name_or_folder, str) or name.count("/") != 1 or name.startswith(("/", ".", "~")):
        raise ConfigError(f'The model {name!r} is neither a directory nor a hub name such as "owner/model".')
    return None
