"""Tiny models of each architecture, whose weights tests/recorded computes by the same formula."""

# mypy: disable-error-code="import-not-found"
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import safetensors.numpy
import transformers

from tools.oracle.programs import Keel
from tools.oracle.reference import VERSION, Reference, nmse
from tools.oracle.report import Report, rounded, write_json

VOCABULARY = 23
TOKENS = [(7 * position * position + 3 * position + 1) % VOCABULARY for position in range(40)]
RECORDED_POSITIONS = (0, 1, 20, 39)

COMMON: dict[str, object] = {"vocab_size": VOCABULARY, "bos_token_id": 1, "eos_token_id": 2}
LLAMA = COMMON | {
    "model_type": "llama",
    "num_hidden_layers": 2,
    "hidden_size": 64,
    "intermediate_size": 80,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 64,
    "rms_norm_eps": 1e-5,
    "tie_word_embeddings": True,
}
CONFIGS: dict[str, dict[str, object]] = {
    "llama": LLAMA
    | {
        "head_dim": 24,
        "attention_bias": True,
        "mlp_bias": True,
        "tie_word_embeddings": False,
        "rope_theta": 500.0,
    },
    "llama3": LLAMA
    | {
        "rope_scaling": {
            "rope_type": "llama3",
            "factor": 4.0,
            "low_freq_factor": 1.0,
            "high_freq_factor": 4.0,
            "original_max_position_embeddings": 32,
        }
    },
    "granite": LLAMA
    | {
        "model_type": "granite",
        "embedding_multiplier": 3.0,
        "residual_multiplier": 0.4,
        "attention_multiplier": 0.125,
        "logits_scaling": 2.0,
    },
    "gpt2": COMMON | {"model_type": "gpt2", "n_layer": 2, "n_embd": 48, "n_head": 3, "n_positions": 64},
}


def weight(index: int, name: str, shape: Sequence[int]) -> np.ndarray:
    """The tensor at `index` in order of name: SplitMix64 noise within 1/4 of 0, or of 1 for a norm."""
    counter = np.arange(math.prod(shape), dtype=np.uint64) + np.uint64(index << 32)
    state = counter * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        state = (state ^ (state >> np.uint64(shift))) * np.uint64(factor)
    noise = (state >> np.uint64(48)).astype(np.float32) / 2**17 - 0.25
    is_norm = len(shape) == 1 and name.endswith(".weight")
    return (noise + 1 if is_norm else noise).reshape(shape)


def write_model(folder: Path, config: dict[str, object]) -> dict[str, list[int]]:
    """Returns the shape of each tensor, which transformers decides."""
    write_json(folder / "config.json", config)
    model = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.from_pretrained(folder))
    shapes = dict(sorted((name, list(tensor.shape)) for name, tensor in model.named_parameters()))
    weights = {name: weight(index, name, shape) for index, (name, shape) in enumerate(shapes.items())}
    safetensors.numpy.save_file(weights, folder / "model.safetensors", metadata={"format": "pt"})
    return shapes


def check(name: str, keel: Keel, scratch: Path, report: Report, record: Path | None) -> None:
    folder = scratch / name
    shapes = write_model(folder, CONFIGS[name])
    expected = Reference(folder).logits(TOKENS)
    if record:
        logits = {str(position): rounded(expected[position]) for position in RECORDED_POSITIONS}
        values = {"oracle": VERSION, "tensors": shapes, "tokens": TOKENS, "logits": logits}
        write_json(record / name / "config.json", CONFIGS[name])
        write_json(record / name / "expected.json", values)
    actual = keel.write_logits(folder, TOKENS, scratch / "logits.npy")
    report.add_nmse(f"tiny {name}, logits", nmse(actual, expected))
