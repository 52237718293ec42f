"""Measures two ranks of one thread against two threads, checks the forecast, and prints a Markdown table."""

import argparse
import contextlib
import statistics
import sys
from collections import defaultdict
from pathlib import Path

from tools.bench import machine, paired
from tools.bench.alternation import contestant
from tools.bench.engines import KEEL, LLAMA_CPP, Measurement, Setting, Trial
from tools.bench.namespaces import two_hosts
from tools.bench.programs import run
from tools.bench.servers import free_port, rpc_server_in, serving

THREADS = "Keel, two threads"
SPLIT = ("-sm", "tensor")
MPI_OPTIONS = ("--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "--mca", "pml", "ob1")
PATIENCE = ("--rpc-timeout", 600)  # A stopped rank is not lost.

Rates = dict[tuple[str, str], list[float]]


def link_name(gigabits: float | None) -> str:
    return "MPI, TCP between namespaces" + (f" at {gigabits:g} Gbit/s" if gigabits else "")


def start_settings(options: argparse.Namespace, stack: contextlib.ExitStack) -> dict[str, Setting]:
    def job(*launcher: str) -> Setting:
        return Setting(KEEL, options.keel, (*SPLIT, "--device", "cpu"), (*launcher, *MPI_OPTIONS, "-n", "2"))

    def server(*command: object) -> str:
        port = free_port()
        stack.enter_context(serving(port, *(str(word).replace("PORT", str(port)) for word in command)))
        return f"127.0.0.1:{port}"

    worker = (options.keel, "worker", "--listen", "127.0.0.1:PORT", "--device", "cpu", "-t", 1)
    settings = {
        THREADS: Setting(KEEL, options.keel, ("--device", "cpu")),
        "one process": Setting(KEEL, options.keel, (*SPLIT, "--device", "cpu/cpu")),
        "MPI, shared memory": job("mpirun", "--mca", "btl", "self,vader"),
    }
    if options.namespaces:
        for gigabits in (None, *options.link):
            launcher = stack.enter_context(two_hosts(gigabits))
            settings[link_name(gigabits)] = job(*launcher, "--leave-session-attached")
    workers = ",".join(server(*worker) for _ in range(2))
    settings["two workers"] = Setting(KEEL, options.keel, (*SPLIT, "--rpc", workers))
    if options.llama_cpp:
        program = rpc_server_in(options.llama_cpp.parent)
        servers = ",".join(server(program, "-p", "PORT", "-t", 1) for _ in range(2))
        flags = ("-fa", "1", *SPLIT, "--rpc", servers, "-ngl", "999")
        settings["llama.cpp, two rpc-servers"] = Setting(LLAMA_CPP, options.llama_cpp, flags)
    return settings


def forecast(options: argparse.Namespace, gigabits: float, two_threads: list[float]) -> list[float]:
    """For two ranks that each have half the speed of two threads."""

    def predictions(*rates: object) -> list[dict[str, float]]:
        link = ("--link-bandwidth", gigabits, "--link-latency", options.latency)
        common = ("-m", options.model, "--ranks", 2, "-ub", options.prompt, "-o", "json")
        rows = run(options.keel, "plan", *common, *link, *rates).json_rows()
        return [row for row in rows if row["kind"] == "prediction"]

    compute, memory = 1000, 100
    prompt, decode = predictions("--compute", compute, "--memory-bandwidth", memory)
    rates = (
        *("--compute", compute * two_threads[0] / 2 / prompt["one_rank_tokens_s"]),
        *("--memory-bandwidth", memory * two_threads[1] / 2 / decode["one_rank_tokens_s"]),
    )
    return [row["tokens_s"] for row in predictions(*rates)]


def alternate(settings: dict[str, Setting], trial: Trial, rounds: int, model: Path) -> Rates:
    """Keel's rates for a trial of one test."""
    (test,) = trial.tests()
    rows = 2 * (rounds + 1)
    sizes = [",".join([str(size)] * (rows if size else 1)) for size in (trial.prompt, trial.generated)]
    flags = ("-m", model, "-p", sizes[0], "-n", sizes[1], "-r", 1, "-o", "jsonl", *PATIENCE)
    rates: Rates = defaultdict(list)
    with contextlib.ExitStack() as stack:
        running = {}
        for name, setting in settings.items():
            start = (*setting.launcher, setting.program, "bench", "-t", 2 if name == THREADS else 1)
            running[name] = stack.enter_context(contestant((*start, *setting.flags, *flags)))
        for turn, name, _ in paired.turns(settings, rounds):
            rates[name, test].append(running[name].next_rate())
            print(f"round {turn + 1}, {name}, {test}: {rates[name, test][-1]:.1f}", file=sys.stderr)
    return rates


def report(settings: dict[str, Setting], options: argparse.Namespace) -> None:
    trial = Trial(options.prompt, options.generated)
    own = {name: setting for name, setting in settings.items() if setting.engine == KEEL}
    rates = alternate(own, Trial(prompt=trial.prompt), options.rounds, options.model)
    rates |= alternate(own, Trial(generated=trial.generated), options.decode_rounds, options.model)
    for name in settings.keys() - own.keys():
        for test, rate in Measurement(settings[name], options.model, 1, 1).take(trial).rates.items():
            rates[name, test] = [rate] * len(rates[THREADS, test])
    two_threads = [statistics.median(rates[THREADS, test]) for test in trial.tests()]
    links = {link_name(gigabits): gigabits for gigabits in options.link}
    print(f"{options.model.stem} on {machine.describe(options.keel)}.\n")
    print("| Two ranks of one thread |", " | ".join(trial.tests()), "| Predicted |")
    print("| --- | ---: | ---: | ---: |")
    for name in settings:
        cells = [name, *(paired.cell(rates[name, test], rates[THREADS, test]) for test in trial.tests())]
        predicted = forecast(options, links[name], two_threads) if name in links else []
        print("|", " | ".join([*cells, " / ".join(f"{rate:.1f}" for rate in predicted)]), "|")


def compare() -> None:
    parser = paired.new_parser("scripts/compare-tensor", __doc__)
    parser.add_argument("model", type=paired.absolute, metavar="MODEL.gguf")
    parser.add_argument("--namespaces", action="store_true", help="also over TCP; takes root and iproute2")
    parser.add_argument("--link", type=float, nargs="*", default=[1], help="slower cables, in Gbit/s")
    parser.add_argument("--latency", type=float, default=10, help="of a cable, for the forecast, in µs")
    parser.add_argument("--decode-rounds", type=int, default=60, help="they are shorter than a prompt's")
    parser.set_defaults(prompt=128, generated=8, rounds=15)
    options = parser.parse_args()
    with contextlib.ExitStack() as stack:
        report(start_settings(options, stack), options)


if __name__ == "__main__":
    sys.exit(paired.exit_status(compare))
