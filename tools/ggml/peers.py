"""The programs under test, and the servers that they make."""

import contextlib
from dataclasses import dataclass
from pathlib import Path

from tools.bench.servers import free_port, rpc_server_in, serving

Server = contextlib.AbstractContextManager[int]


@dataclass(frozen=True)
class Peers:
    keel: Path
    llama_cpp: Path
    protocol: str
    device: str
    threads: int

    def worker(self) -> Server:
        port = free_port()
        flags = ("--protocol", self.protocol, "-d", self.device, "-p", port, "-t", self.threads)
        return serving(port, self.keel, "worker", *flags, shows_log=True)

    def rpc_server(self) -> Server:
        port = free_port()
        return serving(port, rpc_server_in(self.llama_cpp), "-p", port, "-t", self.threads)


def rpc_flags(*ports: int) -> tuple[object, ...]:
    """They name the devices, since llama.cpp otherwise runs locally if it dislikes a version."""
    if not ports:
        return ("--device", "none")
    devices = ",".join(f"RPC{i}" for i in range(len(ports)))
    return ("--rpc", ",".join(f"127.0.0.1:{port}" for port in ports), "--device", devices, "-ngl", 999)
