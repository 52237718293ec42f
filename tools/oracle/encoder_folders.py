"""Tiny folders of each model that embeds or reranks. They need only NumPy, so the tests use them too."""

# mypy: disable-error-code="import-not-found"
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from tools.oracle import byte_tokenizer
from tools.oracle.noise import weight
from tools.oracle.report import write_json

QUERY = "which one?"
TEXTS = ("a", "Keel packs texts side by side.", "", "naïve 東京 " * 21)
SIZES = {
    "vocab_size": byte_tokenizer.SIZE,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 3,
    "num_attention_heads": 2,
    "max_position_embeddings": 400,
}
DECODER = {"num_key_value_heads": 1, "head_dim": 32}
MODERN = {"model_type": "modernbert", "local_attention": 10, "global_attn_every_n_layers": 2}
MODERN |= dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id", "cls_token_id", "sep_token_id"), 259)
ROBERTA = {"model_type": "xlm-roberta", "type_vocab_size": 1, "pad_token_id": 1}


@dataclass(frozen=True)
class Encoder:
    config: Mapping[str, object]
    pooling: str = ""  # A reranker has none.
    dense: Sequence[tuple[int, str, bool]] = ()  # The size, the activation, and whether there is a bias.
    normalizes: bool = True
    pair: tuple[int, int] = (1, 0)  # The separators between two texts, and the token type of the second.
    prompts: Mapping[str, object] = field(default_factory=dict)


def reranker(config: Mapping[str, object], name: str, pair: tuple[int, int]) -> Encoder:
    head = {"architectures": [f"{name}ForSequenceClassification"], "id2label": {"0": "LABEL_0"}}
    return Encoder({**config, **head}, pair=pair)


ENCODERS = {
    "bert": Encoder({"model_type": "bert"}, "mean", [(24, "activation.Tanh", True)], normalizes=False),
    "bert_cls": Encoder({"model_type": "bert", "hidden_act": "gelu_new"}, "cls"),
    "xlm_roberta": Encoder(ROBERTA, "mean"),
    "nomic_bert": Encoder({"model_type": "nomic_bert"}, "mean"),
    "modern_bert": Encoder(MODERN, "cls"),
    "qwen3_embedding": Encoder(
        {"model_type": "qwen3", **DECODER},
        "lasttoken",
        prompts={"prompts": {"query": "Query: ", "document": ""}, "default_prompt_name": "query"},
    ),
    "embedding_gemma": Encoder(
        {
            "model_type": "gemma3_text",
            **DECODER,
            "use_bidirectional_attention": True,
            "sliding_window": 12,
            "sliding_window_pattern": 2,
            "query_pre_attn_scalar": 32,
        },
        "mean",
        [(64, "linear.Identity", False), (32, "linear.Identity", False)],
    ),
    "bert_reranker": reranker({"model_type": "bert"}, "Bert", (1, 1)),
    "xlm_roberta_reranker": reranker(ROBERTA, "XLMRoberta", (2, 0)),
    "modern_bert_reranker": reranker(MODERN | {"classifier_pooling": "mean"}, "ModernBert", (1, 0)),
}


def write_safetensors(path: Path, tensors: Mapping[str, np.ndarray]) -> None:
    header, data = {}, b""
    for name, values in tensors.items():
        offsets = [len(data), len(data) + 4 * values.size]
        header[name] = {"dtype": "F32", "shape": values.shape, "data_offsets": offsets}
        data += values.astype("<f4").tobytes()
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)


def write_weights(folder: Path, shapes: Mapping[str, Sequence[int]]) -> None:
    tensors = {name: weight(index, name, shape) for index, (name, shape) in enumerate(shapes.items())}
    write_safetensors(folder / "model.safetensors", tensors)


def write_tokenizer(folder: Path, separators: int, second_type: int) -> None:
    def item(name: str, kind: int = 0) -> dict[str, object]:
        return {"Sequence" if name in "AB" else "SpecialToken": {"id": name, "type_id": kind}}

    byte_tokenizer.write_tokenizer(folder)
    bos, eos, padding = byte_tokenizer.CONTROL
    ids = {bos: byte_tokenizer.BOS, eos: byte_tokenizer.EOS}
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    for token in tokenizer["added_tokens"]:
        token.update(dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False))
    tokenizer["post_processor"] = {
        "type": "TemplateProcessing",
        "single": [item(bos), item("A"), item(eos)],
        "pair": [
            item(bos),
            item("A"),
            *[item(eos)] * separators,
            item("B", second_type),
            item(eos, second_type),
        ],
        "special_tokens": {text: {"id": text, "ids": [ids[text]], "tokens": [text]} for text in ids},
    }
    write_json(folder / "tokenizer.json", tokenizer)
    inputs = ["input_ids", "attention_mask", *["token_type_ids"] * second_type]
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "model_input_names": inputs,
        "model_max_length": 384,
    }
    write_json(folder / "tokenizer_config.json", settings | {"pad_token": padding})


def write_modules(folder: Path, encoder: Encoder) -> None:
    size = SIZES["hidden_size"]
    modules = [("Transformer", ""), ("Pooling", "1_Pooling")]
    write_json(
        folder / "1_Pooling/config.json", {"embedding_dimension": size, "pooling_mode": encoder.pooling}
    )
    for rows, activation, has_bias in encoder.dense:
        modules.append(("Dense", path := f"{len(modules)}_Dense"))
        settings = {"in_features": size, "out_features": rows, "bias": has_bias}
        write_json(
            folder / path / "config.json",
            settings | {"activation_function": f"torch.nn.modules.{activation}"},
        )
        write_weights(
            folder / path, {"linear.weight": (rows, size)} | ({"linear.bias": (rows,)} if has_bias else {})
        )
        size = rows
    modules += [("Normalize", f"{len(modules)}_Normalize")] * encoder.normalizes
    listed = [
        {"idx": index, "name": str(index), "path": path, "type": f"sentence_transformers.models.{kind}"}
        for index, (kind, path) in enumerate(modules)
    ]
    (folder / "modules.json").write_text(json.dumps(listed))
    if encoder.prompts:
        write_json(folder / "config_sentence_transformers.json", encoder.prompts)


def write_encoder(folder: Path, encoder: Encoder, shapes: Mapping[str, Sequence[int]]) -> Path:
    write_json(folder / "config.json", {**SIZES, **encoder.config})
    write_weights(folder, shapes)
    write_tokenizer(folder, *encoder.pair)
    if encoder.pooling:
        write_modules(folder, encoder)
    return folder
