"""Records llama.cpp's traffic on tiny models, for the tests to replay.

A recording is the requests to a Keel worker, each followed by its response, if it has one, as both are on the
wire. Each HELLO starts a new connection. The tensors that the client reads are those of ggml's own server.
"""

import contextlib
import io
import socket
import struct
import tarfile
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

from tools.bench.programs import BenchError, run
from tools.ggml import tiny
from tools.ggml.peers import Peers

GET_TENSOR = 8
UNANSWERED = (6, 10, 16)
TWO_SEQUENCES = ("-c", 512, "-npp", 9, "-ntg", 3, "-npl", 2, "-ngl", 99, "-t", 1, "-fit", "off")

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


def traffic(peers: Peers, port: int, model: Path, flags: tuple[str, ...]) -> list[Exchange]:
    exchanges: list[Exchange] = []
    with relay(port, exchanges) as entry:
        run(
            peers.llama_cpp / "llama-batched-bench",
            "--rpc",
            f"127.0.0.1:{entry}",
            "-m",
            model,
            *TWO_SEQUENCES,
            *flags,
        )
    return exchanges


def recording(peers: Peers, model: Path, flags: tuple[str, ...]) -> bytes:
    with peers.worker() as port:
        own = traffic(peers, port, model, flags)
    with peers.rpc_server() as port:
        tensors = [
            response for request, response in traffic(peers, port, model, flags) if request[0] == GET_TENSOR
        ]
    if [len(response) for request, response in own if request[0] == GET_TENSOR] != list(map(len, tensors)):
        raise BenchError(f"the client read other tensors from the two servers, for {model.name}")
    return b"".join(
        request + (tensors.pop(0) if request[0] == GET_TENSOR else response) for request, response in own
    )


def record_all(peers: Peers, archive: Path) -> None:
    cases = {
        f"{architecture}-flash-{flash}": (architecture, ("-fa", flash))
        for architecture in tiny.ARCHITECTURES
        for flash in ("on", "off")
    }
    others = {
        "llama-unified": ("llama", ("-fa", "on", "-kvu")),
        "llama-q8_0-cache": ("llama", ("-fa", "on", "-ctk", "q8_0", "-ctv", "q8_0")),
    }
    with tempfile.TemporaryDirectory() as folder, tarfile.open(archive, "w:xz") as out:
        for name, (architecture, flags) in sorted({**cases, **others}.items()):
            model = Path(folder) / f"{architecture}.gguf"
            tiny.write(architecture, model)
            data = recording(peers, model, flags)
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            out.addfile(entry, io.BytesIO(data))
            print(f"{name}: {len(data)} bytes")
