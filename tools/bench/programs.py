"""Runs a benchmark program, and reads what it prints."""

import json
import os
import shlex
import subprocess
import tempfile
import time
from dataclasses import dataclass
from typing import Any

Row = dict[str, Any]


class BenchError(Exception):
    """A program failed, or its answer makes no sense."""


@dataclass(frozen=True)
class Output:
    command: str
    text: str
    diagnostics: str
    seconds: float
    peak_bytes: int

    def json_rows(self) -> list[Row]:
        try:
            rows: list[Row] = json.loads(self.text)
        except ValueError as failure:
            raise BenchError(f"{self.command} printed no JSON: {self.text[:80]!r}") from failure
        return rows

    def last_table_row(self) -> dict[str, float]:
        """Of a Markdown table of numbers, on either stream."""
        lines = [line for line in (self.text + self.diagnostics).splitlines() if line.startswith("|")]
        try:
            names, values = (line.strip("| ").split("|") for line in (lines[0], lines[-1]))
            return {name.strip(): float(value) for name, value in zip(names, values, strict=True)}
        except (IndexError, ValueError) as failure:
            raise BenchError(f"{self.command} printed no table of numbers") from failure


def run(*arguments: object) -> Output:
    command = [str(argument) for argument in arguments]
    # Some peers leave a log in the working directory.
    with (
        tempfile.TemporaryDirectory() as folder,
        tempfile.TemporaryFile() as out,
        tempfile.TemporaryFile() as err,
    ):
        start = time.monotonic()
        try:
            process = subprocess.Popen(command, cwd=folder, stdin=subprocess.DEVNULL, stdout=out, stderr=err)
        except OSError as failure:
            raise BenchError(f"cannot run {command[0]}: {failure.strerror}") from failure
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.monotonic() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        out.seek(0)
        err.seek(0)
        text, diagnostics = (stream.read().decode(errors="replace") for stream in (out, err))
    if process.returncode != 0:
        last_words = " ".join(diagnostics.strip().splitlines()[-3:])
        raise BenchError(f"{shlex.join(command)} ended with status {process.returncode}: {last_words}")
    return Output(shlex.join(command), text, diagnostics, seconds, usage.ru_maxrss * 1024)
