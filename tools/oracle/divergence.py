"""What quantized files lose against F32, in Keel and in llama.cpp: the KL divergence of the next token."""

# mypy: disable-error-code="import-not-found"
from pathlib import Path

import numpy as np

from tools.oracle.programs import CONTEXT, Keel, llama_measure, llama_perplexity, llama_program
from tools.oracle.real import Published
from tools.oracle.report import Report

TYPES = ("F16", "BF16", "Q8_0", "Q6_K", "Q5_K_M", "Q4_K_M", "Q4_0")
# These are quantized with an importance matrix that Keel computes. Their blocks need rows of 256 values.
SMALL_TYPES = (
    "IQ3_S",
    "IQ3_XXS",
    "IQ2_M",
    "IQ2_XS",
    "IQ2_XXS",
    "IQ1_M",
    "IQ1_S",
    "TQ2_0",
    "TQ1_0",
    "Q2_0",
    "Q1_0",
)
# llama-quantize has no file type for these, so they replace the layers' matrices of a Q8_0 file.
TENSOR_TYPES = ("NVFP4", "F8_E4M3")
MAX_RATIO = 1.1
SCORED = slice(CONTEXT // 2, CONTEXT - 1)  # The rows that llama-perplexity scores.
# In larger passes llama.cpp hands its products to BLAS where it has that, and its own kernels go unused.
OWN_KERNELS = ("-ub", 16)


def log_probabilities(logits: np.ndarray) -> np.ndarray:
    shifted = (logits - logits.max(axis=1, keepdims=True))[SCORED].astype(np.float64)
    result: np.ndarray = shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
    return result


def check(model: Published, text: Path, chunks: int, keel: Keel, scratch: Path, report: Report) -> None:
    """Each engine is measured against its own result for the F32 file, on the same tokens."""
    full = keel.convert(model.folder, "f32", scratch / "f32.gguf")
    tokens = keel.tokenize(full, text)
    pieces = [tokens[number * CONTEXT : (number + 1) * CONTEXT] for number in range(chunks)]

    def predictions(path: Path, piece: list[int]) -> np.ndarray:
        return log_probabilities(np.load(keel.write_logits(path, piece, scratch / "logits.npy")))

    expected = [predictions(full, piece) for piece in pieces]
    base = ("--kl-divergence-base", scratch / "base.kld")
    llama_perplexity(full, text, chunks, *base)
    has_whole_blocks = model.reference.model.config.hidden_size % 256 == 0
    if has_whole_blocks:
        keel.compute("imatrix", full, "-f", text, "--out", scratch / "imatrix.gguf")
    for type_name in TYPES + (SMALL_TYPES + TENSOR_TYPES) * has_whole_blocks:
        quantized = scratch / "model.gguf"
        if type_name in TENSOR_TYPES:
            llama_program("llama-quantize", "--tensor-type", f"blk={type_name}", full, quantized, "Q8_0")
        else:
            weighting = ("--imatrix", scratch / "imatrix.gguf") if type_name in SMALL_TYPES else ()
            llama_program("llama-quantize", *weighting, full, quantized, type_name)
        rows = [
            (np.exp(p) * (p - predictions(quantized, piece))).sum(axis=1)
            for p, piece in zip(expected, pieces, strict=True)
        ]
        ours = float(np.mean(rows))
        theirs = llama_measure(
            rb"Mean +KLD:", quantized, text, chunks, *base, "--kl-divergence", *OWN_KERNELS
        )
        detail = f"Keel {ours:.3g}, llama.cpp {theirs:.3g} (limit {MAX_RATIO} times that)"
        report.add(f"{model.label}, {type_name} KL divergence", ours <= MAX_RATIO * theirs, detail)
