"""Convert a SmolLM2 or SmolLM3 checkpoint from safetensors to GGUF, without PyTorch.

Tensors are read, quantized and written one at a time, so memory use depends on the largest
tensor and not on the size of the model.
"""

import json
import math
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Quantization
from numpy.typing import NDArray

from foreplan.errors import ModelError

_STORED_TYPES = {"BF16": np.uint16, "F16": np.float16, "F32": np.float32}
_EMBEDDINGS = ("model.embed_tokens.weight", "lm_head.weight")
_ROWS_PER_CHUNK = 256

# SmolLM3's own template starts every prompt with a metadata header that holds today's date. That
# costs tokens, and would invalidate the cached prompt prefix each day. This one has no header,
# and the empty think block turns reasoning off.
_SMOLLM3_TEMPLATE = r"""
{%- set assistant = '<|im_start|>assistant\n<think>\n\n</think>\n' -%}
{%- for message in messages -%}
{{- assistant if message.role == 'assistant' else '<|im_start|>' + message.role + '\n' -}}
{{- message.content + '<|im_end|>\n' -}}
{%- endfor -%}
{%- if add_generation_prompt -%}{{- assistant -}}{%- endif -%}
""".strip()


@dataclass(frozen=True)
class _Family:
    """How the checkpoints of one model family are converted."""

    architecture: gguf.MODEL_ARCH
    pre_tokenizer_rules: list[str]
    pre_tokenizer: str
    """llama.cpp's name for those rules. It knows a pre-tokenizer only by name."""
    quantization: Quantization
    file_type: gguf.LlamaFileType
    chat_template: str | None = None
    """Replaces the checkpoint's own."""


_FAMILIES = {
    "llama": _Family(
        architecture=gguf.MODEL_ARCH.LLAMA,
        pre_tokenizer_rules=["Digits", "ByteLevel"],
        pre_tokenizer="smollm",
        quantization=Quantization.Q8_0,
        file_type=gguf.LlamaFileType.MOSTLY_Q8_0,
    ),
    "smollm3": _Family(
        architecture=gguf.MODEL_ARCH.SMOLLM3,
        pre_tokenizer_rules=["Split", "ByteLevel"],
        pre_tokenizer="smaug-bpe",
        quantization=Quantization.Q4_0,
        file_type=gguf.LlamaFileType.MOSTLY_Q4_0,
        chat_template=_SMOLLM3_TEMPLATE,
    ),
}


@dataclass(frozen=True)
class _Tensor:
    """The location of a tensor in a safetensors file."""

    name: str
    file: Path
    offset: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    def read(self) -> NDArray[Any]:
        values = np.fromfile(self.file, self.dtype, math.prod(self.shape), offset=self.offset)
        return values.reshape(self.shape)


def require_convertible(config: dict[str, Any], tokenizer: dict[str, Any]) -> None:
    """Refuse a checkpoint that would convert into a model that writes nonsense.

    Args:
        config: The content of its `config.json`.
        tokenizer: The content of its `tokenizer.json`.

    Raises:
        ModelError: It is not of a supported family.
    """
    family = _FAMILIES.get(config.get("model_type", ""))
    rules = (tokenizer.get("pre_tokenizer") or {}).get("pretokenizers", [])
    if (
        family is None
        or config.get("rope_scaling")
        or config.get("attention_bias")
        or config.get("no_rope_layer_interval", 4) != 4  # fixed in llama.cpp
        or [rule["type"] for rule in rules] != family.pre_tokenizer_rules
    ):
        raise ModelError(
            "only checkpoints of the SmolLM2 and SmolLM3 families can be converted here. "
            "Name a repository that holds a .gguf file, or the path of such a file."
        )


