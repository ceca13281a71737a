"""Fetching and converting, with a folder in place of the hub and a tiny Llama in it."""

import json
import shutil
from unittest.mock import Mock

import gguf
import numpy as np
import pytest

from foreplan import ModelError
from foreplan.models.embedded.weights import obtain_weights
from foreplan.models.hub import cache_folder
from foreplan.models.resolve import DEFAULT_MODEL

DEFAULT = DEFAULT_MODEL.removeprefix("local:")
QUERY = np.arange(32, dtype=np.float32).repeat(32).reshape(32, 32)
CONFIG = {
    "model_type": "llama",
    "vocab_size": 3,
    "max_position_embeddings": 64,
    "hidden_size": 32,
    "num_hidden_layers": 1,
    "intermediate_size": 32,
    "num_attention_heads": 4,
    "num_key_value_heads": 4,
    "rms_norm_eps": 1e-5,
    "rope_theta": 1e4,
    "bos_token_id": 0,
    "eos_token_id": 0,
}
TOKENIZER = {
    "added_tokens": [{"id": 0, "content": "<end>", "special": True}],
    "pre_tokenizer": {"pretokenizers": [{"type": "Digits"}, {"type": "ByteLevel"}]},
    "model": {"vocab": {"a": 1, "aa": 2}, "merges": [["a", "a"]]},
}


def safetensors(tensors):
    entries, body = {}, b""
    for name, values in tensors.items():
        start = len(body)
        body += (values.view(np.uint32) >> 16).astype(np.uint16).tobytes()
        entries[name] = {"dtype": "BF16", "shape": values.shape, "data_offsets": [start, len(body)]}
    header = json.dumps(entries).encode()
    return len(header).to_bytes(8, "little") + header + body


class Hub:
    def __init__(self, folder):
        self.folder, self.downloads, self.breaks_at = folder, [], None

    def put(self, path, content):
        (self.folder / path).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / path).write_bytes(content)

    def list_repo_files(self, repository):
        return sorted(path.name for path in (self.folder / repository).iterdir())

    def hf_hub_download(self, repository, name, local_dir):
        self.downloads.append(name)
        local_dir.mkdir(exist_ok=True)
        if name == self.breaks_at:
            (local_dir / name).write_bytes(b"half")
            raise ConnectionError("connection reset")
        return shutil.copy(self.folder / repository / name, local_dir)


@pytest.fixture
def hub(no_real_model, tmp_path, monkeypatch):
    hub = Hub(tmp_path / "hub")
    monkeypatch.setattr("huggingface_hub.list_repo_files", hub.list_repo_files)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", hub.hf_hub_download)
    hub.put(
        "a/tiny/model.safetensors", safetensors({"model.layers.0.self_attn.q_proj.weight": QUERY})
    )
    for name, content in ("config", CONFIG), ("tokenizer", TOKENIZER), ("tokenizer_config", {}):
        hub.put(f"a/tiny/{name}.json", json.dumps(content).encode())
    return hub


def test_a_checkpoint_is_converted_once_with_its_query_rows_interleaved(hub):
    weights = obtain_weights("a/tiny")
    [tensor] = gguf.GGUFReader(weights).tensors
    rows = gguf.dequantize(tensor.data, tensor.tensor_type)[:10, 0].round()
    assert (tensor.name, list(rows)) == ("blk.0.attn_q.weight", [0, 4, 1, 5, 2, 6, 3, 7, 8, 12])
    hub.downloads.clear()
    assert (obtain_weights("a/tiny"), hub.downloads) == (weights, [])
    assert not list(cache_folder("models").glob("*.partial"))


def test_an_interrupted_download_leaves_no_model_and_the_next_try_works(hub):
    hub.breaks_at = "model.safetensors"
    with pytest.raises(ModelError, match=r"connection reset.*run the command again"):
        obtain_weights("a/tiny")
    assert not list(cache_folder("models").glob("*.gguf"))
    hub.breaks_at = None
    assert gguf.GGUFReader(obtain_weights("a/tiny")).tensors


@pytest.fixture
def smollm3(hub):
    """A tiny checkpoint in two shards, under the default model's name."""
    random = np.random.default_rng(0)
    embeddings, norm, up = (
        random.uniform(-1, 1, shape).astype(np.float32) for shape in [(600, 32), 32, (300, 32)]
    )
    shards = [
        {"model.embed_tokens.weight": embeddings, "model.norm.weight": norm},
        {"model.layers.0.mlp.up_proj.weight": up},
    ]
    for number, shard in enumerate(shards):
        hub.put(f"{DEFAULT}/model-{number}.safetensors", safetensors(shard))
    rules = {"pretokenizers": [{"type": "Split"}, {"type": "ByteLevel"}]}
    for name, content in {
        "config": CONFIG | {"model_type": "smollm3", "bos_token_id": None},
        "tokenizer": TOKENIZER | {"pre_tokenizer": rules},
        "tokenizer_config": {"chat_template": "Today is {{ strftime_now('%d %B %Y') }}"},
    }.items():
        hub.put(f"{DEFAULT}/{name}.json", json.dumps(content).encode())
    return {"token_embd.weight": embeddings, "output_norm.weight": norm, "blk.0.ffn_up.weight": up}


def test_the_default_model_has_4_bit_weights_and_8_bit_embeddings(hub, smollm3):
    hub.put(f"{DEFAULT}-GGUF/model-Q8_0.gguf", b"GGUF 8")
    converted = gguf.GGUFReader(obtain_weights(DEFAULT))
    assert converted.fields["general.architecture"].contents() == "smollm3"
    assert [tensor.tensor_type.name for tensor in converted.tensors] == ["Q8_0", "F32", "Q4_0"]
    for tensor, error in zip(converted.tensors, [0.01, 0.005, 0.13], strict=True):
        values = gguf.dequantize(tensor.data, tensor.tensor_type)
        np.testing.assert_allclose(values, smollm3[tensor.name], atol=error)


def test_an_interrupted_conversion_leaves_no_model_and_the_next_try_works(smollm3, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("tqdm.tqdm.update", Mock(side_effect=KeyboardInterrupt))
        with pytest.raises(KeyboardInterrupt):
            obtain_weights(DEFAULT)
    assert not list(cache_folder("models").glob("*.gguf"))
    assert [tensor.name for tensor in gguf.GGUFReader(obtain_weights(DEFAULT)).tensors] == [
        *smollm3
    ]


def test_a_published_gguf_is_preferred(hub):
    hub.put("a/tiny-GGUF/tiny-f16.gguf", b"GGUF 16")
    hub.put("a/tiny-GGUF/tiny-Q8_0.gguf", b"GGUF 8")
    assert obtain_weights("a/tiny").read_bytes() == b"GGUF 8"
    assert obtain_weights("a/tiny-GGUF/tiny-f16.gguf").read_bytes() == b"GGUF 16"


def test_another_architecture_is_refused_before_its_weights_are_fetched(hub):
    hub.put("a/tiny/config.json", b'{"model_type": "gpt2"}')
    with pytest.raises(ModelError, match="SmolLM2 and SmolLM3 families"):
        obtain_weights("a/tiny")
    assert "model.safetensors" not in hub.downloads


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("models/missing.gguf", "there is no file"),
        ("../up", "there is no file"),
        ("hub/a/tiny/config.json", "is not a GGUF file"),
        ("a/missing", "cannot fetch a/missing"),
    ],
)
def test_a_bad_source_is_explained(hub, source, message):
    with pytest.raises(ModelError, match=message):
        obtain_weights(source)
