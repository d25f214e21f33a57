"""Finds a local model's files: in a directory, in the hub's cache or on the hub."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from fanfuse.arguments import MAX_SECONDS
from fanfuse.errors import ConfigError, require_extra
from fanfuse.models.model_name import ModelReference, find_model_directory
from fanfuse.runtime.redaction import describe_error

with require_extra("local"):
    from huggingface_hub import constants, snapshot_download
    from transformers.utils import logging as transformers_logging

_CONFIG_FILES = ["*.json", "*.txt", "*.model", "*.jinja"]
# Repositories hold the same weights several times over. The second form is for those without the first.
_WEIGHT_FILES = (["model*.safetensors", "*/model.safetensors"], ["pytorch_model*.bin", "*/pytorch_model.bin"])
_OTHER_FORMATS = ["onnx/*", "openvino/*", "coreml/*", "original/*", "runs/*", "checkpoint-*", "*.fp32*"]


def resolve_model_directory(name_or_folder: ModelReference) -> Path:
    """Return a local directory, or a hub model's snapshot. A complete snapshot needs no network."""
    if directory := find_model_directory(name_or_folder):
        return directory
    name = os.fspath(name_or_folder)
    for weights in _WEIGHT_FILES:
        with suppress(OSError, ValueError):
            if snapshot := _get_snapshot(name, weights, download=False):
                return snapshot
    # These come from the environment and override any argument. Over 2**31 ms, connecting overflows.
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, MAX_SECONDS)
    constants.HF_HUB_DOWNLOAD_TIMEOUT = min(constants.HF_HUB_DOWNLOAD_TIMEOUT, MAX_SECONDS)
    try:
        for weights in _WEIGHT_FILES:
            if snapshot := _get_snapshot(name, weights, download=True):
                return snapshot
    except Exception as error:
        raise ConfigError(
            f"The model {name!r} is not a directory, and could not be fetched from the Hugging Face hub. "
            f"Check the name and the connection. {describe_error(error)}"
        ) from error
    raise ConfigError(f"The model {name!r} has no weights that transformers can load.")


def hash_model_files(directory: Path) -> str:
    """Return a digest of a model's files that ignores their location and timestamps."""
    digest = hashlib.sha256()
    for path in sorted(directory.rglob("*")):
        name = path.relative_to(directory)
        is_hidden = any(part.startswith(".") for part in name.parts)
        if path.is_file() and path.suffix != ".md" and not is_hidden:
            with path.open("rb") as file:
                digest.update(os.fsencode(name) + hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


@contextmanager
def guard_loading(name_or_folder: ModelReference, role: str) -> Iterator[None]:
    """Disable transformers' progress bars, and convert any exception to a ConfigError."""
    had_progress_bar = transformers_logging.is_progress_bar_enabled()
    transformers_logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    try:
        yield
    except Exception as error:
        raise ConfigError(
            f"The model {os.fspath(name_or_folder)!r} cannot be loaded as {role}. {describe_error(error)}"
        ) from error
    finally:
        if had_progress_bar:
            transformers_logging.enable_progress_bar()  # type: ignore[no-untyped-call]


def _get_snapshot(name: str, weights: list[str], *, download: bool) -> Path | None:
    directory = Path(
        snapshot_download(
            name,
            allow_patterns=_CONFIG_FILES + weights,
            ignore_patterns=_OTHER_FORMATS,
            local_files_only=not download,
        )
    )
    return directory if any(directory.glob(weights[0])) else None
