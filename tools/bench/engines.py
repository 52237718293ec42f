"""How each engine's benchmark program is called, and what it answers."""

import json
import os
import shlex
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

KEEL = "Keel"
Row = dict[str, Any]


class BenchError(Exception):
    """A program failed, or its answer makes no sense."""


@dataclass(frozen=True)
class Test:
    """One of llama-bench's tests: a prompt or a generation, after `depth` tokens."""

    prompt: int = 0
    generated: int = 0
    depth: int = 0

    @property
    def context(self) -> int:
        return self.depth + self.prompt + self.generated

    def __str__(self) -> str:
        name = f"pp{self.prompt}" if self.prompt else f"tg{self.generated}"
        return f"{name} @ d{self.depth}" if self.depth else name


@dataclass(frozen=True)
class Setting:
    """An engine with one choice of flags."""

    engine: str
    program: tuple[str, ...]
    flags: tuple[str, ...] = ()
    has_depth_flag: bool = True

    def test_flags(self, test: Test) -> list[str] | None:
        """None if this engine cannot run the test."""
        sizes = ["-p", str(test.prompt), "-n", str(test.generated)]
        if not test.depth:
            return sizes
        if self.has_depth_flag:
            return [*sizes, "-d", str(test.depth)]
        # ik_llama.cpp's -gp times a generation after an untimed prompt, and has no twin for prompts.
        return None if test.prompt else ["-p", "0", "-n", "0", "-gp", f"{test.depth},{test.generated}"]


def keel_setting(program: str, flags: str) -> Setting:
    return Setting(KEEL, (program, "bench"), tuple(shlex.split(flags)))


def llama_cpp_settings(program: str) -> list[Setting]:
    return [Setting("llama.cpp", (program, "-ngl", "0"), ("-fa", value)) for value in "10"]


def ik_llama_cpp_settings(program: str) -> list[Setting]:
    return [
        Setting("ik_llama.cpp", (program, "-ngl", "0"), ("-fa", "1", "-rtr", value), has_depth_flag=False)
        for value in "01"
    ]


def run_json(command: list[str]) -> tuple[list[Row], int]:
    """The rows that a command prints with `-o json`, and its peak resident memory in bytes."""
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        try:
            process = subprocess.Popen(
                [*command, "-o", "json"], stdin=subprocess.DEVNULL, stdout=output, stderr=errors
            )
        except OSError as failure:
            raise BenchError(f"cannot run {command[0]}: {failure.strerror}") from failure
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        errors.seek(0)
        text = output.read().decode(errors="replace")
        last_words = " ".join(errors.read().decode(errors="replace").strip().splitlines()[-3:])
    if process.returncode != 0:
        raise BenchError(f"{shlex.join(command)} ended with status {process.returncode}: {last_words}")
    try:
        rows: list[Row] = json.loads(text)
    except ValueError as failure:
        raise BenchError(f"{shlex.join(command)} printed no JSON: {text[:80]!r}") from failure
    return rows, usage.ru_maxrss * 1024


@dataclass(frozen=True)
class Sample:
    rate: float  # Tokens per second.
    peak_bytes: int


def measure(setting: Setting, model: Path, test: Test, threads: int, repetitions: int) -> Sample | None:
    """Runs one test in a process of its own; None if the engine has no such test."""
    test_flags = setting.test_flags(test)
    if test_flags is None:
        return None
    common = ["-m", str(model), "-t", str(threads), "-r", str(repetitions)]
    command = [*setting.program, *setting.flags, *common, *test_flags]
    rows, peak_bytes = run_json(command)
    match rows:
        case [{"avg_ts": float(rate) | int(rate), "n_threads": used}] if rate > 0 and used == threads:
            return Sample(rate, peak_bytes)
    raise BenchError(f"{shlex.join(command)} did not report one test with {threads} threads")


@dataclass(frozen=True)
class Footprint:
    """What a model needs in memory by right."""

    weight_bytes: int
    cache_bytes_per_token: int

    def bound(self, context: int) -> int:
        return round(1.1 * (self.weight_bytes + self.cache_bytes_per_token * context) + 100e6)


def read_footprint(keel: str, model: Path) -> Footprint:
    """From the file's own sizes, with an F16 cache, and not from what Keel says that it allocated."""
    rows, _ = run_json([keel, "inspect", "-m", str(model)])
    metadata = {row["name"]: row["value"] for row in rows if row["kind"] == "metadata"}
    prefix = f"{metadata.get('general.architecture')}."
    keys = {name.removeprefix(prefix): value for name, value in metadata.items()}
    try:
        heads = keys["attention.head_count"]
        head_size = keys["embedding_length"] // heads
        per_head = keys.get("attention.key_length", head_size) + keys.get("attention.value_length", head_size)
        values = keys["block_count"] * keys.get("attention.head_count_kv", heads) * per_head
    except KeyError as failure:
        raise BenchError(f"{model} has no {prefix}{failure.args[0]}") from failure
    return Footprint(sum(row["bytes"] for row in rows if row["kind"] == "tensor"), 2 * values)
