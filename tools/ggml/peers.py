"""The programs under test, and the servers that they make."""

import contextlib
from dataclasses import dataclass
from pathlib import Path

from tools.bench.servers import free_port, serving


@dataclass(frozen=True)
class Peers:
    keel: Path
    llama_cpp: Path
    protocol: str
    device: str
    threads: int

    def worker(self) -> contextlib.AbstractContextManager[int]:
        port = free_port()
        flags = ("--protocol", self.protocol, "-d", self.device, "-p", port, "-t", self.threads)
        return serving(port, self.keel, "worker", *flags)

    def rpc_server(self) -> contextlib.AbstractContextManager[int]:
        port = free_port()
        return serving(port, self.llama_cpp / "rpc-server", "-p", port, "-t", self.threads)
