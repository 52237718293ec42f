"""Runs clang-tidy, skipping each translation unit whose inputs have passed before.

The key covers the tool, its configuration, the compiler flags and every included file. Paths in it
are relative to the project, so clones in different folders share the cache.
"""

import hashlib
import json
import os
import re
import shlex
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path

CLANG_TIDY = "clang-tidy-22"
OPTIONS = ("--quiet", "--extra-arg=-Wno-unknown-warning-option", "--extra-arg=-Wno-error")
UNUSED_ENTRY_LIFETIME_SECONDS = 30 * 24 * 3600


@dataclass(frozen=True)
class Unit:
    source: Path
    directory: Path
    command: tuple[str, ...]  # Without its output file.


def read_units(build: Path) -> dict[Path, Unit]:
    """The first compilation of each source file."""
    units: dict[Path, Unit] = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        command = shlex.split(entry["command"])
        output = command.index("-o")
        del command[output : output + 2]
        source = Path(entry["file"])
        units.setdefault(source, Unit(source, Path(entry["directory"]), tuple(command)))
    return units


@cache
def inputs_of(unit: Unit) -> tuple[Path, ...]:
    """The source and all that it includes; empty if it does not preprocess."""
    scan = subprocess.run(
        [*unit.command, "-M", "-MT", "unit"], cwd=unit.directory, capture_output=True, text=True, check=False
    )
    if scan.returncode != 0:
        return ()
    names = shlex.split(scan.stdout.replace("\\\n", " ").replace("'", "\\'").replace("$$", "$"))[1:]
    return tuple(unit.directory / name for name in names)


@cache
def digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


@cache
def tool_version() -> str:
    banner = subprocess.run([CLANG_TIDY, "--version"], capture_output=True, text=True, check=True).stdout
    return "\n".join(line for line in banner.splitlines() if "version" in line)


def cache_key(unit: Unit, root: Path) -> str | None:
    inputs = inputs_of(unit)
    if not inputs:
        return None
    settings = [folder / ".clang-tidy" for folder in unit.source.parents if folder.is_relative_to(root)]
    files = [*filter(Path.exists, settings), *inputs]
    facts = [tool_version(), *OPTIONS, *unit.command, *(f"{path} {digest(path)}" for path in files)]
    return hashlib.sha256("\n".join(facts).replace(str(root), "").encode()).hexdigest()


def select(units: dict[Path, Unit], files: list[Path]) -> list[Unit]:
    """The units among the files, and for each header that they leave out one that includes it."""
    chosen = [units[path] for path in files if path in units]
    for header in (path for path in files if path.suffix != ".cpp"):
        nearest_first = sorted(units.values(), key=lambda unit: unit.source.parent != header.parent)
        user = next((unit for unit in (*chosen, *nearest_first) if header in inputs_of(unit)), None)
        if user and user not in chosen:
            chosen.append(user)
    return chosen


def run(files: list[Path], root: Path, build: Path, passed: Path) -> bool:
    """Checks the C++ files. `passed` is the cache: one empty file for each key that was clean."""
    passed.mkdir(parents=True, exist_ok=True)
    units = read_units(build)
    for path in files:
        if path.suffix == ".cpp" and path not in units:
            print(f"{path.relative_to(root)}: not compiled on this machine, so not analysed")

    def analyse(unit: Unit) -> str | None:
        """The findings, or None if the cache answered."""
        key = cache_key(unit, root)
        if key and (passed / key).exists():
            (passed / key).touch()
            return None
        command = [CLANG_TIDY, *OPTIONS, "-p", str(build), str(unit.source)]
        result = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
        # clang-tidy only complains about a configuration that it cannot read, and goes on without it.
        if result.returncode != 0 or "Error parsing" in result.stderr:
            return result.stdout or f"{unit.source}: status {result.returncode}\n{result.stderr}"
        if key:
            (passed / key).touch()
        return ""

    findings: set[str] = set()
    cached = 0
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        list(pool.map(inputs_of, (units[path] for path in files if path in units)))
        chosen = select(units, files)
        for output in pool.map(analyse, chosen):
            cached += output is None
            # A finding in a header comes once from each unit that includes it.
            for finding in re.split(r"(?m)^(?=.+:\d+:\d+: error: )", output or ""):
                if finding and finding not in findings:
                    findings.add(finding)
                    print(finding.replace(f"{root}/", ""), end="", flush=True)
    print(f"clang-tidy: {len(chosen)} translation units, {cached} from the cache")

    for entry in passed.iterdir():
        if entry.stat().st_mtime < time.time() - UNUSED_ENTRY_LIFETIME_SECONDS:
            entry.unlink(missing_ok=True)
    return not findings
