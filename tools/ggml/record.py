"""Records llama.cpp's traffic on tiny models, for the tests to replay.

A recording is the requests to a Keel worker, each followed by its response, if it has one, as both are on the
wire. Each HELLO starts a new connection. The tensors that the client reads are those of ggml's own server.
"""

import contextlib
import io
import os
import socket
import struct
import tarfile
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from unittest import mock

from tools.bench.programs import BenchError, run
from tools.ggml.peers import Peers, Server, rpc_flags

GETS = (8, 19)
UNANSWERED = (4, 5, 6, 10, 12, 16, 17, 18, 21, 22)
TWO_SEQUENCES = ("-c", 512, "-npp", 9, "-ntg", 3, "-npl", 2, "-t", 1, "-fit", "off")
AS_A_SERVER = ("-fa", "on", "-kvu")  # llama-server's defaults. The two sequences' cells are interleaved.

# Every model is recorded with AS_A_SERVER. These are recorded with other flags as well.
VARIANTS = {
    "flash-off": (("-fa", "off"), ("llama", "gpt_oss", "deepseek2", "qwen4")),
    "streams": (("-fa", "on", "-no-kvu"), ("llama", "gemma4", "qwen35")),
    "q8_0-cache": ((*AS_A_SERVER, "-ctk", "q8_0", "-ctv", "q8_0"), ("qwen35",)),
    "tensor-split": ((*AS_A_SERVER, "-sm", "tensor"), ("llama", "qwen3moe", "lfm2")),
}

Exchange = tuple[bytes, bytes]


def read_frame(stream: io.BufferedReader) -> bytes:
    length = stream.read(8)
    return length + stream.read(struct.unpack("<Q", length)[0])


def pass_on(client: socket.socket, port: int, exchanges: list[Exchange]) -> None:
    with client, socket.create_connection(("127.0.0.1", port)) as server:
        server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with client.makefile("rb") as requests, server.makefile("rb") as responses:
            while command := requests.read(1):
                request = command + read_frame(requests)
                server.sendall(request)
                response = b"" if command[0] in UNANSWERED else read_frame(responses)
                exchanges.append((request, response))
                client.sendall(response)


@contextlib.contextmanager
def relay(port: int, exchanges: list[Exchange]) -> Iterator[int]:
    """Gives a port that leads to this one. It takes one connection at a time, as the client makes them."""
    with socket.create_server(("127.0.0.1", 0)) as listener:

        def serve() -> None:
            with contextlib.suppress(OSError):
                while True:
                    pass_on(listener.accept()[0], port, exchanges)

        thread = threading.Thread(target=serve)
        thread.start()
        try:
            yield listener.getsockname()[1]
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            thread.join()


def traffic(
    peers: Peers, server: Callable[[], Server], model: Path, flags: tuple[str, ...]
) -> list[Exchange]:
    """A tensor split has two servers. The second's traffic follows all of the first's."""
    lists: list[list[Exchange]] = [[] for _ in range(2 if "tensor" in flags else 1)]
    with contextlib.ExitStack() as stack:
        ports = [stack.enter_context(relay(stack.enter_context(server()), exchanges)) for exchanges in lists]
        run(peers.llama_cpp / "llama-batched-bench", *rpc_flags(*ports), "-m", model, *TWO_SEQUENCES, *flags)
    return [exchange for exchanges in lists for exchange in exchanges]


def recording(peers: Peers, model: Path, flags: tuple[str, ...]) -> bytes:
    own = traffic(peers, peers.worker, model, flags)
    with mock.patch.dict(os.environ, GGML_RPC_NO_COMM="1"):  # So that the client reads the same partial sums.
        theirs = traffic(peers, peers.rpc_server, model, flags)
    tensors = [response for request, response in theirs if request[0] in GETS]
    if [len(response) for request, response in own if request[0] in GETS] != list(map(len, tensors)):
        raise BenchError(f"the client read other tensors from the two servers, for {model.name}")
    return b"".join(
        request + (tensors.pop(0) if request[0] in GETS else response) for request, response in own
    )


def record_all(peers: Peers, models: Path, archive: Path) -> None:
    cases: dict[str, tuple[str, tuple[str, ...]]] = {
        model.stem: (model.stem, AS_A_SERVER) for model in models.glob("*.gguf")
    }
    cases |= {
        f"{name}-{variant}": (name, flags) for variant, (flags, names) in VARIANTS.items() for name in names
    }
    with tarfile.open(archive, "w:xz", preset=9) as out:
        for name, (model, flags) in sorted(cases.items()):
            data = recording(peers, models / f"{model}.gguf", flags)
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            out.addfile(entry, io.BytesIO(data))
            print(f"{name}: {len(data)} bytes")
