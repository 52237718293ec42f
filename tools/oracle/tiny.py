"""Tiny models of each architecture, whose weights tests/integration/recorded computes by the same formula."""

# mypy: disable-error-code="import-not-found"
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import safetensors.numpy
import torch
import transformers
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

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
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 16}
EXPERTS: dict[str, object] = {"num_experts_per_tok": 2, "tie_word_embeddings": False}
GEMMA3 = LLAMA | {
    "model_type": "gemma3_text",
    "num_hidden_layers": 6,
    "head_dim": 16,
    "sliding_window": 8,
    "query_pre_attn_scalar": 64,
    "rope_scaling": {"rope_type": "linear", "factor": 8.0},
    "final_logit_softcapping": 5.0,
}
HYBRID = LLAMA | {
    "num_hidden_layers": 3,
    "layer_types": ["linear_attention", "full_attention", "linear_attention"],
    "head_dim": 32,
    "rms_norm_eps": 1e-6,
    "linear_conv_kernel_dim": 4,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
}
SHARED_EXPERTS = EXPERTS | {
    "num_experts": 4,
    "moe_intermediate_size": 32,
    "shared_expert_intermediate_size": 96,
}
QWEN35 = HYBRID | {
    "model_type": "qwen3_5_text",
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 1000.0,
        "partial_rotary_factor": 0.25,
        "mrope_section": [2, 1, 1],
        "mrope_interleaved": True,
    },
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
    "mistral": LLAMA | {"model_type": "mistral", "sliding_window": 8},
    "mixtral": LLAMA | EXPERTS | {"model_type": "mixtral", "num_local_experts": 4},
    "qwen2": LLAMA
    | {"model_type": "qwen2", "use_sliding_window": True, "sliding_window": 8, "max_window_layers": 1},
    "qwen3": LLAMA | {"model_type": "qwen3", "head_dim": 32, "rope_scaling": YARN},
    "qwen3moe": LLAMA
    | EXPERTS
    | {
        "model_type": "qwen3_moe",
        "head_dim": 16,
        "num_experts": 5,
        "moe_intermediate_size": 64,
        "norm_topk_prob": True,
    },
    "qwen3next": HYBRID | SHARED_EXPERTS | {"model_type": "qwen3_next"},
    "qwen35": QWEN35,
    # With four experts, two nearly tie for a recorded token, and a device with few bits picks the other.
    "qwen35moe": QWEN35 | SHARED_EXPERTS | {"model_type": "qwen3_5_moe_text", "num_experts": 5},
    "qwen35_with_vision": {
        "model_type": "qwen3_5",
        "architectures": ["Qwen3_5ForConditionalGeneration"],
        "tie_word_embeddings": True,
        "text_config": QWEN35
        | {"linear_value_head_dim": 8, "layer_types": None, "full_attention_interval": 3},
        "vision_config": {
            "depth": 0,
            "hidden_size": 4,
            "intermediate_size": 4,
            "num_heads": 1,
            "patch_size": 2,
            "out_hidden_size": 64,
            "num_position_embeddings": 4,
        },
    },
    "gemma3": GEMMA3,
    "gemma3_with_vision": {
        "model_type": "gemma3",
        "text_config": GEMMA3 | {"num_hidden_layers": 1, "final_logit_softcapping": None},
        "mm_tokens_per_image": 1,
        "vision_config": {
            "hidden_size": 4,
            "intermediate_size": 4,
            "num_hidden_layers": 0,
            "num_attention_heads": 1,
            "image_size": 2,
            "patch_size": 2,
            "vision_use_head": False,
        },
    },
    "phi3": LLAMA
    | {
        "model_type": "phi3",
        "pad_token_id": 0,
        "sliding_window": 24,
        "partial_rotary_factor": 0.75,
        "original_max_position_embeddings": 32,
        "rope_scaling": {
            "type": "longrope",
            "short_factor": [1.0, 1.1, 1.2, 1.3, 1.4, 1.5],
            "long_factor": [1.0, 2.0, 3.0, 4.0, 6.0, 8.0],
        },
    },
    "gpt_oss": LLAMA
    | EXPERTS
    | {
        "model_type": "gpt_oss",
        "head_dim": 16,
        "intermediate_size": 64,
        "num_local_experts": 4,
        "sliding_window": 8,
        "rope_scaling": YARN | {"truncate": False},
    },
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
    has_vision = "vision_config" in config
    loader = transformers.AutoModelForImageTextToText if has_vision else transformers.AutoModelForCausalLM
    model = loader.from_config(transformers.AutoConfig.from_pretrained(folder))
    model.save_pretrained(
        folder / "saved"
    )  # Its files name and divide the experts otherwise than its modules.
    saved = safetensors.numpy.load_file(folder / "saved/model.safetensors")
    shapes = dict(sorted((name, list(tensor.shape)) for name, tensor in saved.items()))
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


def check_mxfp4(keel: Keel, scratch: Path, report: Report) -> None:
    """gpt-oss as it is published, against the same experts as transformers unpacks them."""
    packed, unpacked = scratch / "mxfp4", scratch / "mxfp4-unpacked"
    write_model(unpacked, CONFIGS["gpt_oss"])
    write_json(
        packed / "config.json", CONFIGS["gpt_oss"] | {"quantization_config": {"quant_method": "mxfp4"}}
    )
    floats = safetensors.numpy.load_file(unpacked / "model.safetensors")
    published = dict(floats)
    random = np.random.default_rng(1)
    for name in [name for name in floats if name.endswith("_proj") and ".experts." in name]:
        experts, columns, rows = published.pop(name).shape
        blocks = random.integers(256, size=(experts, rows, columns // 32, 16), dtype=np.uint8)
        scales = random.integers(
            122, 128, size=blocks.shape[:-1], dtype=np.uint8
        )  # Enough to reach the clamp.
        published |= {f"{name}_blocks": blocks, f"{name}_scales": scales}
        floats[name] = convert_moe_packed_tensors(torch.tensor(blocks), torch.tensor(scales)).float().numpy()
    for folder, tensors in ((packed, published), (unpacked, floats)):
        safetensors.numpy.save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})
    actual = Keel(keel.path, "reference").write_logits(packed, TOKENS, scratch / "logits.npy")
    report.add_nmse("tiny gpt_oss in MXFP4, logits", nmse(actual, Reference(unpacked).logits(TOKENS)))