def convert(folder: Path, target: Path, on_bytes: Callable[[int], object]) -> None:
    """Write a checkpoint as GGUF: SmolLM3 with 4-bit weights, and SmolLM2 with 8-bit ones.

    Args:
        folder: Holds a checkpoint that `require_convertible` accepts.
        target: The file to write. It is overwritten, and incomplete after an interruption.
        on_bytes: Called with the stored size of each tensor once that is written.

    Raises:
        ModelError: The checkpoint has a tensor that its architecture does not use.
    """
    config = read_json(folder / "config.json")
    family = _FAMILIES[config["model_type"]]
    names = gguf.get_tensor_name_map(family.architecture, config["num_hidden_layers"])
    tensors = [each for file in sorted(folder.glob("*.safetensors")) for each in _tensors(file)]

    with closing(gguf.GGUFWriter(target, gguf.MODEL_ARCH_NAMES[family.architecture])) as writer:
        _describe_network(writer, config, family)
        _describe_tokenizer(writer, folder, config, family)
        for tensor in tensors:
            name = names.get_name(tensor.name, try_suffixes=(".weight",))
            if name is None:
                raise ModelError(
                    f"the checkpoint has an unknown tensor, {tensor.name}. Name a .gguf file."
                )
            kind = _quantization(tensor, family)
            size = math.prod(gguf.quant_shape_to_byte_shape(tensor.shape, kind))
            writer.add_tensor_info(name, tensor.shape, np.dtype(np.float32), size, raw_dtype=kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()

        for tensor in tensors:
            stored = _rotary_order(tensor.name, tensor.read(), config)
            writer.write_tensor_data(_quantize(stored, _quantization(tensor, family)))
            on_bytes(stored.nbytes)


def read_json(path: Path) -> dict[str, Any]:
    """Read a JSON object from a file."""
    document: dict[str, Any] = json.loads(path.read_text(encoding="utf-8"))
    return document


def _describe_network(writer: gguf.GGUFWriter, config: dict[str, Any], family: _Family) -> None:
    writer.add_file_type(family.file_type)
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


def _describe_tokenizer(
    writer: gguf.GGUFWriter, folder: Path, config: dict[str, Any], family: _Family
) -> None:
    tokenizer = read_json(folder / "tokenizer.json")
    special = {token["id"] for token in tokenizer["added_tokens"] if token["special"]}
    by_id = {number: text for text, number in tokenizer["model"]["vocab"].items()}
    by_id |= {token["id"]: token["content"] for token in tokenizer["added_tokens"]}
    # llama.cpp splits text at added tokens, such as <think>, only if their type says so.
    types = {token["id"]: gguf.TokenType.USER_DEFINED for token in tokenizer["added_tokens"]}
    types |= dict.fromkeys(special, gguf.TokenType.CONTROL)
    ids = range(config["vocab_size"])
    merges = tokenizer["model"]["merges"]

    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(family.pre_tokenizer)
    writer.add_token_list([by_id.get(number, f"[PAD{number}]") for number in ids])
    writer.add_token_types([types.get(number, gguf.TokenType.NORMAL) for number in ids])
    writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in merges])
    if config.get("bos_token_id") is not None:
        writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    published = read_json(folder / "tokenizer_config.json").get("chat_template")
    if template := family.chat_template or published:
        writer.add_chat_template(template)


def _tensors(file: Path) -> Iterator[_Tensor]:
    """Read a safetensors header directly, since its library cannot hand bfloat16 to NumPy."""
    with file.open("rb") as stream:
        header = json.loads(stream.read(int.from_bytes(stream.read(8), "little")))
        body = stream.tell()
    for name, entry in header.items():
        if name != "__metadata__":
            dtype = np.dtype(_STORED_TYPES[entry["dtype"]])
            yield _Tensor(name, file, body + entry["data_offsets"][0], dtype, tuple(entry["shape"]))


def _quantization(tensor: _Tensor, family: _Family) -> Quantization:
    if len(tensor.shape) == 1:
        return Quantization.F32
    # The embeddings are also the output layer, which suffers most from rounding.
    return Quantization.Q8_0 if tensor.name in _EMBEDDINGS else family.quantization


def _quantize(stored: NDArray[Any], kind: Quantization) -> NDArray[Any]:
    chunks = np.split(stored, range(_ROWS_PER_CHUNK, len(stored), _ROWS_PER_CHUNK))
    return np.concatenate([gguf.quantize(_as_float32(chunk), kind) for chunk in chunks])


def _as_float32(stored: NDArray[Any]) -> NDArray[np.float32]:
    if stored.dtype == np.uint16:  # bfloat16 is the upper half of a float32
        return (stored.astype(np.uint32) << 16).view(np.float32)
    return stored.astype(np.float32)


def _rotary_order(name: str, weights: NDArray[Any], config: dict[str, Any]) -> NDArray[Any]:
    """Interleave each head's query and key rows, as llama.cpp rotates neighbouring pairs."""
    if name.endswith("q_proj.weight"):
        heads = config["num_attention_heads"]
    elif name.endswith("k_proj.weight"):
        heads = config["num_key_value_heads"]
    else:
        return weights
    return weights.reshape(heads, 2, -1, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)
