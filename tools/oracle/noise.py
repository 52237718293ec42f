"""The weights of the tiny models, which the tests compute by the same formula."""

# mypy: disable-error-code="import-not-found"
import math
from collections.abc import Callable, Sequence

import numpy as np

Weights = Callable[[int, str, Sequence[int]], np.ndarray]


def weight(index: int, name: str, shape: Sequence[int]) -> np.ndarray:
    """The tensor at `index` in order of name: SplitMix64 noise within 1/4 of 0, or of 1 for a norm."""
    counter = np.arange(math.prod(shape), dtype=np.uint64) + np.uint64(index << 32)
    state = counter * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        state = (state ^ (state >> np.uint64(shift))) * np.uint64(factor)
    noise = (state >> np.uint64(48)).astype(np.float32) / 2**17 - 0.25
    is_norm = len(shape) == 1 and name.endswith((".weight", "scale", "scalar"))
    return (noise + 1 if is_norm else noise).reshape(shape)
