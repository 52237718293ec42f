"""Clients and workers that come and go."""

import itertools
import json
import random
import re
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from servers import ENDLESS, SANITIZER, TIMEOUT, VAST, eventually, mpirun, needs_module, serving, working


def tiny(model, *flags, **options):
    return serving("-m", model, *(() if "--rpc" in flags else ("--device", "cpu")), *flags, **options)


def text_of(chunks):
    return "".join(chunk["choices"][0]["text"] for chunk in chunks if chunk)


@pytest.mark.parametrize("request_", [ENDLESS, ENDLESS | {"stream": True}, {"prompt": "a" * 390_000}])
@pytest.mark.parametrize("slots", [1, 2])
def test_a_client_that_leaves_frees_its_slot(model, request_, slots):
    with tiny(model, *VAST, "-np", slots, "--queue", 0) as server:
        with ExitStack() as clients:
            for _ in range(slots):
                clients.enter_context(closing(server.send("/v1/completions", request_)))
            server.await_requests(slots)
            assert server.call("/v1/completions", {"prompt": "x"})[0] == 429
        server.await_requests(0)
        assert len(server.text(prompt="x")) == 16
        assert server.metric("requests_abandoned_total") == slots


def test_a_request_waits_its_turn_unless_the_queue_is_full(model):
    with tiny(model, *VAST, "-np", 1, "--queue", 1) as server:
        with server.streaming(**ENDLESS):
            waiting = server.send("/v1/completions", {"prompt": "x"})
            server.await_requests(1, 1)
            with server.open("/v1/completions", {"prompt": "x"}) as reply:
                assert (reply.status, reply.getheader("Retry-After")) == (429, "1")
                assert json.load(reply)["error"]["code"] == "queue_full"
        assert waiting.getresponse().status == 200


def test_streams_flow_and_short_prompts_pass_while_a_long_one_is_read(model):
    with (
        tiny(model, *VAST, "-ub", 64) as server,
        closing(server.send("/v1/completions", {"prompt": "a" * 390_000})),
    ):
        server.await_requests(1)
        assert len(server.text(prompt="b" * 300, max_tokens=50)) == 50
        assert server.metric("first_token_seconds_count") == 1


def test_slow_readers_and_senders_stall_nobody(model):
    request = {"prompt": "x", "max_tokens": 200, "logprobs": 20, "n": 60, "stream": True}
    with tiny(model, "-c", 256, "-np", 60, "--queue", 0) as server, ExitStack() as clients:
        for _ in range(40 if SANITIZER else 800):
            clients.enter_context(server.connect()).sendall(b"POST /v1/completions HTTP/1.1\r\n")
        reader = clients.enter_context(closing(server.send("/v1/completions", request)))
        reader.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65536)
        eventually(lambda: server.metric("generated_tokens_total") == 12000)
        assert len(server.text(prompt="x")) == 16
        assert reader.getresponse().read().endswith(b"data: [DONE]\n\n")


def test_sigterm_drains(model):
    with (
        tiny(model, "-c", 4096, "-np", 1, "--drain-timeout", TIMEOUT) as server,
        server.connect(),
        server.streaming(prompt="x", max_tokens=4000) as stream,
    ):
        first = next(stream)
        waiting = server.send("/v1/completions", {"prompt": "x"})
        eventually(
            lambda: server.metric("requests_waiting") == 1 or server.metric("first_token_seconds_count") == 2
        )
        server.process.terminate()
        assert len(text_of([first, *stream])) == 4000
        assert waiting.getresponse().status == 200
        waiting.close()
        assert server.process.wait(TIMEOUT) == 0


@pytest.mark.parametrize(("seconds", "signals"), [(0.2, 1), (1000, 2)])
def test_draining_ends_with_an_error_for_those_left(model, seconds, signals):
    with tiny(model, *VAST, "--drain-timeout", seconds) as server, server.streaming(**ENDLESS) as stream:
        for _ in range(signals):
            server.process.terminate()
            eventually(lambda: "stopping" in server.log())
        with pytest.raises(ConnectionRefusedError):
            server.connect()
        assert "shutting down" in list(stream)[-1]["error"]["message"]


SEEDED = ENDLESS | {"seed": 1, "temperature": 2}


@needs_module("rpc")
def test_streams_carry_on_when_their_worker_is_back(model):
    with working() as worker, tiny(model, *VAST, "--rpc", worker.address, "--rpc-retry", TIMEOUT) as server:
        with server.streaming(**SEEDED) as stream:
            text = text_of([next(stream)])
            worker.kill()
            eventually(lambda: server.call("/health")[1]["status"] == "recovering")
            wanted = int(server.metric("generated_tokens_total")) + 50
            with working(worker.address):
                while len(text) < wanted:
                    text += text_of([next(stream)])
                assert server.call("/health")[0] == 200
                assert server.text(**SEEDED | {"max_tokens": len(text)}) == text
        server.await_requests(0)


