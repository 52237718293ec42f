"""Writes a tiny GGUF model of each family. It needs the Python that scripts/oracle uses."""

# mypy: disable-error-code="import-not-found"
import json
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tools.oracle.configs import CONFIGS
from tools.oracle.converted import write_gguf
from tools.oracle.encoder_folders import ENCODERS, write_encoder
from tools.oracle.noise import weight
from tools.oracle.programs import Keel

PERIOD = 1021
RECORDED_ENCODERS = Path(__file__).resolve().parents[2] / "tests/integration/recorded/encoders"


def periodic_weight(index: int, name: str, shape: Sequence[int]) -> np.ndarray:
    """All matrices repeat one run of noise, each from another start, so that recordings compress."""
    if len(shape) == 1:
        return weight(index, name, shape)
    return np.resize(np.roll(weight(0, "", [PERIOD]), 389 * index), shape)


def write_models(program: Path, out: Path) -> None:
    keel = Keel(program, "cpu")
    (out / "encoders").mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        for name in CONFIGS:
            if model := write_gguf(name, keel, Path(scratch) / name / "converted", periodic_weight):
                shutil.move(model, out / f"{name}.gguf")
        for name, encoder in ENCODERS.items():
            shapes = json.loads((RECORDED_ENCODERS / f"{name}.json").read_text())["tensors"]
            folder = write_encoder(Path(scratch) / name, encoder, shapes)
            keel.convert(folder, "f32", out / "encoders" / f"{name}.gguf")
