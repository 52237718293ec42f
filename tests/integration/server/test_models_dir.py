"""Several models behind one server, and the files of the chat page."""

import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from programs import KEEL, run
from random_model import write_recorded_encoder
from servers import ENDLESS, SANITIZER, eventually, serving


@pytest.fixture(scope="module")
def folder(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    shutil.copytree(model, folder / "a")
    run(KEEL, "convert", "-m", model, "--type", "f32", "--out", folder / "b.gguf")
    (folder / 'c "ü"').mkdir()
    shutil.copy(folder / "b.gguf", folder / 'c "ü"/c-Q4_K_M.gguf')
    write_recorded_encoder(folder / "vectors", "bert")
    for name in ("broken.gguf", "mmproj-b.gguf", "._b.gguf", "notes.txt"):
        (folder / name).write_text("no model")
    return folder


CHAT_MODELS = ("a", "b", 'c "ü"')


def loaded(server):
    return {
        each["id"] for each in server.call("/v1/models")[1]["data"] if each["status"]["value"] == "loaded"
    }


def test_a_model_is_loaded_when_a_request_names_it(folder):
    with serving("--models-dir", folder, "--device", "cpu", "-c", 256, "--models-max", 2) as server:
        assert [each.id for each in server.client().models.list()] == ["a", "b", "broken", 'c "ü"', "vectors"]
        assert server.call("/props?model=a")[0] == 400
        assert loaded(server) == set()
        assert len(server.text(model="a", prompt="x", max_tokens=3)) == 3
        assert server.call("/v1/embeddings", {"model": "vectors", "input": "x"})[0] == 200
        assert server.call("/props?model=a")[1]["model_alias"] == "a"
        status, reply = server.call("/v1/completions", {"model": "broken", "prompt": "x"})
        assert (status, str(folder) in reply["error"]["message"]) == (500, False)
        assert loaded(server) == {"a", "vectors"}
        server.text(model=CHAT_MODELS[2], prompt="x", max_tokens=4)
        assert loaded(server) == {CHAT_MODELS[2], "vectors"}
        assert server.metric("generated_tokens_total") == 4


def test_a_request_names_no_path_and_no_download(folder, model):
    with serving("--models-dir", folder, "--device", "cpu") as server:
        for name in (str(model), f"../{folder.name}/a", "a/", "b.gguf", ".", "owner/name", "a\0"):
            status, reply = server.call("/v1/completions", {"model": name, "prompt": "x"})
            assert (status, reply["error"]["code"]) == (404, "model_not_found")
        assert server.call("/v1/completions", {"prompt": "x"})[0] == 400
        assert loaded(server) == set()
    for flags in (("-m", model), ("-a", "name"), ("--lora", model)):
        assert run(KEEL, "serve", "--models-dir", folder, *flags, check=False).returncode == 2


def test_a_busy_model_is_unloaded_only_after_its_answer(folder):
    with (
        serving("--models-dir", folder, "--device", "cpu", "--models-max", 1) as server,
        ThreadPoolExecutor() as pool,
    ):
        with server.streaming(model="a", **ENDLESS, n=8) as chunks:
            next(chunks)
            other = pool.submit(server.text, model="b", prompt="x", max_tokens=2)
            eventually(lambda: server.call("/v1/models/b")[1]["status"]["value"] != "unloaded")
            assert all("choices" in next(chunks) for _ in range(50))
        assert len(other.result()) == 2
        assert loaded(server) == {"b"}


def test_a_file_that_is_replaced_is_loaded_again(folder, tmp_path):
    shutil.copy(folder / "b.gguf", tmp_path / "b.gguf")
    with serving("--models-dir", tmp_path, "--device", "cpu", "-c", 256) as server:
        server.text(model="b", prompt="x", max_tokens=1)
        run(KEEL, "convert", "-m", folder / "a", "--type", "q8_0", "--out", tmp_path / "new")
        (tmp_path / "b.gguf").write_bytes((tmp_path / "new").read_bytes())
        server.text(model="b", prompt="x", max_tokens=1)
        assert server.call("/status")[1]["models"][0]["file_type"] == "Q8_0"
        run(KEEL, "convert", "-m", folder / "a", "--type", "f16", "--out", tmp_path / "newer")
        (tmp_path / "newer").rename(tmp_path / "b.gguf")
        server.text(model="b", prompt="x", max_tokens=1)
        assert server.call("/status")[1]["models"][0]["file_type"] == "F16"


def test_three_models_of_which_two_fit_take_turns_in_flat_memory(folder):
    flags = ("-c", 4096, "-np", 1, "--cache-ram", 0, "--spec-type", "none")
    plan = json.loads(
        run(KEEL, "plan", "-m", folder / "a", "--device", "cpu", "-t", 1, *flags, "-o", "json").stdout
    )
    needed = next(row["total"] for row in plan if row["kind"] == "device")
    with serving("--models-dir", folder, "--device", f"cpu:memory={int(2.6 * needed)}", *flags) as server:

        def ask(turn):
            return server.text(model=CHAT_MODELS[turn % 3], prompt="x" * 300, max_tokens=8, temperature=0)

        def resident_after(turns):
            with ThreadPoolExecutor(3) as pool:
                assert len(set(pool.map(ask, range(turns)))) == 1
            for turn in range(3):
                ask(turn)
            assert loaded(server) == set(CHAT_MODELS[1:])
            return (
                int(re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[1])
                << 10
            )

        start = resident_after(12)
        assert SANITIZER or resident_after(90) < start + needed


def test_the_page_needs_no_key_and_may_call_only_its_own_server(model):
    with serving("-m", model, "--device", "cpu", "-c", 64, "--api-key", "secret") as server:
        with server.open("/") as reply:
            page = reply.read().decode()
            assert "default-src 'none'" in reply.headers["Content-Security-Policy"]
        for path in re.findall(r'(?:src|href)="([^#"]+)"', page):
            with server.open(f"/{path}") as reply:
                assert (reply.status, len(reply.read()) > 100) == (200, True)
        assert [server.call(path)[0] for path in ("/status", "/web/../status", "/web/page.cpp")] == [401] * 3


@pytest.mark.parametrize(
    ("host", "origin", "status"),
    [
        ("localhost:1", "http://localhost:1", 200),
        ("localhost:1", "http://localhost:2", 403),
        ("rebound.example:1", "http://rebound.example:1", 403),
    ],
)
def test_only_the_own_page_passes_without_cors(server, host, origin, status):
    assert server.call("/tokenize", {"content": "a"}, {"Host": host, "Origin": origin})[0] == status
