"""Asks llama-server questions in all four of its slots at once, with the model on a worker."""

import json
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tools.bench.programs import BenchError
from tools.bench.servers import await_health, free_port, serving
from tools.ggml.peers import Peers, rpc_flags

# Each answer must name what it is asked for, and nothing that belongs in another slot.
CAPITALS = {"France": "Paris", "Japan": "Tokyo", "Italy": "Rome", "Egypt": "Cairo"}


def converse(port: int, country: str) -> list[str]:
    """The second question comes after the slots' cells have been interleaved."""
    messages, answers = [], []
    for question in (
        f"What is the capital of {country}? Describe it.",
        "Which city was that? Name it again.",
    ):
        messages.append({"role": "user", "content": question})
        body = json.dumps({"messages": messages, "temperature": 0, "max_tokens": 48}).encode()
        with urllib.request.urlopen(
            f"http://127.0.0.1:{port}/v1/chat/completions", body, timeout=600
        ) as reply:
            answers.append(json.load(reply)["choices"][0]["message"]["content"])
        messages.append({"role": "assistant", "content": answers[-1]})
    return answers


def check_server(peers: Peers, model: Path) -> None:
    port = free_port()
    flags = ("-m", model, "--port", port, "-c", 4096, "-np", len(CAPITALS), "-kvu", "-t", 1, "-fit", "off")
    with (
        peers.worker() as worker,
        serving(port, peers.llama_cpp / "llama-server", *rpc_flags(worker), *flags),
        ThreadPoolExecutor(len(CAPITALS)) as pool,
    ):
        await_health(port)
        conversations = list(pool.map(lambda country: converse(port, country), CAPITALS))
    for capital, answers in zip(CAPITALS.values(), conversations, strict=True):
        for answer in answers:
            print(repr(answer))
            if [city for city in CAPITALS.values() if city in answer] != [capital]:
                raise BenchError(f"that answer is not about {capital} alone")
