"""Two hosts on one machine: network namespaces with a virtual cable between them. It takes root."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from tools.bench.programs import run

NETWORK = "192.0.2.0/24"  # Reserved for examples, and known only inside the two namespaces.
ADDRESSES = ("192.0.2.1", "192.0.2.2")


@contextlib.contextmanager
def two_hosts(gigabits: float | None) -> Iterator[tuple[str, ...]]:
    """Gives the start of an mpirun command that puts a rank on each. `gigabits` limits the cable."""
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        names = [f"keel-{os.getpid()}-{gigabits}-{side}" for side in "ab"]
        for name in names:
            run("ip", "netns", "add", name)
            stack.callback(run, "ip", "netns", "delete", name)
        run("ip", "-n", names[0], "link", "add", "cable", "type", "veth", "peer", "cable", "netns", names[1])
        for name, address in zip(names, ADDRESSES, strict=True):
            run("ip", "-n", name, "address", "add", f"{address}/24", "dev", "cable")
            for link in ("lo", "cable"):
                run("ip", "-n", name, "link", "set", link, "up")
            if gigabits:
                limit = ("tbf", "rate", f"{gigabits}gbit", "burst", int(gigabits * 4096), "latency", "50ms")
                run("tc", "-n", name, "qdisc", "add", "dev", "cable", "root", *limit)
        # In place of ssh. The second host needs a temporary folder of its own.
        agent = folder / "agent"
        agent.write_text(f'#!/bin/sh\nshift\nTMPDIR={folder} exec ip netns exec {names[1]} sh -c "$*"\n')
        agent.chmod(0o755)
        settings = {
            "plm_rsh_agent": str(agent),
            "btl": "self,tcp",
            "btl_tcp_if_include": NETWORK,
            "oob_tcp_if_include": NETWORK,
        }
        options = [word for pair in settings.items() for word in ("--mca", *pair)]
        yield ("ip", "netns", "exec", names[0], "mpirun", "--host", ",".join(ADDRESSES), *options)
