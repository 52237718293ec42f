"""What transformers computes, in float32."""

# mypy: disable-error-code="import-not-found"
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
import transformers

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()

VERSION = f"transformers {transformers.__version__}"


class Reference:
    def __init__(self, folder: Path) -> None:
        self.model = transformers.AutoModelForCausalLM.from_pretrained(
            folder, dtype=torch.float32, attn_implementation="eager"
        ).eval()

    def logits(self, tokens: Sequence[int]) -> np.ndarray:
        with torch.no_grad():
            return self.model(torch.tensor([tokens])).logits[0].numpy()

    def greedy(self, prompt: Sequence[int], count: int) -> list[int]:
        tokens = torch.tensor([prompt])
        output = self.model.generate(
            tokens, attention_mask=torch.ones_like(tokens), max_new_tokens=count, do_sample=False
        )
        return [int(token) for token in output[0, len(prompt) :]]


def nmse(actual_file: Path, expected: np.ndarray) -> float:
    """The normalized mean squared error of a .npy file; infinite if its shape is wrong."""
    actual = np.load(actual_file).astype(np.float64)
    if actual.shape != expected.shape:
        return float("inf")
    return float(np.square(actual - expected).sum() / np.square(expected, dtype=np.float64).sum())
