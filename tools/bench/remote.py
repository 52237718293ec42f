"""Measures what a worker on loopback costs, for Keel and for llama.cpp, and prints a Markdown table."""

import argparse
import contextlib
import statistics
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from tools.bench import machine, paired
from tools.bench.delay import delayed
from tools.bench.engines import FIRST_TOKEN, KEEL, LLAMA_CPP, Measurement, Setting, Trial
from tools.bench.servers import free_port, rpc_server_in, serving

LOCAL = "Keel, local"


def start_settings(options: argparse.Namespace, stack: contextlib.ExitStack) -> dict[str, Setting]:
    def worker(*flags: object) -> int:
        port = free_port()
        listen = ("--listen", f"127.0.0.1:{port}", "--device", "cpu", "-t", options.threads)
        return stack.enter_context(serving(port, options.keel, "worker", *listen, *flags))

    def client(port: int, *flags: str) -> Setting:
        return Setting(KEEL, options.keel, ("--rpc", f"127.0.0.1:{port}", *flags))

    secret = ("--token-file", stack.enter_context(tempfile.TemporaryDirectory()) + "/token")
    plain = worker()
    settings = {
        LOCAL: Setting(KEEL, options.keel, ("--device", "cpu")),
        "Keel, worker": client(plain),
        "Keel, worker with TLS": client(worker(*secret), *secret),
    }
    for milliseconds in options.delay:
        port = stack.enter_context(delayed(plain, milliseconds / 1000))
        settings[f"Keel, worker + {milliseconds:g} ms"] = client(port)
    if options.llama_cpp:
        port = free_port()
        server = rpc_server_in(options.llama_cpp.parent)
        stack.enter_context(serving(port, server, "-p", port, "-t", options.threads))
        flags = ("-fa", "1", "--rpc", f"127.0.0.1:{port}", "-ngl", "999")
        settings["llama.cpp, rpc-server"] = Setting(LLAMA_CPP, options.llama_cpp, flags)
    return settings


def report(model: Path, settings: dict[str, Setting], options: argparse.Namespace) -> None:
    trial = Trial(options.prompt, options.generated)
    rates: dict[tuple[str, str], list[float]] = defaultdict(list)
    for turn, name, setting in paired.turns(settings, options.rounds):
        print(f"{model.stem}: round {turn + 1}, {name}", file=sys.stderr)
        measurement = Measurement(setting, model, options.threads, options.repetitions)
        machine.warm_up(model)
        for test, rate in (measurement.take(Trial()).rates | measurement.take(trial).rates).items():
            rates[name, test].append(rate)
    for name in settings:
        cells = [model.stem, name]
        cells += [paired.cell(rates[name, test], rates[LOCAL, test]) for test in trial.tests()]
        cells.append(f"{model.stat().st_size * statistics.median(rates[name, FIRST_TOKEN]) / 1e6:.0f}")
        print("|", " | ".join(cells), "|", flush=True)


def compare() -> None:
    parser = paired.new_parser("scripts/compare-remote", __doc__)
    parser.add_argument("models", nargs="+", type=paired.absolute, metavar="MODEL.gguf")
    parser.add_argument("--delay", type=float, nargs="*", default=[1, 20], help="added per round trip, in ms")
    parser.add_argument("-t", "--threads", type=int, default=2)
    parser.add_argument("-r", "--repetitions", type=int, default=1)
    options = parser.parse_args()
    with contextlib.ExitStack() as stack:
        settings = start_settings(options, stack)
        tests = Trial(options.prompt, options.generated).tests()
        print(f"{machine.describe(options.keel)}; {options.threads} threads.\n")
        print("| Model | Where |", " | ".join(tests), "| Load, MB/s |")
        print("| --- | --- |" + " ---: |" * (len(tests) + 1))
        for model in options.models:
            report(model, settings, options)


if __name__ == "__main__":
    sys.exit(paired.exit_status(compare))
