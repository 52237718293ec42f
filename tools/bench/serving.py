"""Measures `keel serve` and llama-server under several clients, and prints a Markdown table."""

import argparse
import contextlib
import http.client
import json
import random
import statistics
import sys
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from tools.bench import machine, paired
from tools.bench.engines import KEEL, Setting
from tools.bench.programs import BenchError
from tools.bench.servers import await_health, free_port, serving

# Each is one token in most vocabularies. Random ids lead to broken UTF-8, on which llama-server fails.
WORDS = "the of and to in is that for it as with was on be at by this from or an we can time new one all"


@dataclass(frozen=True)
class Answer:
    first_token_seconds: float
    tokens: int
    prompt_tokens: int


def ask(port: int, prompt: str, tokens: int) -> Answer:
    request = {"prompt": prompt, "max_tokens": tokens, "ignore_eos": True, "temperature": 0, "stream": True}
    request["stream_options"] = {"include_usage": True}
    start = time.monotonic()
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("POST", "/v1/completions", json.dumps(request))
        chunks = [
            (time.monotonic(), json.loads(line[6:]))
            for line in connection.getresponse()
            if line.startswith(b"data: {")
        ]
    if not chunks or (chunks[-1][1].get("usage") or {}).get("completion_tokens") != tokens:
        raise BenchError(f"a server has not given {tokens} tokens: {chunks[-1:]}")
    return Answer(chunks[0][0] - start, tokens, chunks[-1][1]["usage"]["prompt_tokens"])


def measure(port: int, options: argparse.Namespace, clients: int, seed: int) -> tuple[float, float]:
    """Returns the generated tokens per second of the whole time, and the median time to a first token."""
    chance = random.Random(seed * 1000 + clients)

    def prompt(size: int) -> str:
        return "".join(f" {word}" for word in chance.choices(WORDS.split(), k=size))

    ask(port, prompt(8), 2)
    prompts = [prompt(options.prompt) for _ in range(clients)]
    start = time.monotonic()
    with ThreadPoolExecutor(clients) as pool:
        answers = list(pool.map(lambda each: ask(port, each, options.generated), prompts))
    if any(abs(answer.prompt_tokens - options.prompt) > 1 for answer in answers):
        raise BenchError("this model's vocabulary does not have a token for each of the words")
    rate = sum(answer.tokens for answer in answers) / (time.monotonic() - start)
    return rate, statistics.median(answer.first_token_seconds for answer in answers)


def compare() -> None:
    parser = paired.new_parser("scripts/compare-server", __doc__)
    parser.add_argument("model", type=paired.absolute, metavar="MODEL.gguf")
    parser.add_argument("--clients", type=int, nargs="+", default=[2, 4, 8])
    parser.add_argument("-t", "--threads", type=int, default=2)
    parser.set_defaults(prompt=128)
    options = parser.parse_args()
    slots = max(options.clients)
    length = max(options.prompt + options.generated + 1, 512)
    # Answers to random words repeat themselves, which would flatter speculation.
    keel_flags = ("serve", "--device", "cpu", "--spec-type", "none", "-c", str(length))
    settings = {KEEL: Setting(KEEL, options.keel, keel_flags)}
    if options.llama_cpp:
        flags = ("-fa", "on", "-ngl", "0", "-c", str(length * slots))
        settings["llama-server"] = Setting("llama-server", options.llama_cpp.with_name("llama-server"), flags)

    figures: dict[tuple[int, str], list[tuple[float, float]]] = defaultdict(list)
    for turn, name, setting in paired.turns(settings, options.rounds):
        port = free_port()
        common = ("-m", options.model, "-t", options.threads, "-np", slots, "--port", port)
        with serving(port, setting.program, *setting.flags, *common):
            await_health(port)
            for clients in options.clients:
                figures[clients, name].append(measured := measure(port, options, clients, turn))
                print(f"round {turn + 1}, {name}, {clients} clients: {measured}", file=sys.stderr)
    print(f"{options.model.stem} on {machine.describe(options.keel)}.\n")
    print("| Clients | Server | Tokens per second | Median first token, s |\n| ---: | --- | ---: | ---: |")
    for (clients, name), rounds in sorted(figures.items()):
        rate, wait = map(statistics.median, zip(*rounds, strict=True))
        print(f"| {clients} | {name} | {rate:.1f} | {wait:.1f} |")


if __name__ == "__main__":
    sys.exit(paired.exit_status(compare))
