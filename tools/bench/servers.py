"""Servers on loopback, for the length of a benchmark."""

import contextlib
import http.client
import socket
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from tools.bench.programs import BenchError


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def rpc_server_in(folder: Path) -> Path:
    """ggml's server has had two names."""
    return next(folder.glob("*rpc-server"), folder / "ggml-rpc-server")


def await_health(port: int) -> None:
    while True:
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
            connection.request("GET", "/health")
            if connection.getresponse().status == 200:
                return
        time.sleep(0.2)


@contextlib.contextmanager
def serving(port: int, *arguments: object, shows_log: bool = False) -> Iterator[int]:
    """Runs a server until the block ends, which starts once the port is open."""
    command = [str(argument) for argument in arguments]
    log = None if shows_log else subprocess.DEVNULL
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=log) as server:
        try:
            while server.poll() is None:
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.05)
            else:
                raise BenchError(f"{command[0]} ended with status {server.returncode}")
            yield port
        finally:
            server.terminate()
