import json
from pathlib import Path

import numpy as np

from tools.oracle import byte_tokenizer
from tools.oracle.encoder_folders import ENCODERS, write_encoder, write_safetensors

RECORDED = Path(__file__).parents[1] / "integration/recorded"


def write_adapter(folder, seed):
    """A PEFT folder for the model of `write_model`."""
    random = np.random.default_rng(seed)
    start = "base_model.model.model.layers.0.self_attn.v_proj.lora_"
    tensors = {
        f"{start}A.weight": random.normal(size=(4, 64)),
        f"{start}B.weight": random.normal(size=(64, 4)),
    }
    folder.mkdir()
    write_safetensors(folder / "adapter_model.safetensors", tensors)
    (folder / "adapter_config.json").write_text('{"peft_type": "LORA"}')
    return folder


def write_folder(folder, config, tensors):
    write_safetensors(folder / "model.safetensors", tensors)
    (folder / "config.json").write_text(json.dumps(config))
    byte_tokenizer.write_tokenizer(folder)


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
    tensors |= replacements or {}
    write_folder(folder, config, {f"{name}.weight": values for name, values in tensors.items()})


def write_model_like(folder, recorded, markers=(), **settings):
    """A tiny model with the layers of a recorded one, which writes the letters a to p without end."""
    config = json.loads((RECORDED / recorded / "config.json").read_text())
    size = byte_tokenizer.SIZE + len(markers)
    config |= {"vocab_size": size, "tie_word_embeddings": False}
    config |= {"bos_token_id": byte_tokenizer.BOS, "eos_token_id": byte_tokenizer.EOS}
    table = (size, config["hidden_size"])
    shapes = json.loads((RECORDED / recorded / "expected.json").read_text())["tensors"]
    shapes |= {"model.embed_tokens.weight": table, "lm_head.weight": table}
    random = np.random.default_rng(1)
    tensors = {name: random.normal(size=shape) / 4 for name, shape in shapes.items()}
    tensors["lm_head.weight"][: ord("a")] = tensors["lm_head.weight"][ord("q") :] = 0
    tensors["lm_head.weight"][ord("i") : ord("q")] = -tensors["lm_head.weight"][ord("a") : ord("i")]
    write_folder(folder, config | {"max_position_embeddings": 32768} | settings, tensors)
    add_tokens(folder, markers)


def write_recorded_encoder(folder, name):
    """Returns the vectors or the scores that sentence-transformers gives for the oracle's texts."""
    recorded = json.loads((RECORDED / f"encoders/{name}.json").read_text())
    write_encoder(folder, ENCODERS[name], recorded["tensors"])
    return np.array(recorded["values"])


def add_tokens(folder, pieces):
    """They follow the usual tokens. Those that start with "<|" are control tokens."""
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    for token, piece in enumerate(pieces, byte_tokenizer.SIZE):
        tokenizer["added_tokens"].append({"id": token, "content": piece, "special": piece.startswith("<|")})
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))


def write_reciter(folder, *scripts):
    """A model that writes a script, each piece of which is a token, and then ends.

    It starts the first script after any byte. A further script starts after its own first piece, which a
    template must write.
    """
    pieces = [piece for script in scripts for piece in script]
    size = byte_tokenizer.SIZE + len(pieces)
    embedding, head = np.zeros((size, 64)), np.zeros((size, 64))
    embedding[: byte_tokenizer.SIZE, 0] = 1
    head[byte_tokenizer.SIZE, 0] = 10
    token = byte_tokenizer.SIZE
    for script in scripts:
        for left in reversed(range(len(script))):
            place = token - byte_tokenizer.SIZE + 1
            embedding[token, place] = 1
            head[token + 1 if left else byte_tokenizer.EOS, place] = 10
            token += 1
    layers = (f"model.layers.{i}.{name}_proj" for i in (0, 1) for name in ("self_attn.o", "mlp.down"))
    silent = {name: np.zeros((64, 64)) for name in layers}
    write_model(folder, silent | {"model.embed_tokens": embedding, "lm_head": head}, size)
    add_tokens(folder, pieces)
