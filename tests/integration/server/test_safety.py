"""Nothing leaks between clients, /health tells the truth, and nothing outside can stall the server."""

import os
import pty
import resource
import subprocess
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from programs import KEEL, started
from random_model import write_model
from servers import TIMEOUT, Server, eventually, serving

ONE_TOKEN = {"prompt": "a", "max_tokens": 1}


def test_cached_prompts_stay_with_their_key_and_salt(model):
    with serving("-m", model, "--device", "cpu", "-c", 256, "--api-key", "one,two") as server:

        def cached(key, **more):
            request = {"prompt": "secret " * 20, "max_tokens": 1} | more
            _, reply = server.call("/v1/completions", request, {"Authorization": f"Bearer {key}"})
            return reply["usage"]["prompt_tokens_details"]["cached_tokens"]

        assert cached("one") == 0
        assert cached("one") > 100
        assert cached("two") == 0
        assert cached("one", cache_prompt=False) == 0
        assert cached("one", cache_salt="x") == 0
        assert cached("one", cache_salt="x") > 100
        assert cached("two", cache_salt="x") == 0


def test_openai_penalties_ignore_the_prompt_beside_a_repetition_penalty(server):
    # The bias makes "a" the choice, unless its 60 appearances in the prompt count against it.
    request = {"prompt": "a" * 60, "max_tokens": 1, "temperature": 0, "logit_bias": {"97": 60}}
    request |= {"repeat_penalty": 1.01, "frequency_penalty": 2}
    assert server.text(**request) == "a"
    assert server.text(**request, repeat_last_n=64) != "a"


def test_the_servers_penalty_window_counts_as_a_requests_would(model):
    with serving("-m", model, "--device", "cpu", "-c", 128, "--repeat-last-n", 64) as server:
        request = {"prompt": "a" * 60, "max_tokens": 1, "temperature": 0, "logit_bias": {"97": 60}}
        assert server.text(**request, frequency_penalty=2) != "a"


def test_a_large_model_may_be_touched_at_once_and_often(tmp_path):
    rows = np.ones((35_000, 64))
    write_model(tmp_path, {"model.embed_tokens": rows, "lm_head": rows}, vocabulary=len(rows))
    with serving("-m", tmp_path, "--device", "cpu", "-c", 64) as server, ThreadPoolExecutor() as pool:
        answer = pool.submit(server.call, "/v1/completions", {"prompt": "a", "max_tokens": 4})
        for time in range(50):
            os.utime(tmp_path / "model.safetensors", (time, time))
            wait([answer], timeout=0.002)
        assert answer.result()[0] == server.call("/health")[0] == 200


def test_health_follows_the_bytes_of_the_model(tmp_path):
    write_model(tmp_path)
    weights = tmp_path / "model.safetensors"
    with serving("-m", tmp_path, "--device", "cpu", "-c", 64) as server, weights.open("r+b", 0) as file:
        os.utime(weights, (1, 1))
        assert server.call("/v1/completions", ONE_TOKEN)[0] == server.call("/health")[0] == 200

        end = weights.stat().st_size - 4
        original = os.pread(file.fileno(), 4, end)
        os.pwrite(file.fileno(), b"keel", end)
        eventually(lambda: server.call("/health")[0] == 503)
        assert "model.safetensors was rewritten" in server.call("/health")[1]["error"]["message"]
        assert server.call("/v1/completions", ONE_TOKEN)[0] == 503

        os.pwrite(file.fileno(), original, end)
        eventually(lambda: server.call("/health")[0] == 200)
        assert server.call("/v1/completions", ONE_TOKEN)[0] == 200


def test_health_fails_from_the_start_with_nan_weights(tmp_path):
    write_model(tmp_path, {"model.layers.1.mlp.up_proj": np.full((64, 64), np.nan)})
    with serving("-m", tmp_path, "--device", "cpu", "-c", 64) as server:
        status, reply = server.call("/health")
        assert status == 503
        assert "NaN" in reply["error"]["message"]


def test_a_folder_whose_last_norm_is_zeros_is_not_served(tmp_path):
    write_model(tmp_path, {"model.norm": np.zeros(64)})
    command = [KEEL, "serve", "-m", tmp_path, "--device", "cpu", "--port", "0"]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT, check=False)
    assert ended.returncode == 1
    assert "zeros" in ended.stderr


def test_health_stays_bad_if_only_some_prompts_meet_a_nan(tmp_path):
    embedding = np.ones((260, 64))
    embedding[ord("Z")] = np.nan
    write_model(tmp_path, {"model.embed_tokens": embedding})
    with serving("-m", tmp_path, "--device", "cpu", "-c", 64) as server:
        assert server.call("/v1/completions", ONE_TOKEN | {"prompt": "Z"})[0] == 500
        eventually(lambda: server.call("/v1/completions", ONE_TOKEN)[0] == 200)
        assert "NaN" in server.call("/health")[1]["error"]["message"]


def test_a_terminal_that_nobody_reads_stops_nothing(model):
    flags = ("-m", model, "--device", "cpu", "-t", 1, "-c", 64, "--port", 0, "--log-prompts")
    with ExitStack() as stack:
        ends = [stack.enter_context(os.fdopen(end, "rb")) for end in pty.openpty()]
        process = stack.enter_context(started(KEEL, "serve", *flags, stderr=ends[1]))
        server = Server(process, None)
        for _ in range(30):
            assert server.call("/v1/completions", ONE_TOKEN | {"user": "x" * 10_000})[0] == 200
        process.terminate()
        assert process.wait(TIMEOUT) == 0


def test_a_log_that_nobody_reads_stops_nothing(model):
    flags = ("-m", model, "--device", "cpu", "-t", 1, "-c", 64, "--port", 0, "--log-prompts")
    with started(KEEL, "serve", *flags, stderr=subprocess.PIPE) as process:
        server = Server(process, None)
        for _ in range(30):
            assert server.call("/v1/completions", ONE_TOKEN | {"user": "x" * 10_000})[0] == 200
        os.read(process.stderr.fileno(), 1 << 20)
        server.call("/v1/completions", ONE_TOKEN)
        assert b"messages were dropped" in os.read(process.stderr.fileno(), 1 << 20)
        for _ in range(30):
            server.call("/v1/completions", ONE_TOKEN | {"user": "x" * 10_000})
        process.terminate()
        assert process.wait(TIMEOUT) == 0


def test_a_burst_of_connections_stays_within_the_limit(model):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 4096), most))
    with serving("-m", model, "--device", "cpu", "-c", 64) as server, ExitStack() as connections:
        threads = Path(f"/proc/{server.process.pid}/task")
        for _ in range(1500):
            connections.enter_context(server.connect())
        assert server.call("/health")[0] == 200
        assert len(list(threads.iterdir())) < 768 + 12


def test_a_huge_tool_description_is_refused_before_it_is_tokenized(model):
    template = "{{ tools | tojson }} arguments <tool_call>{{ messages[0].content }}</tool_call>"
    tool = {"type": "function", "function": {"name": "f", "description": "word " * 400_000}}
    with serving("-m", model, "--device", "cpu", "-c", 64, "--chat-template", template) as server:
        request = {"messages": [{"role": "user", "content": "Hi"}], "tools": [tool]}
        status, reply = server.call("/v1/chat/completions", request)
        assert (status, reply["error"]["code"]) == (400, "context_length_exceeded")
        assert "at least 65 tokens" in reply["error"]["message"]
