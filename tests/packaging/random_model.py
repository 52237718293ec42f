import json

import numpy as np

from tools.oracle import byte_tokenizer


def write_model(folder, replacements=None, vocabulary=byte_tokenizer.SIZE):
    """A tiny llama as transformers saves it, which writes lower-case letters without end.

    `replacements` stand in for some of its tensors.
    """
    config = {
        "model_type": "llama",
        "vocab_size": vocabulary,
        "num_hidden_layers": 2,
        "hidden_size": 64,
        "intermediate_size": 64,
        "num_attention_heads": 2,
        "max_position_embeddings": 8192,
    }
    random = np.random.default_rng(1)
    tensors = {
        "model.embed_tokens": random.normal(size=(byte_tokenizer.SIZE, 64)),
        "lm_head": np.zeros((byte_tokenizer.SIZE, 64)),
    }
    tensors["lm_head"][ord("a") : ord("z") + 1] = random.normal(size=(26, 64))
    for layer in ("model.layers.0", "model.layers.1"):
        tensors |= {f"{layer}.{name}_layernorm": np.ones(64) for name in ("input", "post_attention")}
        for name in (*(f"self_attn.{letter}" for letter in "qkvo"), "mlp.gate", "mlp.up", "mlp.down"):
            tensors[f"{layer}.{name}_proj"] = random.normal(size=(64, 64)) / 4
    tensors["model.norm"] = np.ones(64)
    header, data = {}, b""
    for name, values in (tensors | (replacements or {})).items():
        offsets = [len(data), len(data) + 4 * values.size]
        header[f"{name}.weight"] = {"dtype": "F32", "shape": values.shape, "data_offsets": offsets}
        data += values.astype("<f4").tobytes()
    text = json.dumps(header).encode()
    (folder / "model.safetensors").write_bytes(len(text).to_bytes(8, "little") + text + data)
    (folder / "config.json").write_text(json.dumps(config))
    byte_tokenizer.write_tokenizer(folder)
