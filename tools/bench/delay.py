"""A slower network, on loopback."""

import contextlib
import queue
import socket
import threading
import time
from collections.abc import Callable, Iterator

Chunks = queue.Queue[tuple[float, bytes]]  # Each with the time at which it is due. An empty one is the end.


def start(work: Callable[..., None], *arguments: object) -> None:
    threading.Thread(target=work, args=arguments, daemon=True).start()


def take(source: socket.socket, chunks: Chunks, seconds: float) -> None:
    with contextlib.suppress(OSError):
        while chunk := source.recv(1 << 20):
            chunks.put((time.monotonic() + seconds, chunk))
    chunks.put((0, b""))


def give(destination: socket.socket, chunks: Chunks) -> None:
    with contextlib.suppress(OSError):
        while (entry := chunks.get())[1]:
            if (wait := entry[0] - time.monotonic()) > 0:
                time.sleep(wait)
            destination.sendall(entry[1])
        destination.shutdown(socket.SHUT_RDWR)


def relay(listener: socket.socket, port: int, seconds: float) -> None:
    with contextlib.suppress(OSError):
        while True:
            ends = (listener.accept()[0], socket.create_connection(("127.0.0.1", port)))
            for source, destination in (ends, ends[::-1]):
                source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                chunks: Chunks = queue.Queue(1024)
                start(take, source, chunks, seconds)
                start(give, destination, chunks)


@contextlib.contextmanager
def delayed(port: int, round_trip_seconds: float) -> Iterator[int]:
    """Gives a port that leads to `port`, with half of the delay in each direction."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        start(relay, listener, port, round_trip_seconds / 2)
        yield listener.getsockname()[1]
        listener.shutdown(socket.SHUT_RDWR)
