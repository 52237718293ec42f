import os
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("KEEL_BUILD", ROOT / "build/release"))
KEEL = BUILD / "bin/keel"
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
HUB_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def run(*command, check=True, cwd="/", **options):
    outcome = subprocess.run(
        list(map(str, command)),
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        check=False,
        **options,
    )
    outcome.stdout, outcome.stderr = (
        text.decode(errors="replace") for text in (outcome.stdout, outcome.stderr)
    )
    assert outcome.returncode == 0 or not check, (
        f"{command}:\n{outcome.stdout[-4000:]}{outcome.stderr[-4000:]}"
    )
    return outcome


@contextmanager
def started(*command, **options):
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def reserved_port():
    """A port that refuses connections, and that the system gives only to a server that asks for it."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


def address_of(worker):
    announcement = worker.stdout.readline()
    assert announcement.startswith("listening on ")
    return announcement.split()[2]


def fetch_hub_model(name=HUB_MODEL):
    outcome = run(KEEL, "pull", name, check=False)
    if any(sign in outcome.stderr for sign in ("no complete answer", "offline mode", "does not serve")):
        pytest.skip(outcome.stderr)
    return name
