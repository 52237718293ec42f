"""Measures `keel serve` and llama-server under several clients, and prints a Markdown table."""

import argparse
import contextlib
import http.client
import json
import random
import shlex
import statistics
import sys
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from tools.bench import machine, paired
from tools.bench.engines import KEEL, Setting
from tools.bench.programs import BenchError
from tools.bench.servers import free_port, serving

PREFIX_TOKENS = 2000
# Each is one token in most vocabularies. Random ids lead to broken UTF-8, on which llama-server fails.
WORDS = "the of and to in is that for it as with was on be at by this from or an we can time new one all"
COLUMNS = ("Tokens per second", "Median first token, s", "After a new prefix, s", "After it again, s")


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


def await_health(port: int) -> None:
    while True:
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
            connection.request("GET", "/health")
            if connection.getresponse().status == 200:
                return
        time.sleep(0.2)


def measure(port: int, options: argparse.Namespace, turn: int) -> list[float]:
    chance = random.Random(turn)

    def prompt(size: int) -> str:
        return "".join(f" {word}" for word in chance.choices(WORDS.split(), k=size))

    await_health(port)
    ask(port, prompt(8), 2)
    prompts = [prompt(options.prompt) for _ in range(options.clients)]
    start = time.monotonic()
    with ThreadPoolExecutor(options.clients) as pool:
        answers = list(pool.map(lambda each: ask(port, each, options.generated), prompts))
    if any(abs(answer.prompt_tokens - options.prompt) > 1 for answer in answers):
        raise BenchError("this model's vocabulary does not have a token for each of the words")
    figures = [
        sum(answer.tokens for answer in answers) / (time.monotonic() - start),
        statistics.median(answer.first_token_seconds for answer in answers),
    ]
    prefix = prompt(PREFIX_TOKENS)
    return figures + [
        ask(port, prefix + prompt(16), 1).first_token_seconds for _ in range(2 if turn == 0 else 0)
    ]


def compare() -> None:
    parser = paired.new_parser("scripts/compare-server", __doc__)
    parser.add_argument("model", type=paired.absolute, metavar="MODEL.gguf")
    parser.add_argument("--clients", type=int, default=8)
    parser.add_argument("-t", "--threads", type=int, default=2)
    parser.set_defaults(prompt=128)
    options = parser.parse_args()
    length = max(PREFIX_TOKENS + 48, options.prompt + options.generated + 1)
    settings = {KEEL: Setting(KEEL, options.keel, ("serve", "--device", "cpu", "-c", str(length)))}
    if options.llama_cpp:
        flags = tuple(shlex.split(f"-fa on -ngl 0 -c {length * options.clients}"))
        settings["llama-server"] = Setting("llama-server", options.llama_cpp.with_name("llama-server"), flags)

    figures: dict[tuple[str, str], list[float]] = defaultdict(list)
    for turn, name, setting in paired.turns(settings, options.rounds):
        port = free_port()
        common = ("-m", options.model, "-t", options.threads, "-np", options.clients, "--port", port)
        with serving(port, setting.program, *setting.flags, *common):
            measured = measure(port, options, turn)
        print(f"round {turn + 1}, {name}: {[round(figure, 2) for figure in measured]}", file=sys.stderr)
        for column, figure in zip(COLUMNS, measured, strict=False):
            figures[name, column].append(figure)
    print(f"{options.model.stem} on {machine.describe(options.keel)}; {options.clients} clients.\n")
    print("| Server |", " | ".join(COLUMNS), "|\n| --- |" + " ---: |" * len(COLUMNS))
    for name in settings:
        print(
            f"| {name} |",
            " | ".join(f"{statistics.median(figures[name, column]):.2f}" for column in COLUMNS),
            "|",
        )


if __name__ == "__main__":
    sys.exit(paired.exit_status(compare))
