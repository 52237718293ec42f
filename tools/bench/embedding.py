"""Measures how many texts Keel and its peers embed in a second, in F32, and prints a Markdown table."""

# mypy: disable-error-code="import-not-found"
import argparse
import random
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from tools.bench import machine, paired
from tools.bench.programs import run

Timer = Callable[[Sequence[str]], float]
BATCH_SIZES = (8, 32)


def mixed_texts(source: Path, count: int) -> list[str]:
    """Runs of 3 to 180 words, whose lengths are log-normal around 30."""
    chance, words = random.Random(1), source.read_text().split()
    lengths = [min(max(round(chance.lognormvariate(3.4, 0.9)), 3), 180) for _ in range(count)]
    return [
        " ".join(words[(start := chance.randrange(len(words) - length)) : start + length])
        for length in lengths
    ]


def time_program(command: Sequence[object], texts: Sequence[str]) -> float:
    """The time to start and to load the model is taken off."""
    with tempfile.NamedTemporaryFile("w") as whole, tempfile.NamedTemporaryFile("w") as single:
        print("\n".join(texts), end="", file=whole, flush=True)
        print("a", end="", file=single, flush=True)
        return run(*command, "-f", whole.name).seconds - run(*command, "-f", single.name).seconds


def time_call(call: Callable[[list[str]], object], texts: Sequence[str]) -> float:
    start = time.monotonic()
    call(list(texts))
    return time.monotonic() - start


def python_peers(options: argparse.Namespace) -> dict[str, Timer]:
    """Both sort the texts by length, so that a batch has little padding."""
    import numpy as np
    import onnxruntime
    import sentence_transformers
    import torch

    torch.set_num_threads(options.threads)
    model = sentence_transformers.SentenceTransformer(
        str(options.folder), model_kwargs={"dtype": torch.float32}
    )
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = options.threads
    session = onnxruntime.InferenceSession(options.onnx, settings)

    def with_onnx(texts: list[str], batch_size: int) -> None:
        rows = sorted(model.tokenizer(texts)["input_ids"], key=len)
        for start in range(0, len(rows), batch_size):
            batch = rows[start : start + batch_size]
            ids = np.array([row + [0] * (len(batch[-1]) - len(row)) for row in batch])
            session.run(None, {"input_ids": ids, "attention_mask": np.sign(ids), "token_type_ids": 0 * ids})

    peers = {"sentence-transformers": model.encode, "ONNX Runtime": with_onnx}
    return {
        f"{name}, batches of {size}": partial(time_call, partial(call, batch_size=size))
        for name, call in peers.items()
        for size in BATCH_SIZES
    }


def measure(options: argparse.Namespace, scratch: Path) -> None:
    file, threads = scratch / "model.gguf", ("-t", options.threads)
    run(options.keel, "convert", "-m", options.folder, "--type", "f32", "--out", file)
    own = (options.keel, "embed", "-m", file, "--device", "cpu", *threads, "--out", scratch / "vectors.npy")
    timers: dict[str, Timer] = {"Keel": partial(time_program, own)}
    if options.llama_cpp:
        flags = ("-m", file, *threads, "-fa", "on", "-b", 512, "--embd-output-format", "raw")
        timers["llama.cpp"] = partial(time_program, (options.llama_cpp, *flags))
    if options.onnx:
        timers |= python_peers(options)

    texts = mixed_texts(options.text, options.count)
    rates = defaultdict(list)
    for _, name, timer in paired.turns(timers, options.rounds):
        rates[name].append(len(texts) / timer(texts))
    print(f"{machine.describe(options.keel)}; {options.threads} threads.\n")
    print("| Engine | Texts a second | Keel's ratio |\n|---|---:|---:|")
    for name, each in rates.items():
        rate = statistics.median(each)
        print(f"| {name} | {rate:.0f} | {statistics.median(rates['Keel']) / rate:.2f} |")


def compare() -> None:
    parser = argparse.ArgumentParser(prog="scripts/compare-embedding", description=__doc__)
    parser.add_argument("folder", type=paired.absolute, help="a BERT model of sentence-transformers")
    parser.add_argument("--llama-cpp", type=paired.absolute, metavar="PATH", help="its llama-embedding")
    parser.add_argument("--onnx", metavar="PATH", help="the same model in ONNX; adds both peers in Python")
    parser.add_argument(
        "--keel", type=paired.absolute, default=paired.DEFAULT_KEEL, help="default: the release build"
    )
    parser.add_argument(
        "--text", type=Path, default="/usr/share/common-licenses/GPL-3", help="to cut the texts from"
    )
    parser.add_argument("-n", "--count", type=int, default=2000, help="of texts; default: 2000")
    parser.add_argument("-t", "--threads", type=int, default=2, help="default: 2")
    parser.add_argument("--rounds", type=int, default=3, help="default: 3")
    with tempfile.TemporaryDirectory() as scratch:
        measure(parser.parse_args(), Path(scratch))


if __name__ == "__main__":
    sys.exit(paired.exit_status(compare))
