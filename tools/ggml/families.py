"""Compares llama.cpp's logits for tiny models on workers with those that it computes itself."""

import array
import contextlib
import tempfile
from pathlib import Path

from tools.bench.programs import BenchError, run
from tools.ggml.peers import Peers, rpc_flags

# Its 41 tokens go in batches of 8, so that caches and states carry over, and the last batch is one token.
PROMPT = "The keel of a ship runs from bow to stern"
# ggml's CPU rounds to F16 in attention and in GELU, and Keel does not.
TOLERANCE = 1e-5
# Each has the number of workers, and the values of -fa and -sm.
SETTINGS = {
    "one worker": (1, "on", "layer"),
    "-fa off": (1, "off", "layer"),
    "two, -sm layer": (2, "on", "layer"),
    "two, -sm tensor": (2, "on", "tensor"),
}


def outputs_for(prompt: str, peers: Peers, model: Path, *flags: object) -> list[float]:
    is_encoder = model.parent.name == "encoders"
    kind = ("--embedding", "--embd-normalize", -1) if is_encoder else ("-ub", 8)
    with tempfile.TemporaryDirectory() as folder:
        common = ("-m", model, "-p", prompt, "-c", 256, "-t", 1, "-fit", "off", *kind)
        run(peers.llama_cpp / "llama-debug", *flags, *common, "--save-logits", "--logits-output-dir", folder)
        saved = Path(folder) / f"llamacpp-{model.stem}{'-embeddings' if is_encoder else ''}.bin"
        return array.array("f", saved.read_bytes()).tolist()


def outputs(peers: Peers, model: Path, *flags: object) -> list[float]:
    """The last token's logits, an encoder's vector, or a reranker's scores."""
    if not model.stem.endswith("reranker"):
        return outputs_for(PROMPT, peers, model, *flags)
    # A single score may be near 0, where a relative error means little.
    # Behind a score, llama-debug saves junk.
    return [outputs_for(prompt, peers, model, *flags)[0] for prompt in (PROMPT, *PROMPT.split())]


def error_of(peers: Peers, model: Path, flash: str, *flags: object) -> float:
    """The normalized mean squared error."""
    expected = outputs(peers, model, "-fa", flash, *rpc_flags())
    actual = outputs(peers, model, "-fa", flash, *flags)
    errors = sum((a - b) ** 2 for a, b in zip(actual, expected, strict=True))
    return errors / sum(b * b for b in expected)


def runs_on_ggml(peers: Peers, model: Path, count: int, flash: str, split: str) -> bool:
    """llama.cpp cannot load some of the models, or cannot split them by tensor."""
    with contextlib.ExitStack() as stack, contextlib.suppress(BenchError):
        ports = [stack.enter_context(peers.rpc_server()) for _ in range(count)]
        outputs(peers, model, "-fa", flash, *rpc_flags(*ports), "-sm", split)
        return True
    return False


def check_families(peers: Peers, models: list[Path]) -> None:
    failures = []
    passed = 0
    print("| Model | " + " | ".join(SETTINGS) + " |\n|---|" + "---:|" * len(SETTINGS))
    with peers.worker() as first, peers.worker() as second:
        for model in models:
            cells = []
            for name, (count, flash, split) in SETTINGS.items():
                try:
                    error = error_of(peers, model, flash, *rpc_flags(*(first, second)[:count]), "-sm", split)
                except BenchError as failure:
                    is_fault = runs_on_ggml(peers, model, count, flash, split)
                    cells.append("failed" if is_fault else "not in llama.cpp")
                    failures += [f"{model.stem}, {name}: {failure}"] if is_fault else []
                    continue
                cells.append(f"{error:.1e}")
                if error <= TOLERANCE:
                    passed += 1
                else:
                    failures.append(f"{model.stem}, {name}: the error is above {TOLERANCE}")
            print(f"| {model.stem} | " + " | ".join(cells) + " |", flush=True)
    if failures or not passed:
        raise BenchError("\n".join(failures) or "no model ran")
    print(f"{passed} runs agree")
