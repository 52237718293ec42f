"""Results as Markdown and as JSON."""

import json
import os
import platform
import re
from dataclasses import asdict, dataclass
from pathlib import Path

from tools.bench.results import Cell, Score


@dataclass(frozen=True)
class Conditions:
    hardware: str
    threads: int
    rounds: int
    repetitions: int


def describe_hardware() -> str:
    name = re.search(r"^model name\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    processors = len(os.sched_getaffinity(0))
    return f"{name[1] if name else platform.machine()}, {processors} logical CPUs, {memory / 2**30:.0f} GiB"


def score_text(score: Score | None) -> str:
    if score is None:
        return "-"
    return f"{score.rate:.2f} (`{score.flags}`)" if score.flags else f"{score.rate:.2f}"


def megabytes(count: int | None) -> str:
    return "-" if count is None else f"{count / 1e6:.0f}"


def as_markdown(cells: list[Cell], engines: list[str], conditions: Conditions) -> str:
    rows = [
        ["Model", "Test", *engines, "Ratio", "Keel's peak, MB", "Bound, MB"],
        ["---", "---", *["---:"] * (len(engines) + 3)],
    ]
    for cell in cells:
        scores, ratio = cell.scores(), cell.ratio()
        rows.append(
            [
                cell.model.name.removesuffix(".gguf").replace("|", r"\|"),
                str(cell.test),
                *(score_text(scores.get(engine)) for engine in engines),
                "-" if ratio is None else f"{ratio:.2f}",
                megabytes(cell.peak_bytes),
                megabytes(cell.bound_bytes),
            ]
        )
    caption = (
        f"Tokens per second on {conditions.hardware}; threads: {conditions.threads}.\n"
        f"Each figure is the median over alternating rounds ({conditions.rounds}) of the mean over "
        f"repetitions ({conditions.repetitions}), at the engine's best setting.\n"
        "The ratio is to the fastest peer. The bound is 1.1 x (weights + KV cache) + 100 MB.\n"
    )
    return "\n".join([caption, *(f"| {' | '.join(row)} |" for row in rows)]) + "\n"


def as_json(cells: list[Cell], conditions: Conditions) -> str:
    results = [
        {
            "model": str(cell.model),
            "test": str(cell.test),
            "best": {engine: asdict(score) for engine, score in cell.scores().items()},
            "ratio": cell.ratio(),
            "peak_bytes": cell.peak_bytes,
            "bound_bytes": cell.bound_bytes,
            "runs": [
                {"engine": setting.engine, "flags": " ".join(setting.flags), "rates": rates}
                for setting, rates in cell.rates.items()
            ],
            "failures": cell.failures(),
        }
        for cell in cells
    ]
    return json.dumps({**asdict(conditions), "results": results}, indent=2) + "\n"
