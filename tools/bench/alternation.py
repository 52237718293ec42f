"""Benchmarks that take turns every second or so. Each stays loaded, and is stopped while another runs.

A shared machine's speed drifts within seconds, so only short runs that lie close together compare well.
"""

import contextlib
import json
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

from tools.bench.programs import BenchError


class Contestant:
    """A `keel bench -r 1 -o jsonl` with many equal rows, and the processes that it has started."""

    def __init__(self, process: subprocess.Popen[bytes], diagnostics: IO[bytes]) -> None:
        self._process = process
        self._diagnostics = diagnostics

    def signal(self, number: signal.Signals) -> None:
        for entry in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(ProcessLookupError):
                if os.getsid(int(entry.name)) == self._process.pid:
                    os.kill(int(entry.name), number)

    def next_rate(self) -> float:
        """Lets it run for one row. A row that was being timed when it was last stopped does not count."""
        resumed = time.monotonic_ns()
        self.signal(signal.SIGCONT)
        for line in self._process.stdout or ():
            row = json.loads(line)
            if "error" in row:
                raise BenchError(row["error"])
            if row["avg_ns"] <= time.monotonic_ns() - resumed:
                self.signal(signal.SIGSTOP)
                return float(row["avg_ts"])
        self._diagnostics.seek(0)
        last_words = " ".join(self._diagnostics.read().decode(errors="replace").splitlines()[-3:])
        raise BenchError(f"a benchmark ended early: {last_words}")


@contextlib.contextmanager
def contestant(command: Sequence[object]) -> Iterator[Contestant]:
    """Starts the command, and gives it once it has loaded its model."""
    with (
        tempfile.TemporaryFile() as diagnostics,
        subprocess.Popen(
            [str(word) for word in command],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=diagnostics,
            start_new_session=True,
        ) as process,
    ):
        started = Contestant(process, diagnostics)
        try:
            started.next_rate()
            yield started
        finally:
            started.signal(signal.SIGTERM)
            started.signal(signal.SIGCONT)
