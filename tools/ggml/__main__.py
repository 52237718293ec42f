"""Runs llama.cpp's programs, and ggml's tests, on Keel workers."""

import argparse
import contextlib
import os
import re
import statistics
import sys
from pathlib import Path

from tools.bench.paired import exit_status
from tools.bench.programs import BenchError, run
from tools.ggml.dialect import check_dialect
from tools.ggml.families import check_families
from tools.ggml.ops import check_ops
from tools.ggml.peers import Peers, Server, rpc_flags
from tools.ggml.record import record_all
from tools.ggml.server import check_server

ROOT = Path(__file__).resolve().parents[2]


def check_perplexity(peers: Peers, model: Path, text: Path) -> None:
    def perplexity(flash: str, workers: int, split: str) -> float:
        with contextlib.ExitStack() as stack:
            ports = [stack.enter_context(peers.worker()) for _ in range(workers)]
            flags = ("-m", model, "-f", text, "-c", 512, "--chunks", 4, "-t", peers.threads, "-fit", "off")
            output = run(
                peers.llama_cpp / "llama-perplexity", *rpc_flags(*ports), *flags, "-fa", flash, "-sm", split
            )
        found = re.search(r"PPL = ([\d.]+)", output.text + output.diagnostics)
        if not found:
            raise BenchError(f"{output.command} printed no perplexity")
        return float(found[1])

    for flash, splits in (("on", ("layer", "tensor")), ("off", ("layer",))):  # A tensor split needs it.
        local = perplexity(flash, 0, "layer")
        for split in splits:
            remote = [perplexity(flash, workers, split) for workers in (1, 2)]
            print(
                f"-fa {flash} -sm {split}: {local} locally, {remote[0]} on one worker, {remote[1]} on two",
                flush=True,
            )
            if not all(abs(value / local - 1) <= 0.005 for value in remote):
                raise BenchError("a perplexity differs by more than 0.5%")


def compare_speed(peers: Peers, model: Path, rounds: int) -> None:
    def rates(server: Server, flash: int) -> list[float]:
        with server as port:
            flags = ("-m", model, "-fa", flash, "-p", 256, "-n", 32, "-r", 1, "-t", 1, "-o", "json")
            return [
                row["avg_ts"]
                for row in run(peers.llama_cpp / "llama-bench", *rpc_flags(port), *flags).json_rows()
            ]

    print("| Flash attention | Test | Keel | rpc-server | Ratio |\n|---|---|---:|---:|---:|")
    for flash in (1, 0):
        pairs = [(rates(peers.worker(), flash), rates(peers.rpc_server(), flash)) for _ in range(rounds)]
        for i, test in enumerate(("pp256", "tg32")):
            own, theirs = (statistics.median(pair[side][i] for pair in pairs) for side in (0, 1))
            ratio = statistics.median(first[i] / second[i] for first, second in pairs)
            print(
                f"| {'on' if flash else 'off'} | {test} | {own:.1f} | {theirs:.1f} | {ratio:.2f} |",
                flush=True,
            )


def main() -> None:
    def path(text: str) -> Path:
        return Path(text).absolute()

    parser = argparse.ArgumentParser(prog="scripts/check-ggml", description=__doc__)
    parser.add_argument("--keel", type=path, default=ROOT / "build/release/bin/keel")
    parser.add_argument(
        "--llama-cpp", type=path, default=Path(), help="the folder of its programs, with ggml-rpc-server"
    )
    parser.add_argument("--protocol", default="ggml", help="the dialect that they speak")
    parser.add_argument("--device", default="cpu", help="what the workers serve")
    parser.add_argument("-t", "--threads", type=int, default=len(os.sched_getaffinity(0)))
    commands = parser.add_subparsers(dest="command", required=True)
    ops = commands.add_parser("ops", help="ggml's own tests of the ops")
    ops.add_argument("program", type=path, help="test-backend-ops")
    ops.add_argument("ops", nargs="*", help="default: all that a worker accepts")
    ops.add_argument("--count", type=int, help="how many cases must pass in all")
    perplexity = commands.add_parser("perplexity", help="locally, on one worker and on two")
    perplexity.add_argument("model", type=path)
    perplexity.add_argument("text", type=path)
    speed = commands.add_parser("speed", help="llama-bench through a worker and through rpc-server")
    speed.add_argument("model", type=path)
    speed.add_argument("--rounds", type=int, default=3)
    server = commands.add_parser("server", help="four conversations at once with llama-server")
    server.add_argument("model", type=path)
    models = commands.add_parser("models", help="write a tiny model of each family")
    models.add_argument("folder", type=path)
    families = commands.add_parser("families", help="the logits of those models, locally and on workers")
    families.add_argument("folder", type=path)
    families.add_argument("names", nargs="*", help="default: all")
    record = commands.add_parser("record", help="the traffic for those models, which the tests replay")
    record.add_argument("folder", type=path)
    dialect = commands.add_parser("dialect", help="how a source tree differs from the newest dialect")
    dialect.add_argument("tree", type=path, help="of ggml or llama.cpp")
    options = parser.parse_args()

    peers = Peers(options.keel, options.llama_cpp, options.protocol, options.device, options.threads)
    if options.command == "ops":
        check_ops(peers, options.program, options.ops, options.count)
    elif options.command == "perplexity":
        check_perplexity(peers, options.model, options.text)
    elif options.command == "speed":
        compare_speed(peers, options.model, options.rounds)
    elif options.command == "server":
        check_server(peers, options.model)
    elif options.command == "models":
        from tools.ggml.models import write_models  # Only this command needs PyTorch.

        write_models(options.keel, options.folder)
    elif options.command == "families":
        found = sorted(options.folder.rglob("*.gguf"))
        check_families(peers, [model for model in found if not options.names or model.stem in options.names])
    elif options.command == "record":
        record_all(peers, options.folder, ROOT / "tests/integration/ggml/recorded-10.tar.xz")
    else:
        check_dialect(options.tree)


if __name__ == "__main__":
    sys.exit(exit_status(main))
