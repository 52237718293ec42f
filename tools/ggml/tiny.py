"""Tiny GGUF models with seeded weights and no tokenizer, of the architectures that a worker must serve."""

import math
import random
import struct
from pathlib import Path

ARCHITECTURES = ("llama", "granite", "qwen2", "qwen3", "qwen3moe", "gemma3", "phi3")
LAYERS, WIDTH, HEADS, KV_HEADS, HEAD, FFN, VOCABULARY, EXPERTS = 2, 32, 4, 2, 32, 32, 48, 4
SEED = 1  # One with which no token's choice of experts is nearly a tie, which rounding would tip.

Value = int | float | str


def settings(architecture: str) -> dict[str, Value]:
    own: dict[str, Value] = {
        "vocab_size": VOCABULARY,
        "context_length": 1024,
        "block_count": LAYERS,
        "embedding_length": WIDTH,
        "feed_forward_length": FFN,
        "attention.head_count": HEADS,
        "attention.head_count_kv": KV_HEADS,
        "attention.layer_norm_rms_epsilon": 1e-5,
        "rope.freq_base": 10000.0,
    }
    if head_size(architecture) == HEAD:
        own |= {"attention.key_length": HEAD, "attention.value_length": HEAD}
    if architecture == "granite":
        own |= {"embedding_scale": 3.0, "residual_scale": 0.5, "attention.scale": 0.2, "logit_scale": 2.0}
    if architecture == "qwen3moe":
        own |= {"expert_count": EXPERTS, "expert_used_count": 2, "expert_feed_forward_length": FFN}
    if architecture == "gemma3":
        own |= {"attention.sliding_window": 5, "attention.sliding_window_pattern": 2}
    general: dict[str, Value] = {"general.architecture": architecture, "tokenizer.ggml.model": "none"}
    return general | {f"{architecture}.{key}": value for key, value in own.items()}


def head_size(architecture: str) -> int:
    """Some architectures cannot state one."""
    return WIDTH // HEADS if architecture in ("qwen2", "phi3") else HEAD


def shapes(architecture: str) -> dict[str, tuple[int, ...]]:
    """The outermost axis first."""
    queries, keys = HEADS * head_size(architecture), KV_HEADS * head_size(architecture)
    layer: dict[str, tuple[int, ...]] = {
        "attn_norm": (WIDTH,),
        "attn_output": (WIDTH, queries),
        "ffn_norm": (WIDTH,),
    }
    if architecture == "phi3":
        layer |= {
            "attn_qkv": (queries + 2 * keys, WIDTH),
            "ffn_up": (2 * FFN, WIDTH),
            "ffn_down": (WIDTH, FFN),
        }
    else:
        layer |= {"attn_q": (queries, WIDTH), "attn_k": (keys, WIDTH), "attn_v": (keys, WIDTH)}
        matrices = {"ffn_gate": (FFN, WIDTH), "ffn_up": (FFN, WIDTH), "ffn_down": (WIDTH, FFN)}
        if architecture == "qwen3moe":
            layer |= {f"{name}_exps": (EXPERTS, *shape) for name, shape in matrices.items()}
            layer["ffn_gate_inp"] = (EXPERTS, WIDTH)
        else:
            layer |= matrices
    if architecture in ("qwen3", "qwen3moe", "gemma3"):
        layer |= {"attn_q_norm": (HEAD,), "attn_k_norm": (HEAD,)}
    if architecture == "gemma3":
        layer |= {"post_attention_norm": (WIDTH,), "post_ffw_norm": (WIDTH,)}
    named = {f"{name}.weight": shape for name, shape in layer.items()}
    if architecture == "qwen2":
        named |= {"attn_q.bias": (queries,), "attn_k.bias": (keys,), "attn_v.bias": (keys,)}
    whole = {"token_embd.weight": (VOCABULARY, WIDTH), "output_norm.weight": (WIDTH,)}
    if architecture == "llama":
        whole["rope_freqs.weight"] = (HEAD // 2,)
    return whole | {f"blk.{i}.{name}": shape for i in range(LAYERS) for name, shape in named.items()}


def text(words: str) -> bytes:
    return struct.pack("<Q", len(words)) + words.encode()


def typed(value: Value) -> bytes:
    if isinstance(value, str):
        return struct.pack("<I", 8) + text(value)
    return struct.pack("<II", 4, value) if isinstance(value, int) else struct.pack("<If", 6, value)


def aligned(data: bytes) -> bytes:
    return data + bytes(-len(data) % 32)


def write(architecture: str, path: Path) -> None:
    """Vectors are F32 near 1. Matrices are F16 of few values, so that recordings compress."""
    keys, tensors = settings(architecture), shapes(architecture)
    header = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(keys))
    header += b"".join(text(key) + typed(value) for key, value in keys.items())
    data = b""
    for name, shape in tensors.items():
        draw = random.Random(f"{SEED} {name}")
        is_vector = len(shape) == 1
        levels = [1 + step / 8 if is_vector else step * 0.6 / shape[-1] ** 0.5 for step in (-2, -1, 1, 2)]
        values = draw.choices(levels, k=math.prod(shape))
        header += text(name) + struct.pack(
            f"<I{len(shape)}QIQ", len(shape), *shape[::-1], not is_vector, len(data)
        )
        data += aligned(struct.pack(f"<{len(values)}{'f' if is_vector else 'e'}", *values))
    path.write_bytes(aligned(header) + data)
