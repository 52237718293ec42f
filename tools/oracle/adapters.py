"""LoRA adapters on the tiny models, against PEFT."""

# mypy: disable-error-code="import-not-found"
import re
from pathlib import Path

import peft
import torch
import transformers

from tools.oracle import tiny
from tools.oracle.configs import CONFIGS
from tools.oracle.programs import Keel
from tools.oracle.reference import Reference, nmse
from tools.oracle.report import Report

# Keel refuses the first. transformers reads the weights of the others directly, so PEFT does not adapt them.
LEFT_OUT = ("kv_b_proj", "mamba.out_proj", "mixer.out_proj", "shared_expert_gate")


def check(name: str, keel: Keel, scratch: Path, report: Report) -> None:
    folder, adapter = scratch / name, scratch / f"{name}-adapter"
    tiny.write_model(folder, CONFIGS[name])
    reference = Reference(folder)
    kinds = (torch.nn.Linear, transformers.pytorch_utils.Conv1D)
    modules = [
        path
        for path, module in reference.model.named_modules()
        if (isinstance(module, kinds) or path.endswith(("embed_tokens", "wte")))
        and not path.endswith(LEFT_OUT)
    ]
    experts = [
        path for path, _ in reference.model.named_parameters() if re.search(r"\.experts\.\w+_proj$", path)
    ]
    torch.manual_seed(1)
    config = peft.LoraConfig(
        r=4,
        lora_alpha=1,
        target_modules="|".join(modules),
        target_parameters=experts or None,
        rank_pattern={"q_proj": 6},
        alpha_pattern={"down_proj": 3},
        init_lora_weights=False,
    )
    reference.model = peft.get_peft_model(reference.model, config).eval()
    reference.model.save_pretrained(adapter)
    out = scratch / "logits.npy"
    keel.compute(
        "logits", folder, "--lora", adapter, "--tokens", ",".join(map(str, tiny.TOKENS)), "--out", out
    )
    report.add_nmse(f"tiny {name} with an adapter, logits", nmse(out, reference.logits(tiny.TOKENS)))
