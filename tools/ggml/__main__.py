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
from tools.ggml.ops import check_ops
from tools.ggml.peers import Peers
from tools.ggml.record import record_all

ROOT = Path(__file__).resolve().parents[2]


def rpc_flags(*ports: int) -> tuple[object, ...]:
    return ("--rpc", ",".join(f"127.0.0.1:{port}" for port in ports), "-ngl", 999) if ports else ()


def check_perplexity(peers: Peers, model: Path, text: Path) -> None:
    def perplexity(flash: str, workers: int) -> float:
        with contextlib.ExitStack() as stack:
            ports = [stack.enter_context(peers.worker()) for _ in range(workers)]
            flags = ("-m", model, "-f", text, "-c", 512, "--chunks", 4, "-fa", flash, "-t", peers.threads)
            output = run(peers.llama_cpp / "llama-perplexity", *rpc_flags(*ports), *flags)
        found = re.search(r"PPL = ([\d.]+)", output.text + output.diagnostics)
        if not found:
            raise BenchError(f"{output.command} printed no perplexity")
        return float(found[1])

    for flash in ("on", "off"):
        local, *remote = (perplexity(flash, workers) for workers in (0, 1, 2))
        print(
            f"flash attention {flash}: {local} locally, {remote[0]} on one worker, {remote[1]} on two",
            flush=True,
        )
        if not all(abs(value / local - 1) <= 0.005 for value in remote):
            raise BenchError("a perplexity differs by more than 0.5%")


def compare_speed(peers: Peers, model: Path, rounds: int) -> None:
    def rates(server: contextlib.AbstractContextManager[int], flash: int) -> list[float]:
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
        "--llama-cpp", type=path, default=Path(), help="the folder of its programs and rpc-server"
    )
    parser.add_argument("--protocol", default="ggml-4.0.0", help="the dialect that they speak")
    parser.add_argument("--device", default="cpu", help="what the workers serve")
    parser.add_argument("-t", "--threads", type=int, default=len(os.sched_getaffinity(0)))
    commands = parser.add_subparsers(dest="command", required=True)
    ops = commands.add_parser("ops", help="ggml's own tests of the ops")
    ops.add_argument("program", type=path, help="test-backend-ops")
    ops.add_argument("ops", nargs="*", help="default: all that a worker accepts")
    perplexity = commands.add_parser("perplexity", help="locally, on one worker and on two")
    perplexity.add_argument("model", type=path)
    perplexity.add_argument("text", type=path)
    speed = commands.add_parser("speed", help="llama-bench through a worker and through rpc-server")
    speed.add_argument("model", type=path)
    speed.add_argument("--rounds", type=int, default=3)
    commands.add_parser("record", help="the traffic that the tests replay")
    options = parser.parse_args()

    peers = Peers(options.keel, options.llama_cpp, options.protocol, options.device, options.threads)
    if options.command == "ops":
        check_ops(peers, options.program, options.ops)
    elif options.command == "perplexity":
        check_perplexity(peers, options.model, options.text)
    elif options.command == "speed":
        compare_speed(peers, options.model, options.rounds)
    else:
        record_all(peers, ROOT / "tests/integration/ggml/recorded.tar.xz")


if __name__ == "__main__":
    sys.exit(exit_status(main))
