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
import threading
import time
from collections.abc import Iterator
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


def settings_of(path: Path, root: Path) -> list[Path]:
    candidates = (folder / ".clang-tidy" for folder in path.parents if folder.is_relative_to(root))
    return list(filter(Path.exists, candidates))


def key_of(words: tuple[str, ...], files: list[Path], root: Path) -> str:
    facts = [tool_version(), *OPTIONS, *words, *(f"{path} {digest(path)}" for path in files)]
    return hashlib.sha256("\n".join(facts).replace(str(root), "").encode()).hexdigest()


def file_key(path: Path, root: Path) -> str:
    """Stands for one file's own text, whatever becomes of the headers that it includes."""
    return key_of((), [*settings_of(path, root), path], root)


def cache_key(unit: Unit, root: Path) -> str | None:
    inputs = inputs_of(unit)
    return key_of(unit.command, [*settings_of(unit.source, root), *inputs], root) if inputs else None


def select(units: dict[Path, Unit], files: list[Path]) -> Iterator[Unit]:
    """The units among the files, and for each header that they leave out one that includes it."""
    chosen = [units[path] for path in files if path in units]
    yield from list(chosen)
    for header in (path for path in files if path.suffix != ".cpp"):
        nearest_first = sorted(units.values(), key=lambda unit: unit.source.parent != header.parent)
        user = next((unit for unit in (*chosen, *nearest_first) if header in inputs_of(unit)), None)
        if user and user not in chosen:
            chosen.append(user)
            yield user


def run(files: list[Path], root: Path, build: Path, passed: Path, only_changed: bool = False) -> bool:
    """Checks the C++ files. `passed` is the cache: one empty file for each key that was clean.

    With `only_changed`, it leaves out the files whose own text has passed, and stops at the first finding.
    """
    passed.mkdir(parents=True, exist_ok=True)
    units = read_units(build)
    if only_changed:
        files = [path for path in files if not (passed / file_key(path, root)).exists()]
    for path in files:
        if path.suffix == ".cpp" and path not in units:
            print(f"{path.relative_to(root)}: not compiled on this machine, so not analysed")

    findings: set[str] = set()
    lock = threading.Lock()

    def report(output: str) -> None:
        # A finding in a header comes once from each unit that includes it.
        with lock:
            for finding in re.split(r"(?m)^(?=.+:\d+:\d+: error: )", output):
                if finding and finding not in findings:
                    findings.add(finding)
                    print(finding.replace(f"{root}/", ""), end="", flush=True)

    def analyse(unit: Unit) -> bool:
        """Returns whether the cache answered."""
        if only_changed and findings:
            return False
        key = cache_key(unit, root)
        is_cached = key is not None and (passed / key).exists()
        if not is_cached:
            command = [CLANG_TIDY, *OPTIONS, "-p", str(build), str(unit.source)]
            result = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
            # clang-tidy only complains about a configuration that it cannot read, and goes on without it.
            if result.returncode != 0 or "Error parsing" in result.stderr:
                report(result.stdout or f"{unit.source}: status {result.returncode}\n{result.stderr}")
                return False
        if key:
            (passed / key).touch()
            for path in wanted.intersection(inputs_of(unit)):
                (passed / file_key(path, root)).touch()
        return is_cached

    wanted = set(files)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        answers = list(pool.map(analyse, select(units, files)))
    print(f"clang-tidy: {len(answers)} translation units, {sum(answers)} from the cache")

    if not findings:
        # No unit includes some headers, such as those for other processors. Looking for one again is slow.
        for path in (path for path in files if path.suffix != ".cpp"):
            (passed / file_key(path, root)).touch()
    for entry in passed.iterdir():
        if entry.stat().st_mtime < time.time() - UNUSED_ENTRY_LIFETIME_SECONDS:
            entry.unlink(missing_ok=True)
    return not findings