@needs_module("rpc")
def test_health_says_why_until_the_worker_is_back(model):
    with working() as worker, tiny(model, *VAST, "--rpc", worker.address, "--rpc-retry", 0) as server:
        with server.streaming(**ENDLESS) as stream:
            next(stream)
            worker.kill()
            assert worker.address in list(stream)[-1]["error"]["message"]
        for _ in range(2):  # The second time, nobody is being served when it goes.
            eventually(lambda: server.call("/health")[1]["status"] == "unavailable")
            for status, reply in (server.call("/health"), server.call("/v1/completions", {"prompt": "x"})):
                assert (status, worker.address in reply["error"]["message"]) == (503, True)
            with working(worker.address):
                eventually(lambda: server.call("/health")[0] == 200)
                assert len(server.text(prompt="x")) == 16


SHARING = [{"prompt": "common " * 30 + "xyz"[i % 3] * 9 * i, "seed": i, "temperature": 2} for i in range(8)]


def answers_together(server):
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda request: server.complete(**request), SHARING))
    assert sum(reply["usage"]["prompt_tokens_details"]["cached_tokens"] for reply in replies) >= 7 * (
        210 - 32
    )
    return [reply["choices"][0]["text"] for reply in replies]


@pytest.mark.skipif(bool(SANITIZER), reason="the OpenCL driver is not made for sanitizers")
def test_on_opencl_and_the_cpu(model):
    with serving(
        "-m", model, "--device", "opencl:0,cpu", "-ts", "1,1", "-c", 512, "--deterministic", "-np", 8
    ) as server:
        together = answers_together(server)
    with serving("-m", model, "--device", "opencl:0,cpu", "-ts", "1,1", "-c", 512, "-np", 1) as server:
        assert together == [server.text(**request) for request in SHARING]


@needs_module("mpi")
def test_under_mpirun(model, tmp_path):
    with serving("-m", model, "-sm", "tensor", "--device", "cpu,cpu") as server:
        expected = answers_together(server)
    with mpirun(tmp_path, "-m", model, "--device", "cpu", *VAST, "-sm", "tensor") as server:
        with server.streaming(**ENDLESS) as stream:
            next(stream)
        assert answers_together(server) == expected


def status_field(process, name):
    return int(re.search(rf"{name}:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1])


def soak_request(chance):
    request = {
        "max_tokens": chance.randint(1, 12),
        "seed": chance.randint(0, 3),
        "stream": chance.random() < 0.5,
    }
    text = chance.choice(["", "a long shared start " * 6]) + "abcdef"[
        chance.randint(0, 5) :
    ] * chance.randint(1, 9)
    request |= chance.choice([{}, {}, {"n": 2}, {"stop": "a"}, {"response_format": {"type": "json_object"}}])
    if chance.random() < 0.5:
        return "/v1/completions", request | {"prompt": text, "logprobs": 2}
    return "/v1/chat/completions", request | {"messages": [{"role": "user", "content": text}]}


def misbehave(server, chance):
    path, request = soak_request(chance)
    body = json.dumps(request).encode()
    match chance.randint(0, 3):
        case 0:
            assert server.call(path, body[: chance.randrange(len(body))])[0] == 400
        case 1:
            assert server.call(path, request | {"top_p": "all"})[0] == 400
        case 2:
            server.send(path, body[:10], {"Content-Length": str(len(body))}).close()
        case _:
            with server.open(path, request | {"stream": True, "max_tokens": 200}) as reply:
                reply.readline()


@needs_module("rpc")
def test_soak(model):
    """A tenth of the requests are malformed or dropped, and the worker is killed and restarted twice."""
    total = 400 if SANITIZER else 5000
    answered = itertools.count(1)
    sizes = []
    lock = threading.Lock()
    with ExitStack() as stack:
        workers = [stack.enter_context(working())]
        server = stack.enter_context(
            tiny(model, "-c", 256, "-cram", 4, "--rpc", workers[0].address, "--rpc-retry", TIMEOUT)
        )

        def client(number):
            chance = random.Random(number)
            if number in (total // 10, total // 2):
                with lock:
                    workers[-1].kill()
                    workers[-1].wait()
                    workers.append(stack.enter_context(working(workers[0].address)))
                    eventually(lambda: server.log().count("is back") == len(workers) - 1)
            if number % 10 == 1:
                return misbehave(server, chance)
            path, request = soak_request(chance)
            with server.open(path, request) as reply:
                body = reply.read()
            assert (reply.status, b'"error"' in body) == (200, False), body
            assert len(re.findall(rb'"finish_reason":"', body)) == request.get("n", 1)
            return next(answered)

        idle_threads = status_field(server.process, "Threads")
        with ThreadPoolExecutor(12) as pool:
            for start in range(1, total, total // 5):
                list(pool.map(client, range(start, start + total // 5)))
                server.await_requests(0)
                eventually(lambda: status_field(server.process, "Threads") <= idle_threads + 4)
                sizes.append(1024 * status_field(server.process, "RssAnon"))
        assert next(answered) - 1 == total * 9 // 10
        assert server.log().count("is back") == 2
        print("resident bytes after each fifth:", sizes)
        assert SANITIZER or sizes[-1] - sizes[0] < 2 << 20
