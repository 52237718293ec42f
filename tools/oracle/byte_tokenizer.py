"""A tokenizer for random models: byte-level BPE with one merge, and a few control tokens."""

from pathlib import Path

from tools.oracle.report import write_json

CONTROL = ("<|bos|>", "<|im_end|>", "<|im_start|>")
BOS = 257
EOS = 258
SIZE = BOS + len(CONTROL)


def write_tokenizer(folder: Path) -> None:
    """The id of a byte is its value."""
    spare = iter(range(256, 512))
    letters = [chr(b if 32 < b < 127 or (b > 160 and b != 173) else next(spare)) for b in range(256)]
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
    tokenizer = {
        "added_tokens": [{"id": BOS + i, "content": text, "special": True} for i, text in enumerate(CONTROL)],
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
        "model": {
            "type": "BPE",
            "vocab": {text: index for index, text in enumerate([*letters, "qq"])},
            "merges": ["q q"],
        },
    }
    write_json(folder / "tokenizer.json", tokenizer)
    write_json(folder / "tokenizer_config.json", {"bos_token": CONTROL[0], "eos_token": CONTROL[1]})
