"""Runs suites against a deadline, and records the states of their files with which they have passed."""

import contextlib
import hashlib
import os
import signal
import subprocess
import time
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from tools.ci.suites import Suite

GRACE_SECONDS = 10


class Outcome(StrEnum):
    PASSED = "passed"
    FAILED = "FAILED"
    DEFERRED = "DEFERRED for lack of time"
    UNCHANGED = "unchanged since it last passed"


@dataclass(frozen=True)
class Runner:
    root: Path
    records: Path  # One empty file for each suite and state that has passed. All clones share them.
    deadline: float | None = None  # On the clock of time.monotonic.
    least_seconds: float = 60  # With less time left, no suite starts.

    def record_of(self, suite: Suite) -> Path:
        listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", "--", *suite.covers]
        names = subprocess.check_output(listing, cwd=self.root, text=True).split("\0")
        state = hashlib.sha256(suite.command.encode())
        for name in sorted(name for name in names if (self.root / name).is_file()):
            state.update(name.encode() + hashlib.sha256((self.root / name).read_bytes()).digest())
        return self.records / f"{suite.name}-{state.hexdigest()}"

    def seconds_left(self) -> float | None:
        return None if self.deadline is None else self.deadline - time.monotonic()

    def run_if_due(self, suite: Suite) -> Outcome:
        return Outcome.UNCHANGED if self.record_of(suite).exists() else self.run(suite)

    def run(self, suite: Suite, contains: Suite | None = None) -> Outcome:
        """Runs the suite. If it passes, so has the one that it `contains`."""
        if (left := self.seconds_left()) is not None and left < self.least_seconds:
            return Outcome.DEFERRED
        records = [self.record_of(each) for each in (suite, contains) if each]
        for record in records:
            record.unlink(missing_ok=True)
        print(f"== {suite.name}: {suite.command}", flush=True)
        if suite.needs:
            # The deadline must not interrupt the package manager.
            install = f"source scripts/common.sh && require {' '.join(suite.needs)}"
            subprocess.run(["bash", "-c", install], cwd=self.root, check=False)
        outcome = self.execute(suite.command)
        if outcome is Outcome.PASSED:
            self.records.mkdir(parents=True, exist_ok=True)
            for record in records:
                record.touch()
        return outcome

    def execute(self, command: str) -> Outcome:
        with subprocess.Popen(["bash", "-c", command], cwd=self.root, process_group=0) as process:
            try:
                return Outcome.PASSED if process.wait(self.seconds_left()) == 0 else Outcome.FAILED
            except subprocess.TimeoutExpired:
                return Outcome.DEFERRED
            finally:
                end_group(process)


def end_group(process: subprocess.Popen[bytes]) -> None:
    """Ends all that the process has started. SIGTERM comes first, so that ninja and mpirun clean up."""
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGTERM)
        limit = time.monotonic() + GRACE_SECONDS
        while time.monotonic() < limit:
            process.poll()
            os.killpg(process.pid, 0)
            time.sleep(0.05)
        os.killpg(process.pid, signal.SIGKILL)
