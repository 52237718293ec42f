"""Compares Keel's speed with llama.cpp's and ik_llama.cpp's, and checks its resident memory.

Give peers that were compiled for this machine, each with its llama-batched-bench beside it for
--sequences, and ik_llama.cpp with its llama-sweep-bench for -d. The exit status is 1 if Keel is
behind the fastest peer in any test, if it breaks the memory bound, or if a run fails.
"""

import argparse
import shutil
import sys
from pathlib import Path

from tools.bench import engines, machine, report, results
from tools.bench.engines import FIRST_TOKEN, KEEL, Measurement, Setting, Trial
from tools.bench.footprint import read_footprint
from tools.bench.paired import DEFAULT_KEEL
from tools.bench.programs import BenchError
from tools.bench.results import Cell, Conditions

BATCH_DEPTH = 128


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


def program(text: str) -> Path:
    if not (found := shutil.which(text)):
        raise argparse.ArgumentTypeError(f"{text} is not a program that can be run; build it first")
    return Path(found).absolute()


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/compare", description=__doc__)
    add = parser.add_argument
    add("models", nargs="+", type=Path, metavar="MODEL", help="GGUF files")
    add("--llama-cpp", type=program, metavar="PATH", help="its llama-bench")
    add("--ik-llama-cpp", type=program, metavar="PATH", help="its llama-bench; run with -rtr 0 and -rtr 1")
    add("--keel", type=program, default=str(DEFAULT_KEEL), metavar="PATH", help="default: the release build")
    add("--keel-flags", default="", metavar="TEXT", help="such as --keel-flags='--device cpu:isa=avx2'")
    add("-t", "--threads", type=positive, default=2, metavar="N", help="default: 2")
    add("-p", "--prompt", type=count, default=512, metavar="N", help="0 for none; default: 512")
    add("-n", "--generate", type=count, default=128, metavar="N", help="0 for none; default: 128")
    add("-d", "--depth", type=counts, default="0", metavar="N,...", help="tokens already cached; default: 0")
    add("--sequences", type=positive, default=1, metavar="N", help="also generate in N sequences together")
    add("--first-token", action="store_true", help="also time a process from its start to one token")
    add("-r", "--repetitions", type=positive, default=2, metavar="N", help="in each run; default: 2")
    add("--rounds", type=positive, default=3, metavar="N", help="runs of each setting; default: 3")
    add("-o", "--output", choices=("md", "json"), default="md", help="default: md")
    add("--publish", type=Path, metavar="PAGE", help="update this page's tables and chart")
    arguments = parser.parse_args()
    if not arguments.llama_cpp and not arguments.ik_llama_cpp:
        parser.error("give a peer with --llama-cpp or --ik-llama-cpp")
    if not (arguments.prompt or arguments.generate or arguments.first_token):
        parser.error("-p 0 -n 0 leaves nothing to measure")
    return arguments


def list_trials(arguments: argparse.Namespace) -> list[Trial]:
    trials = [Trial()] if arguments.first_token else []
    if arguments.prompt or arguments.generate:
        trials += [Trial(arguments.prompt, arguments.generate, depth) for depth in arguments.depth]
    if arguments.sequences > 1 and arguments.generate:
        trials.append(Trial(0, arguments.generate, BATCH_DEPTH, arguments.sequences))
    return trials


def run_trial(
    model: Path, trial: Trial, settings: list[Setting], arguments: argparse.Namespace
) -> list[Cell]:
    """Every other round runs backwards, so that a drift in the machine's speed favours nobody."""
    cells = [Cell(model.name.removesuffix(".gguf"), test, arguments.repetitions) for test in trial.tests()]
    try:
        footprint = read_footprint(arguments.keel, model)
        for cell in cells:
            cell.bound_bytes = footprint.bound(trial.cached_tokens)
    except (BenchError, OSError) as failure:
        cells[0].errors.append(str(failure))
        return cells

    for _ in range(arguments.rounds):
        for setting in settings:
            flags = " ".join(setting.flags)
            try:
                if trial.tests() == [FIRST_TOKEN]:
                    machine.warm_up(model)
                sample = Measurement(setting, model, arguments.threads, arguments.repetitions).take(trial)
                # The bandwidth drifts too, so it is probed right after each of Keel's runs.
                if setting.engine == KEEL and trial.generated and not trial.depth:
                    bandwidth = machine.read_bandwidth(arguments.keel, arguments.threads)
                    cells[-1].bandwidth_rates.append(round(bandwidth / footprint.streamed_bytes, 3))
            except BenchError as failure:
                cells[0].errors.append(str(failure))
                continue
            for cell in cells:
                cell.add(setting.engine, flags, round(sample.rates[cell.test], 4))
                if setting.engine == KEEL:
                    cell.peak_bytes = max(cell.peak_bytes, sample.peak_bytes)
            print(f"{model.name}, {setting.engine} {flags}: {sample.rates}", file=sys.stderr)
        settings = settings[::-1]
    return cells


def main() -> int:
    arguments = parse_arguments()
    settings = [engines.keel_setting(arguments.keel, arguments.keel_flags)]
    if arguments.llama_cpp:
        settings += engines.llama_cpp_settings(arguments.llama_cpp)
    if arguments.ik_llama_cpp:
        settings += engines.ik_llama_cpp_settings(arguments.ik_llama_cpp)
    if arguments.publish:
        from tools.bench import publish  # It loads Matplotlib, which nothing else needs.

        publish.split_page(arguments.publish)
    flags = f"; Keel with {arguments.keel_flags}" if arguments.keel_flags else ""
    conditions = Conditions(machine.describe(arguments.keel) + flags, arguments.threads)

    cells: list[Cell] = []
    for model in arguments.models:
        for trial in list_trials(arguments):
            cells += run_trial(model.absolute(), trial, settings, arguments)
            if arguments.publish:
                publish.update(arguments.publish, [cell for cell in cells if cell.ratio()], conditions)

    print((results.to_json if arguments.output == "json" else report.as_markdown)(cells, conditions), end="")
    failures = [failure for cell in cells for failure in dict.fromkeys(cell.failures())]
    for failure in failures:
        print(failure, file=sys.stderr)
    return 1 if failures else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except BenchError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)
