"""Tiny models of each architecture, whose weights tests/integration/recorded computes by the same formula."""

# mypy: disable-error-code="import-not-found"
from pathlib import Path

import numpy as np
import safetensors.numpy
import torch
import transformers
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

from tools.oracle.configs import CONFIGS, VOCABULARY
from tools.oracle.noise import Weights, weight
from tools.oracle.programs import Keel
from tools.oracle.reference import VERSION, Reference, nmse
from tools.oracle.report import Report, rounded, write_json

TOKENS = [(7 * position * position + 3 * position + 1) % VOCABULARY for position in range(40)]
RECORDED_POSITIONS = (0, 1, 20, 39)


def write_model(
    folder: Path, config: dict[str, object], weights_for: Weights = weight
) -> dict[str, list[int]]:
    """Returns the shape of each tensor of floats, which transformers decides."""
    write_json(folder / "config.json", config)
    has_vision = "vision_config" in config
    loader = transformers.AutoModelForImageTextToText if has_vision else transformers.AutoModelForCausalLM
    model = loader.from_config(transformers.AutoConfig.from_pretrained(folder))
    model.save_pretrained(
        folder / "saved"
    )  # Its files name and divide the experts otherwise than its modules.
    saved = safetensors.numpy.load_file(folder / "saved/model.safetensors")
    floats = {name: tensor for name, tensor in saved.items() if tensor.dtype == np.float32}
    shapes = dict(sorted((name, list(tensor.shape)) for name, tensor in floats.items()))
    weights = {name: weights_for(index, name, shape) for index, (name, shape) in enumerate(shapes.items())}
    safetensors.numpy.save_file(saved | weights, folder / "model.safetensors", metadata={"format": "pt"})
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
