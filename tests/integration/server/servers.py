"""`keel serve` on loopback, and plain ways to call it."""

import http.client
import json
import os
import socket
import subprocess
import tempfile
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import anthropic
import openai
import pytest
from programs import BUILD, KEEL, address_of, reserved_port, started
from prometheus_client.parser import text_string_to_metric_families

SANITIZER = os.environ.get("KEEL_SANITIZE", "")
TIMEOUT = 300
ENDLESS = {"prompt": "x", "max_tokens": -1, "ignore_eos": True}
# A context in which an endless answer takes hours.
VAST = ("-c", 400_000)


def needs_module(name):
    if SANITIZER == "thread":
        return pytest.mark.skip(f"ThreadSanitizer cannot see into the library of the {name} module")
    is_built = any(BUILD.glob(f"lib/keel/{name}-*"))
    return pytest.mark.skipif(not is_built, reason=f"Keel was built without the {name} module")


def eventually(condition):
    deadline = time.monotonic() + TIMEOUT
    while not (outcome := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return outcome


def events(reply):
    for line in reply:
        if line.startswith(b"data: "):
            yield None if line == b"data: [DONE]\n" else json.loads(line[6:])


class Server:
    def __init__(self, process, log):
        self.process = process
        self._log = log
        self.port = int(address_of(process).rpartition(":")[2])

    def log(self):
        return os.pread(self._log.fileno(), 1 << 20, 0).decode(errors="replace")

    def client(self, key="none"):
        direct = openai.DefaultHttpxClient(trust_env=False)
        return openai.OpenAI(
            base_url=f"http://127.0.0.1:{self.port}/v1", api_key=key, max_retries=0, http_client=direct
        )

    def anthropic(self, key="none"):
        direct = anthropic.DefaultHttpxClient(trust_env=False)
        return anthropic.Anthropic(
            base_url=f"http://127.0.0.1:{self.port}", api_key=key, max_retries=0, http_client=direct
        )

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), TIMEOUT)

    def send(self, path, body=None, headers=None, method=None):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=TIMEOUT)
        data = json.dumps(body) if isinstance(body, dict) else body
        with suppress(BrokenPipeError, ConnectionResetError):  # A refusal may come before the body is sent.
            connection.request(method or ("GET" if body is None else "POST"), path, data, headers or {})
        return connection

    @contextmanager
    def open(self, *arguments, **options):
        with closing(self.send(*arguments, **options)) as connection, connection.getresponse() as reply:
            yield reply

    def call(self, *arguments, **options):
        with self.open(*arguments, **options) as reply:
            return reply.status, json.load(reply)

    def complete(self, **request):
        status, reply = self.call("/v1/completions", request)
        assert status == 200, reply
        return reply

    def text(self, **request):
        return self.complete(**request)["choices"][0]["text"]

    @contextmanager
    def streaming(self, **request):
        with self.open("/v1/completions", request | {"stream": True}) as reply:
            assert reply.status == 200
            yield events(reply)

    def metric(self, name):
        with self.open("/metrics") as reply:
            families = text_string_to_metric_families(reply.read().decode())
        return sum(
            each.value for family in families for each in family.samples if each.name == f"keel_{name}"
        )

    def await_requests(self, running, waiting=0):
        eventually(
            lambda: (self.metric("requests_running"), self.metric("requests_waiting")) == (running, waiting)
        )


@contextmanager
def serving(*flags, launcher=(), **options):
    """The server must live until the block ends, and then stop cleanly."""
    with (
        tempfile.TemporaryFile() as log,
        started(
            *launcher,
            KEEL,
            "serve",
            "--port",
            0,
            "-t",
            1,
            *flags,
            stderr=log,
            stdin=subprocess.DEVNULL,
            **options,
        ) as process,
    ):
        try:
            yield Server(process, log)
            process.terminate()
            assert process.wait(TIMEOUT) == 0 or launcher
        finally:
            process.terminate()
            print(os.pread(log.fileno(), 20000, 0).decode(errors="replace"))


@contextmanager
def mpirun(scratch, *flags):
    """A server on two ranks, which must stop cleanly when they get SIGTERM."""
    launcher = ("mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-n", 2)
    # Open MPI leaks. hwloc's plug-ins would open every OpenCL driver.
    variables = os.environ | {"ASAN_OPTIONS": "detect_leaks=0", "HWLOC_PLUGINS_PATH": ""}
    variables["OMPI_MCA_orte_tmpdir_base"] = str(scratch)
    with serving(*flags, launcher=launcher, env=variables) as server:
        yield server
        ranks = Path(f"/proc/{server.process.pid}/task/{server.process.pid}/children").read_text().split()
        for rank in reversed(ranks):  # The first one ends the job.
            os.kill(int(rank), 15)
        assert server.process.wait(TIMEOUT) == 0


@contextmanager
def working(address=None):
    """A new address stays reserved until the block ends, also if the worker is killed."""
    with reserved_port() as port:
        address = address or f"127.0.0.1:{port}"
        with started(KEEL, "worker", "--listen", address, "--device", "cpu", "-t", 1) as worker:
            worker.address = address_of(worker)
            yield worker
