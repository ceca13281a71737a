"""Turn a Llama checkpoint in safetensors into a GGUF file, without PyTorch."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

from foreplan.errors import ModelError

# llama.cpp knows a pre-tokenizer only by name, and these rules are what it calls "smollm".
_SMOLLM_RULES = ["Digits", "ByteLevel"]
_STORED_TYPES = {"BF16": np.uint16, "F16": np.float16, "F32": np.float32}


def require_convertible(config: dict[str, Any], tokenizer: dict[str, Any]) -> None:
    """Refuse a checkpoint that would convert into a model that writes nonsense."""
    rules = (tokenizer.get("pre_tokenizer") or {}).get("pretokenizers", [])
    if (
        config.get("model_type") != "llama"
        or config.get("rope_scaling")
        or config.get("attention_bias")
        or [rule["type"] for rule in rules] != _SMOLLM_RULES
    ):
        raise ModelError(
            "only checkpoints of the SmolLM2 family can be converted here. "
            "Name a repository that holds a .gguf file, or the path of such a file."
        )


def convert(folder: Path, target: Path, on_bytes: Callable[[int], object]) -> None:
    """Write the checkpoint in `folder` to `target` with 8-bit weights."""
    config = read_json(folder / "config.json")
    writer = gguf.GGUFWriter(target, "llama")
    _describe_network(writer, config)
    _describe_tokenizer(writer, folder, config)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for file in sorted(folder.glob("*.safetensors")):
        for name, stored in _tensors(file):
            weights = _rotary_order(name, _as_float32(stored), config)
            kind = gguf.GGMLQuantizationType.Q8_0
            if weights.ndim == 1:
                kind = gguf.GGMLQuantizationType.F32
            new_name = names.get_name(name, try_suffixes=(".weight",))
            if new_name is None:
                raise ModelError(f"the checkpoint has a tensor that Llama does not use: {name}")
            writer.add_tensor(new_name, gguf.quantize(weights, kind), raw_dtype=kind)
            on_bytes(stored.nbytes)

    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def read_json(path: Path) -> dict[str, Any]:
    document: dict[str, Any] = json.loads(path.read_text(encoding="utf-8"))
    return document


def _describe_network(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])


def _describe_tokenizer(writer: gguf.GGUFWriter, folder: Path, config: dict[str, Any]) -> None:
    tokenizer = read_json(folder / "tokenizer.json")
    special = {token["id"] for token in tokenizer["added_tokens"] if token["special"]}
    by_id = {number: text for text, number in tokenizer["model"]["vocab"].items()}
    by_id |= {token["id"]: token["content"] for token in tokenizer["added_tokens"]}
    ids = range(config["vocab_size"])
    merges = tokenizer["model"]["merges"]

    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list([by_id.get(number, f"[PAD{number}]") for number in ids])
    writer.add_token_types(
        [gguf.TokenType.CONTROL if number in special else gguf.TokenType.NORMAL for number in ids]
    )
    writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    if template := read_json(folder / "tokenizer_config.json").get("chat_template"):
        writer.add_chat_template(template)


def _tensors(file: Path) -> Iterator[tuple[str, NDArray[Any]]]:
    """Read safetensors directly, since its own library cannot hand bfloat16 to NumPy."""
    raw = np.memmap(file, dtype=np.uint8, mode="r")
    body = 8 + int.from_bytes(raw[:8].tobytes(), "little")
    for name, entry in json.loads(raw[8:body].tobytes()).items():
        if name != "__metadata__":
            start, end = entry["data_offsets"]
            values = raw[body + start : body + end].view(_STORED_TYPES[entry["dtype"]])
            yield name, values.reshape(entry["shape"])


def _as_float32(stored: NDArray[Any]) -> NDArray[np.float32]:
    if stored.dtype == np.uint16:  # bfloat16 is the upper half of a float32
        return (stored.astype(np.uint32) << 16).view(np.float32)
    return stored.astype(np.float32)


def _rotary_order(
    name: str, weights: NDArray[np.float32], config: dict[str, Any]
) -> NDArray[np.float32]:
    """Interleave each head's query and key rows, as llama.cpp rotates neighbouring pairs."""
    if name.endswith("q_proj.weight"):
        heads = config["num_attention_heads"]
    elif name.endswith("k_proj.weight"):
        heads = config["num_key_value_heads"]
    else:
        return weights
    return weights.reshape(heads, 2, -1, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)
