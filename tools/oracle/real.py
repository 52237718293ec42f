"""Published models: token ids, logits and greedy text by transformers, and perplexity by llama.cpp."""

# mypy: disable-error-code="import-not-found"
from functools import cached_property
from pathlib import Path

import huggingface_hub
import tokenizers

from tools.oracle.programs import Keel, llama_perplexity
from tools.oracle.reference import VERSION, Reference, nmse
from tools.oracle.report import Report, rounded, write_json

PROMPTS = ("The capital of France is", "Once upon a time, in a small village", "def fibonacci(n):")
GREEDY_TOKENS = 32
LOGIT_TOKENS = 256
RECORDED_STRIDE = 1499  # Of the vocabulary's logits.
MAX_PERPLEXITY_GAP = 0.005
AWKWARD_TEXT = (
    "  It's 12345.6½ o'CLOCK,\r\n\t\tnai\u0308ve café 中文 привет 🦙\u200d🔥\u00a0\u3000!\x04! "
    "<|endoftext|> <|im_end|>\n\n  "
)


def find(name: str) -> Path:
    """A folder, or the hub's model of that name."""
    if Path(name).is_dir():
        return Path(name)
    config = huggingface_hub.hf_hub_download(name, "config.json")
    for file in ("model.safetensors", "tokenizer.json", "tokenizer_config.json", "generation_config.json"):
        huggingface_hub.hf_hub_download(name, file)
    return Path(config).parent


class Published:
    """A model's folder, and what transformers makes of it."""

    def __init__(self, name: str) -> None:
        self.label = Path(name).name
        self.folder = find(name)
        self.reference = Reference(self.folder)
        self.tokenizer = tokenizers.Tokenizer.from_file(str(self.folder / "tokenizer.json"))

    def encode(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text).ids)

    @cached_property
    def continuations(self) -> dict[str, str]:
        return {
            prompt: self.tokenizer.decode(self.reference.greedy(self.encode(prompt), GREEDY_TOKENS))
            for prompt in PROMPTS
        }


def record(model: Published, hub_name: str, folder: Path) -> None:
    tokens = model.encode(PROMPTS[0])
    rows = model.reference.logits(tokens)[:, ::RECORDED_STRIDE]
    values = {
        "oracle": VERSION,
        "model": hub_name,
        "text": AWKWARD_TEXT,
        "text_tokens": model.encode(AWKWARD_TEXT),
        "tokens": tokens,
        "stride": RECORDED_STRIDE,
        "logits": {str(position): rounded(row) for position, row in enumerate(rows)},
        "greedy_tokens": GREEDY_TOKENS,
        "greedy": model.continuations,
    }
    write_json(folder / "hub_model.json", values)


def check_outputs(model: Published, text: Path, keel: Keel, scratch: Path, report: Report) -> None:
    sample = text.read_text(encoding="utf-8") + AWKWARD_TEXT
    sample_file = scratch / "sample.txt"
    sample_file.write_bytes(sample.encode())
    tokens = model.encode(sample)
    same = keel.tokenize(model.folder, sample_file) == tokens
    report.add(f"{model.label}, token ids", same, f"{len(tokens)} compared")

    expected = model.reference.logits(tokens[:LOGIT_TOKENS])
    converted = keel.convert(model.folder, "f32", scratch / "model.gguf")
    forms = (("F32 GGUF", converted, keel), ("folder", model.folder, keel.without_bf16_activations()))
    for form, path, engine in forms:
        actual = engine.write_logits(path, tokens[:LOGIT_TOKENS], scratch / "logits.npy")
        report.add_nmse(f"{model.label}, logits of the {form} on {engine.device}", nmse(actual, expected))
        for prompt, wanted in model.continuations.items():
            got = keel.greedy(path, prompt, GREEDY_TOKENS)
            detail = repr(prompt) if got == wanted else f"{got!r} is not {wanted!r}"
            report.add(f"{model.label}, greedy text of the {form}", got == wanted, detail)


def check_perplexity(
    model: Published, text: Path, chunks: int, keel: Keel, scratch: Path, report: Report
) -> None:
    """For F16 only: quantizing moves perplexity either way, so KL divergence is the check for that."""
    converted = keel.convert(model.folder, "f16", scratch / "model.gguf")
    ours = keel.perplexity(converted, text, chunks)
    theirs = llama_perplexity(converted, text, chunks)
    gap = abs(ours / theirs - 1)
    detail = f"Keel {ours:.4f}, llama.cpp {theirs:.4f}, {gap:.2%} apart (limit {MAX_PERPLEXITY_GAP:.1%})"
    report.add(f"{model.label}, f16 perplexity", gap <= MAX_PERPLEXITY_GAP, detail)
