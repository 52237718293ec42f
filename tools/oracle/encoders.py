"""Embeddings, scores and their tokenizers, against sentence-transformers and `tokenizers`."""

# mypy: disable-error-code="import-not-found"
import json
from collections.abc import Sequence
from pathlib import Path

import huggingface_hub
import numpy as np
import safetensors.numpy
import sentence_transformers
import tokenizers
import torch
import transformers

from tools.oracle.encoder_folders import ENCODERS, QUERY, SIZES, TEXTS, write_encoder
from tools.oracle.programs import Keel
from tools.oracle.report import Report, write_json

PUBLISHED = (
    "sentence-transformers/all-MiniLM-L6-v2",
    "cross-encoder/ms-marco-MiniLM-L6-v2",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "intfloat/e5-small-v2",
)
SAMPLES = (
    "A keel keeps a boat upright.",
    "Crème brûlée, naïve İstanbul, Straße and cafe\u0301 — ΟΔΟΣ",
    "東京タワーは333mです。한국어 문장, ﬁ ① \uff46\uff55\uff4c\uff4c",
    "  tabs\tand\u00a0spaces  👩‍👩‍👧 🙂🙂 \u200bzero-width, don't $5+3=8 ",
    "Überraschungsmomentaufnahme " + "x" * 101,
)
MOST_ERROR = 1e-5


def reference(folder: Path, texts: Sequence[str], query: str | None) -> np.ndarray:
    """One text at a time, so that there is no padding."""
    if query is None:
        model = sentence_transformers.SentenceTransformer(str(folder), model_kwargs={"dtype": torch.float32})
        return np.asarray(model.encode(list(texts), batch_size=1))
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    classifier = transformers.AutoModelForSequenceClassification.from_pretrained(folder, dtype=torch.float32)
    with torch.no_grad():
        return np.concatenate(
            [classifier(**tokenizer([query], [text], return_tensors="pt")).logits for text in texts]
        )


def compare(
    folder: Path, texts: Sequence[str], query: str | None, keel: Keel, out: Path, report: Report
) -> np.ndarray:
    """Returns the reference's values. The error of scores is relative to the largest."""
    expected = reference(folder, texts, query)
    flags = [word for text in texts for word in ("-p", text)] + ([] if query is None else ["--query", query])
    for model in (folder, keel.convert(folder, "f32", out.with_suffix(".gguf"))):
        keel.compute("embed", model, "--no-escape", *flags, "--out", out)
        error = float(np.abs(np.load(out) - expected).max() / max(np.abs(expected).max(), 1))
        subject = f"{out.stem} as a {'folder' if model.is_dir() else 'GGUF file'}"
        report.add(subject, error <= MOST_ERROR, f"largest error {error:.1e} (limit {MOST_ERROR:.0e})")
    return expected


def seven_digits(rows: np.ndarray) -> list[list[float]]:
    return [[float(f"{value:.7g}") for value in row] for row in rows]


def check_tiny(name: str, keel: Keel, scratch: Path, report: Report, record: Path | None) -> None:
    encoder, folder = ENCODERS[name], scratch / f"encoder-{name}"
    write_json(folder / "config.json", {**SIZES, **encoder.config})
    loader = transformers.AutoModel if encoder.pooling else transformers.AutoModelForSequenceClassification
    loader.from_config(transformers.AutoConfig.from_pretrained(folder)).save_pretrained(scratch / "saved")
    saved = safetensors.numpy.load_file(scratch / "saved/model.safetensors")
    shapes = {key: list(saved[key].shape) for key in sorted(saved)}
    write_encoder(folder, encoder, shapes)
    expected = compare(
        folder, TEXTS, None if encoder.pooling else QUERY, keel, scratch / f"{name}.npy", report
    )
    if record:
        write_json(record / f"encoders/{name}.json", {"tensors": shapes, "values": seven_digits(expected)})


def check_published(
    name: str, text: Path, keel: Keel, scratch: Path, report: Report, record: Path | None
) -> None:
    folder = Path(huggingface_hub.snapshot_download(name, allow_patterns=["*.json", "model.safetensors"]))
    label = Path(name).name
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.no_truncation()
    tokenizer.no_padding()
    for sample in (*SAMPLES, text.read_text()):
        (scratch / "text").write_text(sample)
        is_same = keel.tokenize(folder, scratch / "text") == tokenizer.encode(sample).ids
        report.add(f"{label}, ids", is_same, json.dumps(sample[:24]))
    query = SAMPLES[0] if name.startswith("cross-encoder") else None
    expected = compare(folder, SAMPLES, query, keel, scratch / f"{label}.npy", report)
    if record and name in PUBLISHED[:2]:
        ids = [tokenizer.encode(sample).ids for sample in SAMPLES]
        values = {
            "model": name,
            "texts": SAMPLES,
            "query": query,
            "ids": ids,
            "values": seven_digits(expected[:, :16]),
        }
        write_json(record / f"encoders/{label}.json", values)
