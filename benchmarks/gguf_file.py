"""Converts a SmolLM2 checkpoint from the model hub into the 8-bit GGUF file that llama-server loads."""

import json
import os
import tempfile
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401  (numpy cannot hold the checkpoint's bfloat16 without it)
import numpy as np
from huggingface_hub import snapshot_download
from platformdirs import user_cache_path
from safetensors import safe_open

_FORMAT_VERSION = 1
_EIGHT_BIT = gguf.GGMLQuantizationType.Q8_0
_HEAD_COUNT_KEYS = {"q_proj": "num_attention_heads", "k_proj": "num_key_value_heads"}


def get_gguf_path(model_name: str) -> Path:
    """The model's GGUF file in the user cache. The first call writes it atomically."""
    path = user_cache_path("fanfuse") / f"gguf-v{_FORMAT_VERSION}" / f"{model_name.replace('/', '--')}.gguf"
    if not path.exists():
        checkpoint = Path(snapshot_download(model_name, allow_patterns=["*.json", "*.safetensors"]))
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as temporary_directory:
            _convert(checkpoint, Path(temporary_directory, path.name))
            os.replace(Path(temporary_directory, path.name), path)
    return path


def _convert(checkpoint: Path, target: Path) -> None:
    config = _read_json(checkpoint / "config.json")
    writer = gguf.GGUFWriter(target, "llama")
    _add_hyperparameters(writer, config)
    _add_tokenizer(writer, checkpoint, config)
    _add_weights(writer, checkpoint, config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_hyperparameters(writer: gguf.GGUFWriter, config: dict) -> None:
    fields = {
        "hidden_size": writer.add_embedding_length,
        "intermediate_size": writer.add_feed_forward_length,
        "max_position_embeddings": writer.add_context_length,
        "num_attention_heads": writer.add_head_count,
        "num_hidden_layers": writer.add_block_count,
        "num_key_value_heads": writer.add_head_count_kv,
        "rms_norm_eps": writer.add_layer_norm_rms_eps,
        "rope_theta": writer.add_rope_freq_base,
    }
    for field, add in fields.items():
        add(config[field])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])


def _add_tokenizer(writer: gguf.GGUFWriter, checkpoint: Path, config: dict) -> None:
    tokenizer = _read_json(checkpoint / "tokenizer.json")
    tokens_by_id = {token_id: token for token, token_id in tokenizer["model"]["vocab"].items()}
    token_types = [gguf.TokenType.NORMAL] * len(tokens_by_id)
    for added in tokenizer["added_tokens"]:
        token_types[added["id"]] = gguf.TokenType.CONTROL
    merges = tokenizer["model"]["merges"]
    writer.add_token_list([tokens_by_id[token_id] for token_id in range(len(tokens_by_id))])
    writer.add_token_types(token_types)
    writer.add_token_merges(merges if isinstance(merges[0], str) else list(map(" ".join, merges)))
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_add_bos_token(False)
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_chat_template(_read_json(checkpoint / "tokenizer_config.json")["chat_template"])


def _add_weights(writer: gguf.GGUFWriter, checkpoint: Path, config: dict) -> None:
    gguf_names = gguf.TensorNameMap(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    with safe_open(checkpoint / "model.safetensors", "numpy") as tensors:
        for name in tensors.offset_keys():
            values = tensors.get_tensor(name).astype(np.float32)
            if heads := _HEAD_COUNT_KEYS.get(name.split(".")[-2]):
                # transformers rotates row i of a head with row i + half; llama.cpp rotates neighbours.
                halves = np.arange(len(values)).reshape(config[heads], 2, -1)
                values = values[halves.transpose(0, 2, 1).ravel()]
            is_matrix = values.ndim > 1
            writer.add_tensor(
                gguf_names.get_name(name, try_suffixes=[".weight"]),
                gguf.quantize(values, _EIGHT_BIT) if is_matrix else values,
                raw_dtype=_EIGHT_BIT if is_matrix else None,
            )


def _read_json(path: Path) -> dict:
    return json.loads(path.read_bytes())
