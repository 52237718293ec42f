"""What llama.cpp makes of the files that Keel writes."""

# mypy: disable-error-code="import-not-found"
from pathlib import Path

import numpy as np

from tools.oracle import byte_tokenizer, tiny
from tools.oracle.configs import CONFIGS
from tools.oracle.divergence import MAX_RATIO
from tools.oracle.noise import Weights, weight
from tools.oracle.programs import Keel, llama_measure, llama_perplexity, llama_program
from tools.oracle.reference import nmse
from tools.oracle.report import Report

PROMPT = "The keel of a ship runs from bow to stern"  # Longer than the windows and the original contexts.

# llama.cpp has no sliding window for these, and takes Gemma's attention scale from the size of a head.
WITHIN_LLAMA_CPP: dict[str, dict[str, object]] = {
    "mistral": {"sliding_window": None},
    "qwen2": {"use_sliding_window": False},
    "phi3": {"sliding_window": None},
    "gemma3": {"query_pre_attn_scalar": 16},
    # Nor does it read these biases.
    "lfm2": {"conv_bias": False},
    "glm4_flash": {"attention_bias": False, "q_lora_rank": 24},
    "granitehybrid_dense": {"mamba_proj_bias": False, "position_embedding_type": "nope"},
}
NOT_IN_LLAMA_CPP = ("qwen4_dense",)


def write_gguf(name: str, keel: Keel, folder: Path, weights_for: Weights = weight) -> Path | None:
    """The tiny model with this name, as far as llama.cpp can run it."""
    tokens = {"vocab_size": byte_tokenizer.SIZE, "bos_token_id": byte_tokenizer.BOS}
    config = CONFIGS[name] | tokens | {"eos_token_id": byte_tokenizer.EOS}
    if "vocab_size_per_layer_input" in config:
        config["vocab_size_per_layer_input"] = byte_tokenizer.SIZE
    if "text_config" in config or name in NOT_IN_LLAMA_CPP:
        return None
    tiny.write_model(folder, config | WITHIN_LLAMA_CPP.get(name, {}), weights_for)
    byte_tokenizer.write_tokenizer(folder)
    return keel.convert(folder, "f32", folder / "model.gguf")


def check_logits(name: str, keel: Keel, scratch: Path, report: Report) -> None:
    folder = scratch / name / "converted"  # llama.cpp expects certain tokens of a model named after phi3.
    model = write_gguf(name, keel, folder)
    if not model:
        return
    flags = ("-c", 64, "-fa", "off", "-ngl", 0, "--save-logits", "--logits-output-dir", folder)
    llama_program("llama-debug", "-m", model, "-p", PROMPT, *flags)
    theirs = np.fromfile(folder / "llamacpp-model.bin", dtype=np.float32)
    ids = np.fromfile(folder / "llamacpp-model-tokens.bin", dtype=np.int32).tolist()
    ours = keel.write_logits(model, ids, scratch / "logits.npy")
    np.save(ours, np.load(ours)[-1])
    report.add_nmse(f"tiny {name}, last logits of llama.cpp", nmse(ours, theirs))


def check_quantizer(folder: Path, text: Path, chunks: int, keel: Keel, scratch: Path, report: Report) -> None:
    source = keel.convert(folder, "f16", scratch / "source.gguf")
    base = ("--kl-divergence-base", scratch / "base.kld")
    llama_perplexity(source, text, chunks, *base)

    def divergence(path: Path) -> float:
        return llama_measure(rb"Mean +KLD:", path, text, chunks, *base, "--kl-divergence")

    for type_name in ("Q4_K_M", "Q5_K_M", "Q6_K"):
        llama_program("llama-quantize", source, scratch / "theirs.gguf", type_name)
        theirs = divergence(scratch / "theirs.gguf")
        ours = divergence(keel.convert(source, type_name, scratch / "ours.gguf"))
        sizes = (scratch / "ours.gguf").stat().st_size / (scratch / "theirs.gguf").stat().st_size
        detail = f"{ours:.3g} against {theirs:.3g} (limit {MAX_RATIO} times that), at {sizes:.3f} of the size"
        report.add(f"{type_name} against llama-quantize, KL divergence", ours <= MAX_RATIO * theirs, detail)
