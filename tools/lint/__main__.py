"""Checks format, include direction, messages and static analysis."""

import argparse
import re
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from tools.lint import includes, messages, tidy

ROOT = Path(__file__).resolve().parents[2]


def project_files() -> list[Path]:
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    names = subprocess.run(listing, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=True).stdout
    return sorted(path for name in names.split("\0") if (path := ROOT / name).is_file())


def newest_first(files: list[Path]) -> list[Path]:
    """Sorts by the last change, so that a run which is cut short has seen the newest code."""
    names: list[str] = []
    for listing in (["diff", "HEAD"], ["log", "--format=", "--no-renames"]):
        command = ["git", *listing, "--name-only"]
        names += subprocess.check_output(command, cwd=ROOT, text=True).splitlines()
    age = {ROOT / name: index for index, name in enumerate(dict.fromkeys(names))}
    return sorted(files, key=lambda path: age.get(path, -1))


def is_shell_script(path: Path) -> bool:
    with path.open("rb") as file:
        return path.suffix == ".sh" or re.match(rb"#!.*\b(ba)?sh\b", file.readline(100)) is not None


def tool(*command: str) -> Callable[[list[Path]], bool]:
    def run(files: list[Path]) -> bool:
        names = [str(path.relative_to(ROOT)) for path in files]
        return subprocess.run([*command, *names], cwd=ROOT, check=False).returncode == 0

    return run


def check_texts(check: Callable[[str, str], list[str]], files: list[Path]) -> bool:
    violations = [
        violation
        for path in files
        for violation in check(path.relative_to(ROOT).as_posix(), path.read_text(errors="replace"))
    ]
    for violation in violations:
        print(violation)
    return not violations


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/lint", description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path, default=[ROOT], help="files or folders (default: all)")
    extent = parser.add_mutually_exclusive_group()
    extent.add_argument("--quick", action="store_true", help="leave out clang-tidy")
    extent.add_argument(
        "--changed",
        action="store_true",
        help="run only clang-tidy, on files that changed since they passed, up to the first finding",
    )
    parser.add_argument("--build", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--cache", type=Path, required=True, help=argparse.SUPPRESS)
    arguments = parser.parse_args()

    wanted = [path.resolve() for path in arguments.paths]
    for path in wanted:
        if not path.exists() or not path.is_relative_to(ROOT):
            parser.error(f"{path} is not in the project")
    files = [file for file in project_files() if any(map(file.is_relative_to, wanted))]
    cpp = [path for path in files if path.suffix in (".c", ".cpp", ".h", ".inc", ".cu", ".cuh")]
    python = [path for path in files if path.suffix in (".py", ".pyi")]
    typed = [path for path in python if not path.is_relative_to(ROOT / "tests")]

    checks: list[tuple[str, Callable[[list[Path]], bool], list[Path]]] = [
        ("clang-format", tool("clang-format-14", "--dry-run", "--Werror"), cpp),
        ("include direction", partial(check_texts, includes.check), cpp),
        ("flags in messages", partial(check_texts, messages.check), cpp),
        ("shellcheck", tool("shellcheck"), list(filter(is_shell_script, files))),
        ("ruff check", tool("ruff", "check", "--quiet"), python),
        ("ruff format", tool("ruff", "format", "--quiet", "--diff"), python),
        ("mypy", tool("mypy", "--no-error-summary"), typed),
    ]
    analyse = partial(tidy.run, root=ROOT, build=arguments.build, passed=arguments.cache)
    if arguments.changed:
        checks = [("clang-tidy", partial(analyse, only_changed=True), newest_first(cpp))]
    elif not arguments.quick:
        checks.append(("clang-tidy", analyse, cpp))
    failed = []
    for name, check, subjects in checks:
        if not subjects:
            continue
        start = time.monotonic()
        try:
            clean = check(subjects)
        except OSError as failure:
            print(failure)
            clean = False
        verdict = "ok" if clean else "FAILED"
        print(f"{name}: {verdict} ({len(subjects)} files, {time.monotonic() - start:.0f} s)", flush=True)
        if not clean:
            failed.append(name)
    if failed:
        print(f"Lint failed: {', '.join(failed)}")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
