"""What the machine is, and what it can do at best."""

import os
import platform
import re
import sys
from pathlib import Path

from tools.bench.programs import run


def describe(keel: Path) -> str:
    """Virtual machines often hide the model's name, so the family and Keel's kernels are named too."""
    facts = dict(re.findall(r"^(.+?)\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    name = facts.get("model name", platform.machine())
    if "cpu family" in facts:
        name += f" (family {facts['cpu family']}, model {facts.get('model')})"
    abilities = " ".join(row.get("abilities", "") for row in run(keel, "devices", "-o", "json").json_rows())
    isa = re.findall(r"\bisa=(\S+)", abilities)[:1]
    return ", ".join([name, *isa, f"{len(os.sched_getaffinity(0))} logical CPUs"])


def read_bandwidth(keel: Path, threads: int) -> float:
    """Bytes per second, by the probe that is built beside keel; 0 without it."""
    probe = keel.with_name("keel_ceilings")
    return float(run(probe, threads).json_rows()[0]["read_bytes_per_second"]) if probe.exists() else 0


def warm_up(model: Path) -> None:
    """Before a load is timed. A virtual machine may have handed free memory back to its host, and a first
    touch then takes several times as long, whichever program makes it."""
    # This has a process of its own, because later children would inherit this one's peak memory.
    run(sys.executable, "-c", "import sys; open(sys.argv[1], 'rb').read()", model)
