"""Measures how fast servers decode their answers to real prompts, and prints a Markdown table."""

import argparse
import contextlib
import http.client
import json
import shlex
import statistics
import sys
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from tools.bench import machine, paired
from tools.bench.delay import delayed
from tools.bench.engines import KEEL, Setting
from tools.bench.programs import BenchError
from tools.bench.servers import await_health, free_port, serving

PROMPTS = Path(__file__).with_name("prompts")
PLAIN = "Keel, plain"


@dataclass(frozen=True)
class Answer:
    text: str
    rate: float
    drafted: int
    accepted: int


def ask(port: int, prompt: str, tokens: int) -> Answer:
    request = {"messages": [{"role": "user", "content": prompt}], "max_tokens": tokens, "temperature": 0}
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("POST", "/v1/chat/completions", json.dumps(request))
        reply = json.load(connection.getresponse())
    if "timings" not in reply:
        raise BenchError(f"a server has given no timings: {reply}")
    timings = reply["timings"]
    return Answer(
        reply["choices"][0]["message"]["content"],
        timings["predicted_per_second"],
        timings.get("draft_n", 0),
        timings.get("draft_n_accepted", 0),
    )


def start_settings(options: argparse.Namespace, stack: contextlib.ExitStack) -> dict[str, Setting]:
    places = {"": ("--device", "cpu")}
    if options.delay is not None:
        port = free_port()
        listen = ("--listen", f"127.0.0.1:{port}", "--device", "cpu", "-t", options.threads)
        stack.enter_context(serving(port, options.keel, "worker", *listen))
        port = stack.enter_context(delayed(port, options.delay / 1000))
        places[f", worker + {options.delay:g} ms"] = ("--rpc", f"127.0.0.1:{port}")
    settings = {}
    for place, flags in places.items():
        settings[PLAIN + place] = Setting(KEEL, options.keel, ("serve", *flags, "--spec-type", "none"))
        settings[KEEL + place] = Setting(KEEL, options.keel, ("serve", *flags))
    for name, command in options.peer:
        program, *peer_flags = shlex.split(command)
        settings[name] = Setting(name, Path(program), tuple(peer_flags))
    return settings


def compare() -> None:
    parser = argparse.ArgumentParser(prog="scripts/compare-speculation", description=__doc__)
    add = parser.add_argument
    add("model", type=paired.absolute, metavar="MODEL.gguf")
    add("--keel", type=paired.absolute, default=paired.DEFAULT_KEEL)
    add("-f", "--file", type=Path, default=PROMPTS / "rewrite.txt", help="the user's message")
    add("-n", "--generated", type=int, default=512, help="the most tokens in the answer")
    add("--peer", nargs=2, action="append", default=[], metavar=("NAME", "COMMAND"), help="a llama-server")
    add("--delay", type=float, metavar="MS", help="also use a worker with this round trip")
    add("-t", "--threads", type=int, default=2)
    add("--rounds", type=int, default=3)
    options = parser.parse_args()
    prompt = options.file.read_text(encoding="utf-8")

    answers: dict[str, list[Answer]] = defaultdict(list)
    with contextlib.ExitStack() as stack:
        # Each answer has a new server, which cannot draft from an earlier one.
        for turn, name, setting in paired.turns(start_settings(options, stack), options.rounds):
            port = free_port()
            common = ("-m", options.model, "-t", options.threads, "-c", 4096, "--port", port)
            with serving(port, setting.program, *setting.flags, *common):
                await_health(port)
                answers[name].append(ask(port, prompt, options.generated))
            print(f"round {turn + 1}, {name}: {answers[name][-1].rate:.2f}", file=sys.stderr)
    print(f"{options.model.stem} on {machine.describe(options.keel)}.\n")
    print("| Server | Tokens per second | Drafted | Accepted | Keel's plain text |")
    print("| --- | ---: | ---: | ---: | --- |")
    for name, rounds in answers.items():
        speed = paired.cell([each.rate for each in rounds], [each.rate for each in answers[PLAIN]])
        drafted = statistics.median(each.drafted for each in rounds)
        accepted = statistics.median(each.accepted for each in rounds)
        same = "yes" if all(each.text == answers[PLAIN][0].text for each in rounds) else "no"
        print(f"| {name} | {speed} | {drafted:.0f} | {accepted:.0f} | {same} |")


if __name__ == "__main__":
    sys.exit(paired.exit_status(compare))
