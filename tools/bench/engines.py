"""How each engine's benchmark programs are called."""

import shlex
from dataclasses import dataclass
from pathlib import Path

from tools.bench.programs import BenchError, Output, run

KEEL = "Keel"
LLAMA_CPP = "llama.cpp"
IK_LLAMA_CPP = "ik_llama.cpp"
FIRST_TOKEN = "first token"


@dataclass(frozen=True)
class Trial:
    """What one process measures: a prompt and a generation, each after `depth` tokens.

    With several sequences, only the generation. With neither, the time from start to first token.
    """

    prompt: int = 0
    generated: int = 0
    depth: int = 0
    sequences: int = 1

    @property
    def cached_tokens(self) -> int:
        return (self.depth + max(self.prompt, self.generated, 1)) * self.sequences

    def name(self, kind: str) -> str:
        """The name of its test "pp" or "tg"."""
        sequences = f" x{self.sequences}" if self.sequences > 1 else ""
        depth = f" @ d{self.depth}" if self.depth else ""
        return f"{kind}{self.prompt if kind == 'pp' else self.generated}{sequences}{depth}"

    def tests(self) -> list[str]:
        sizes = {"pp": self.prompt, "tg": self.generated}
        return [self.name(kind) for kind, size in sizes.items() if size] or [FIRST_TOKEN]


@dataclass(frozen=True)
class Setting:
    """An engine with one choice of flags."""

    engine: str
    program: Path
    flags: tuple[str, ...] = ()
    launcher: tuple[str, ...] = ()


def keel_setting(program: Path, flags: str) -> Setting:
    return Setting(KEEL, program, tuple(shlex.split(flags)))


def llama_cpp_settings(program: Path) -> list[Setting]:
    return [Setting(LLAMA_CPP, program, ("-fa", "1"))]


def ik_llama_cpp_settings(program: Path) -> list[Setting]:
    return [Setting(IK_LLAMA_CPP, program, ("-fa", "1", "-rtr", value)) for value in "01"]


@dataclass(frozen=True)
class Sample:
    rates: dict[str, float]  # By test, in tokens per second.
    peak_bytes: int


@dataclass(frozen=True)
class Measurement:
    setting: Setting
    model: Path
    threads: int
    repetitions: int

    def take(self, trial: Trial) -> Sample:
        engine = self.setting.engine
        if trial.tests() == [FIRST_TOKEN]:
            cold = ("-w", 0) if engine == IK_LLAMA_CPP else ("--no-warmup",)
            output = self.bench("-p", 1, "-n", 0, "-r", 1, *cold)
            return Sample({FIRST_TOKEN: 1 / output.seconds}, output.peak_bytes)
        if engine != KEEL and trial.sequences > 1:
            return self.batched(trial)
        if engine == IK_LLAMA_CPP and trial.depth:
            return self.sweep(trial)
        return self.plain(trial)

    def bench(self, *flags: object) -> Output:
        layers = () if "-ngl" in self.setting.flags else ("-ngl", 0)
        start = ("bench",) if self.setting.engine == KEEL else layers
        common = ("-m", self.model, "-t", self.threads, "-o", "json")
        return run(*self.setting.launcher, self.setting.program, *start, *self.setting.flags, *common, *flags)

    def plain(self, trial: Trial) -> Sample:
        depth = ("-d", trial.depth) if trial.depth else ()
        sequences = ("-npl", trial.sequences) if trial.sequences > 1 else ()
        output = self.bench(
            "-r", self.repetitions, "-p", trial.prompt, "-n", trial.generated, *depth, *sequences
        )
        rates = [row.get("avg_ts") for row in output.json_rows() if row.get("n_threads") == self.threads]
        return self.sample(trial, rates, output)

    def sibling(self, name: str, *flags: object) -> Output:
        """One of the peer's other programs, which spell the same flags differently."""
        repack = ("-rtr",) if self.setting.flags[-2:] == ("-rtr", "1") else ()
        common = ("-m", self.model, "-t", self.threads, "-tb", self.threads, "-ngl", 0, "-fa", "on", *repack)
        return run(self.setting.program.with_name(name), *common, *flags)

    def batched(self, trial: Trial) -> Sample:
        context = (trial.depth + trial.generated + 255) // 256 * 256 * trial.sequences
        sizes = ("-npp", trial.depth, "-ntg", trial.generated, "-npl", trial.sequences)
        output = self.sibling("llama-batched-bench", "-c", context, *sizes)
        return self.sample(trial, [output.last_table_row().get("S_TG t/s")], output)

    def sweep(self, trial: Trial) -> Sample:
        """ik_llama.cpp's llama-bench has no depth. This program goes there in steps of one prompt."""
        step = trial.prompt or min(trial.depth, 512)
        if trial.depth % step or trial.generated > step:
            raise BenchError(f"{IK_LLAMA_CPP} needs -d in steps of {step}, and -n within one")
        sizes = ("-c", trial.depth + step, "-ub", step, "-n", trial.generated or 1)
        output = self.sibling("llama-sweep-bench", *sizes, "--sweep-stride", trial.depth // step)
        row = output.last_table_row()
        columns = {"S_PP t/s": trial.prompt, "S_TG t/s": trial.generated}
        rates = [
            row.get(column) for column, size in columns.items() if size and row.get("N_KV") == trial.depth
        ]
        return self.sample(trial, rates, output)

    def sample(self, trial: Trial, rates: list[float | None], output: Output) -> Sample:
        valid = [rate for rate in rates if isinstance(rate, int | float) and rate > 0]
        if len(valid) != len(trial.tests()):
            raise BenchError(f"{output.command} did not report each test once, with {self.threads} threads")
        return Sample(dict(zip(trial.tests(), valid, strict=True)), output.peak_bytes)
