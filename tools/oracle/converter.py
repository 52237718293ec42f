"""What Keel makes of the files that llama.cpp's converter writes."""
# mypy: disable-error-code="import-not-found"

import json
import sys
from pathlib import Path

from tools.oracle import tiny
from tools.oracle.configs import CONFIGS
from tools.oracle.converted import NOT_IN_LLAMA_CPP, WITHIN_LLAMA_CPP
from tools.oracle.programs import Keel
from tools.oracle.reference import Reference, nmse
from tools.oracle.report import Report, write_json

# The converter knows the 35B's architecture only under the name of its forerunner.
ARCHITECTURES = {"Qwen4MoeForCausalLM": "Qwen4ExpForCausalLM"}
# It needs these fields, which transformers does not.
USUAL: dict[str, dict[str, object]] = {
    "gpt2": {"n_ctx": 64},
    "glm4_flash": {"scoring_func": "sigmoid"},
    "nemotron_h": {"mamba_d_head": 16},
    "nemotron_h_moe": {"mamba_d_head": 16},
}


def convert(source: Path, folder: Path, out: Path) -> None:
    """Without a vocabulary, since the converter takes only published ones."""
    sys.path[:0] = [str(source), str(source / "gguf-py")]
    import gguf
    from conversion import get_model_class

    config = json.loads((folder / "config.json").read_text())
    model_class = get_model_class(config["architectures"][0])
    model_class.no_mtp = True
    vocabulary = {str(token): token for token in range(config["vocab_size"])}
    write_json(folder / "tokenizer.json", {"model": {"vocab": vocabulary}, "added_tokens": []})
    # Read through transformers, Qwen4's layer types get names that the converter does not know, and a dense
    # Nemotron H gets fields that make the converter look for experts.
    is_dense_nemotron = "-" in config.get("hybrid_override_pattern", "")
    if is_dense_nemotron:
        config = {key: value for key, value in config.items() if "expert" not in key}
    own = {"hparams": config} if "indexer_budget" in config or is_dense_nemotron else {}
    model = model_class(folder, gguf.LlamaFileType.ALL_F32, out, **own)
    writer = getattr(model, "impl", model)

    def set_vocab() -> None:
        writer.gguf_writer.add_tokenizer_model("none")
        writer.gguf_writer.add_vocab_size(config["vocab_size"])

    writer.set_vocab = set_vocab
    model.write()


def check(name: str, source: Path, keel: Keel, scratch: Path, report: Report) -> None:
    folder = scratch / name / "for-converter"
    config = CONFIGS[name] | WITHIN_LLAMA_CPP.get(name, {}) | USUAL.get(name, {})
    if "text_config" in config or name in NOT_IN_LLAMA_CPP:
        return
    tiny.write_model(folder, config)
    expected = Reference(folder).logits(tiny.TOKENS)
    saved = json.loads((folder / "saved/config.json").read_text())
    architecture = saved["architectures"][0]
    write_json(
        folder / "config.json",
        saved | config | {"architectures": [ARCHITECTURES.get(architecture, architecture)]},
    )
    convert(source, folder, folder / "model.gguf")
    actual = keel.write_logits(folder / "model.gguf", tiny.TOKENS, scratch / "logits.npy")
    report.add_nmse(f"tiny {name}, from llama.cpp's converter", nmse(actual, expected))
