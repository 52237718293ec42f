"""Runs keel and llama.cpp."""

import json
import os
import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

CONTEXT = 512


class ProgramError(Exception):
    """A program failed, or did not print what it should."""


def run(*command: object) -> subprocess.CompletedProcess[bytes]:
    words = [str(word) for word in command]
    result = subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    if result.returncode != 0:
        ending = result.stderr.decode(errors="replace")[-1000:].strip()
        raise ProgramError(f"{' '.join(words)} ended with status {result.returncode}:\n{ending}")
    return result


@dataclass(frozen=True)
class Keel:
    path: Path
    device: str

    def compute(self, command: str, model: Path, *flags: object) -> str:
        return run(self.path, command, "-m", model, "--device", self.device, *flags).stdout.decode()

    def without_bf16_activations(self) -> "Keel":
        """The same, unless the device would round activations to BF16 for BF16 weights."""
        devices = run(self.path, "devices", "-o", "json").stdout
        if self.device == "cpu" and (b"isa=avx512-bf16" in devices or b"isa=avx512-amx" in devices):
            return Keel(self.path, "cpu:isa=avx512-vnni")
        return self

    def convert(self, model: Path, type_name: str, out: Path) -> Path:
        run(self.path, "convert", "-m", model, "--type", type_name, "--out", out)
        return out

    def tokenize(self, model: Path, text: Path) -> list[int]:
        output = run(self.path, "tokenize", "-m", model, "-f", text).stdout
        return [int(token) for token in json.loads(output)]

    def write_logits(self, model: Path, tokens: Sequence[int], out: Path) -> Path:
        self.compute("logits", model, "--tokens", ",".join(map(str, tokens)), "--out", out)
        return out

    def greedy(self, model: Path, prompt: str, count: int) -> str:
        return self.compute("run", model, "-p", prompt, "-n", count, "--temp", 0)

    def perplexity(self, model: Path, text: Path, chunks: int) -> float:
        output = self.compute(
            "perplexity", model, "-f", text, "-c", CONTEXT, "--chunks", chunks, "-o", "json"
        )
        return float(json.loads(output)["perplexity"])


def llama_program(name: str, *arguments: object) -> bytes:
    """Returns both its streams."""
    result = run(Path(os.environ["KEEL_ORACLE_LLAMA_CPP"]) / name, *arguments)
    return result.stdout + result.stderr


def llama_measure(pattern: bytes, model: Path, text: Path, chunks: int, *flags: object) -> float:
    common = ("-m", model, "-f", text, "-c", CONTEXT, "-b", CONTEXT, "--chunks", chunks, "-ngl", 0)
    figure = re.search(pattern + rb" +([0-9.]+)", llama_program("llama-perplexity", *common, *flags))
    if not figure:
        raise ProgramError(f"llama-perplexity printed no result for {model}")
    return float(figure[1])


def llama_perplexity(model: Path, text: Path, chunks: int, *flags: object) -> float:
    return llama_measure(rb"Final estimate: PPL =", model, text, chunks, *flags)
