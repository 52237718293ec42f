"""Compares Keel's speed with llama.cpp's and ik_llama.cpp's, and checks its resident memory.

Give peers that were compiled for this machine. The exit status is 1 if Keel is behind the fastest
peer in any test, if it breaks the memory bound, or if any run fails.
"""

import argparse
import shutil
import sys
from pathlib import Path

from tools.bench import engines, report
from tools.bench.engines import KEEL, BenchError, Setting, Test
from tools.bench.results import Cell

DEFAULT_KEEL = Path(__file__).resolve().parents[2] / "build/release/bin/keel"


def count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number")
    return int(text)


def counts(text: str) -> list[int]:
    return [count(part) for part in text.split(",")]


def positive(text: str) -> int:
    if count(text) == 0:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def program(text: str) -> str:
    if not shutil.which(text):
        raise argparse.ArgumentTypeError(f"{text} is not a program that can be run; build it first")
    return text


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/compare", description=__doc__)
    add = parser.add_argument
    add("models", nargs="+", type=Path, metavar="MODEL", help="GGUF files")
    add("--llama-cpp", type=program, metavar="PATH", help="its llama-bench; run with -fa 1 and -fa 0")
    add("--ik-llama-cpp", type=program, metavar="PATH", help="its llama-bench; run with -rtr 0 and -rtr 1")
    add("--keel", type=program, default=str(DEFAULT_KEEL), metavar="PATH", help="default: the release build")
    add("--keel-flags", default="", metavar="TEXT", help="such as --keel-flags='--device cpu:isa=avx2'")
    add("-t", "--threads", type=positive, default=2, metavar="N", help="default: 2")
    add("-p", "--prompt", type=counts, default="512", metavar="N,...", help="0 for none; default: 512")
    add("-n", "--generate", type=counts, default="128", metavar="N,...", help="0 for none; default: 128")
    add("-d", "--depth", type=counts, default="0", metavar="N,...", help="tokens already cached; default: 0")
    add("-r", "--repetitions", type=positive, default=2, metavar="N", help="in each run; default: 2")
    add("--rounds", type=positive, default=3, metavar="N", help="runs of each setting; default: 3")
    add("-o", "--output", choices=("md", "json"), default="md", help="default: md")
    add("--json", type=argparse.FileType("w"), metavar="FILE", help="also write the results here as JSON")
    arguments = parser.parse_args()
    if not arguments.llama_cpp and not arguments.ik_llama_cpp:
        parser.error("give a peer with --llama-cpp or --ik-llama-cpp")
    if not any(arguments.prompt + arguments.generate):
        parser.error("-p 0 -n 0 leaves nothing to measure")
    return arguments


def run_cell(cell: Cell, settings: list[Setting], keel: str, conditions: report.Conditions) -> None:
    """Every other round runs backwards, so that a drift in the machine's speed favours nobody."""
    for number in range(conditions.rounds):
        for setting in reversed(settings) if number % 2 else settings:
            if setting in cell.errors:
                continue
            try:
                if setting.engine == KEEL and cell.bound_bytes is None:
                    cell.bound_bytes = engines.read_footprint(keel, cell.model).bound(cell.test.context)
                sample = engines.measure(
                    setting, cell.model, cell.test, conditions.threads, conditions.repetitions
                )
            except BenchError as failure:
                cell.errors[setting] = str(failure)
                continue
            if sample is None:
                continue
            cell.rates.setdefault(setting, []).append(sample.rate)
            if setting.engine == KEEL:
                cell.peak_bytes = max(cell.peak_bytes or 0, sample.peak_bytes)
            name = " ".join([setting.engine, *setting.flags])
            print(f"{cell.model.name}, {cell.test}, {name}: {sample.rate:.2f}", file=sys.stderr)


def main() -> int:
    arguments = parse_arguments()
    settings = [engines.keel_setting(arguments.keel, arguments.keel_flags)]
    if arguments.llama_cpp:
        settings += engines.llama_cpp_settings(arguments.llama_cpp)
    if arguments.ik_llama_cpp:
        settings += engines.ik_llama_cpp_settings(arguments.ik_llama_cpp)
    sizes = [(size, 0) for size in arguments.prompt if size] + [
        (0, size) for size in arguments.generate if size
    ]
    cells = [
        Cell(model, Test(prompt, generated, depth))
        for model in arguments.models
        for depth in arguments.depth
        for prompt, generated in sizes
    ]
    conditions = report.Conditions(
        report.describe_hardware(), arguments.threads, arguments.rounds, arguments.repetitions
    )
    for cell in cells:
        run_cell(cell, settings, arguments.keel, conditions)

    names = list(dict.fromkeys(setting.engine for setting in settings))
    as_json = report.as_json(cells, conditions)
    print(as_json if arguments.output == "json" else report.as_markdown(cells, names, conditions), end="")
    if arguments.json:
        with arguments.json as file:
            file.write(as_json)
    failures = [failure for cell in cells for failure in cell.failures()]
    for failure in failures:
        print(failure, file=sys.stderr)
    return 1 if failures else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
