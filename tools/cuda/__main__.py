"""Prints what can be counted about the CUDA kernels without a card. Fails if a product exceeds its bounds.

The counts come from the stand-in and from the machine code. They are no timings.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

from tools.cuda.machine_code import instructions_per_weight, registers

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build/release"
MODULES = BUILD / "src/kernels/cuda"
MOST_TRAFFIC = 1.2
MOST_FOR_EXPERTS = 1.3

Run = dict[str, Any]


def table(header: str, rows: list[str]) -> None:
    print(f"| {header} |\n|{'---|' * (header.count('|') + 1)}")
    print("".join(f"| {row} |\n" for row in rows))


def instructions(run: Run, architecture: int) -> float:
    """Those of all lanes, idle ones too, for all weights that the run uses."""
    return float(
        sum(
            weights * instructions_per_weight(MODULES, launch["kernel"], architecture, tiles)
            for launch in run["launches"]
            for tiles, weights in launch["lane_weights"]
        )
    )


def report_products(runs: list[Run], architecture: int) -> list[str]:
    rows, failures = [], []
    for run in runs:
        last = run["launches"][-1]
        traffic = sum(launch["weight_bytes"] for launch in run["launches"]) / run["bytes"]
        rows.append(
            f"{run['type']} | {run['tokens']} | {run['name']} | {traffic:.2f} | "
            f"{instructions(run, architecture) / run['weights']:.2f} | "
            f"{registers(MODULES, last['kernel'], architecture)} | {last['blocks']} | {len(run['launches'])}"
        )
        if not 1 <= traffic <= MOST_TRAFFIC:
            failures.append(
                f"{run['type']}, {run['tokens']} tokens, {run['name']}: a traffic of {traffic:.2f}"
            )
    table("Type | Tokens | Product | Traffic | Instructions per weight | Registers | Blocks | Launches", rows)

    rows = []
    for dense in (run for run in runs if run["name"] == "dense"):
        alike = [run for run in runs if (run["type"], run["tokens"]) == (dense["type"], dense["tokens"])]
        experts = [run for run in alike if run is not dense]
        own = sum(instructions(run, architecture) for run in experts) / sum(run["weights"] for run in experts)
        ratio = own / (instructions(dense, architecture) / dense["weights"])
        rows.append(f"{dense['type']} | {dense['tokens']} | {ratio:.2f}")
        if ratio > MOST_FOR_EXPERTS:
            failures.append(
                f"{dense['type']}, {dense['tokens']} tokens: experts take {ratio:.2f} times as much"
            )
    table("Type | Tokens | Instructions per weight, experts / dense", rows)
    return failures


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/count-cuda", description=__doc__)
    parser.add_argument("--types", default="Q4_K", help="default: %(default)s")
    parser.add_argument("--tokens", default="1,2,8,9,32,64", help="default: %(default)s")
    parser.add_argument("--sm", type=int, default=90, help="whose machine code is read; default: %(default)s")
    parser.add_argument("models", nargs="*", help="whose launches are counted; default: generated ones")
    args = parser.parse_args()
    command = [str(BUILD / "tests/cuda/counts/keel_cuda_counts"), args.types, args.tokens, *args.models]
    counted = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    if counted.returncode != 0:
        sys.exit(counted.returncode)
    runs = [json.loads(line) for line in counted.stdout.splitlines()]

    failures = report_products([run for run in runs if "type" in run], args.sm)
    table(
        "Layer | Kernel | Registers | Blocks",
        [
            f"{run['name']} | {launch['kernel']} | "
            f"{registers(MODULES, launch['kernel'], args.sm)} | {launch['blocks']}"
            for run in runs
            if "type" not in run and "model" not in run
            for launch in run["launches"]
        ],
    )
    table(
        "Model | Launches for one token",
        [f"{run['model']} | {len(run['launches'])}" for run in runs if "model" in run],
    )
    if failures:
        sys.exit("\n".join(failures))


if __name__ == "__main__":
    main()
