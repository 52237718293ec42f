"""What a model needs of memory by right: from the file's own sizes, and not from what Keel says."""

from dataclasses import dataclass
from pathlib import Path

from tools.bench.programs import BenchError, run


@dataclass(frozen=True)
class Footprint:
    weight_bytes: int
    streamed_bytes: int  # What each token reads: all but an untied embedding and the other experts.
    cache_bytes_per_token: int  # In F16.

    def bound(self, cached_tokens: int) -> int:
        return round(1.1 * (self.weight_bytes + self.cache_bytes_per_token * cached_tokens) + 100e6)


def largest(by_layer: int | list[int]) -> int:
    return max(by_layer) if isinstance(by_layer, list) else by_layer


def read_footprint(keel: Path, model: Path) -> Footprint:
    rows = run(keel, "inspect", "-m", model, "-o", "json").json_rows()
    metadata = {row["name"]: row["value"] for row in rows if row["kind"] == "metadata"}
    tensors = {row["name"]: row["bytes"] for row in rows if row["kind"] == "tensor"}
    prefix = f"{metadata.get('general.architecture')}."
    keys = {name.removeprefix(prefix): value for name, value in metadata.items()}
    try:
        heads = largest(keys["attention.head_count"])
        head_size = keys["embedding_length"] // heads
        per_head = keys.get("attention.key_length", head_size) + keys.get("attention.value_length", head_size)
        layers = keys["block_count"] - sum(name.endswith(".ssm_a") for name in tensors)
        values = layers * largest(keys.get("attention.head_count_kv", heads)) * per_head
    except KeyError as failure:
        raise BenchError(f"{model} has no {prefix}{failure.args[0]}") from failure
    total = sum(tensors.values()) - tensors.get("per_layer_token_embd.weight", 0)  # That stays in the file.
    gathered = tensors.get("token_embd.weight", 0) if "output.weight" in tensors else 0
    experts = sum(size for name, size in tensors.items() if name.endswith("_exps.weight"))
    unused = (
        experts - experts * keys.get("expert_used_count", 1) // keys.get("expert_count", 1) if experts else 0
    )
    return Footprint(total, total - gathered - unused, 2 * values)
