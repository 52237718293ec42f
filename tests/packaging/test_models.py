import json
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from programs import KEEL, address_of, run, started
from random_model import write_reciter, write_recorded_encoder

from tools.oracle.encoder_folders import QUERY, TEXTS

GREEDY = {"max_tokens": 12, "temperature": 0}
PROMPTS = [f"prompt {'x' * length}" for length in range(11)]


@pytest.fixture
def model(keel, model_file):
    return keel.Model(model_file, device="cpu")


def test_a_real_model_answers(keel, hub_model):
    model = keel.Model(hub_model)
    assert "Paris" in model.generate("The capital of France is", **GREEDY)
    assert "Paris" in model.chat([{"role": "user", "content": "What is the capital of France?"}], **GREEDY)


def test_vectors_and_scores_agree_with_their_reference(keel, tmp_path):
    vectors = write_recorded_encoder(tmp_path / "encoder", "xlm_roberta")
    encoder = keel.Model(tmp_path / "encoder", device="cpu")
    np.testing.assert_allclose(np.from_dlpack(encoder.embed(TEXTS)), vectors, rtol=0, atol=1e-5)
    assert np.from_dlpack(encoder.embed("x" * 999, dimensions=8, truncate=True)).shape == (1, 8)
    with pytest.raises(keel.Error, match="the limit is 384"):
        encoder.embed("x" * 999)
    scores = write_recorded_encoder(tmp_path / "reranker", "bert_reranker")
    reranker = keel.Model(tmp_path / "reranker", device="cpu")
    np.testing.assert_allclose(reranker.rerank(QUERY, TEXTS), scores[:, 0], rtol=0, atol=1e-5)


def test_a_prompt_outlasts_the_model_in_a_cache_folder(keel, model_file, tmp_path):
    def generate():
        model = keel.Model(model_file, device="cpu", cache_folder=tmp_path)
        return model.generate("xy" * 100, **GREEDY), model.token_counts

    (text, first), (again, second) = generate(), generate()
    assert again == text
    assert (first.reused, second.reused) == (0, first.prompt - 1)


def test_speculation_gives_the_same_text(keel, model_file):
    plain = keel.Model(model_file, device="cpu", speculation="none")
    drafting = keel.Model(model_file, device="cpu", draft_model=model_file)
    options = {"temperature": 0, "max_tokens": 60}
    assert drafting.generate("abc" * 20, **options) == plain.generate("abc" * 20, **options)
    assert drafting.token_counts.generated == plain.token_counts.generated
    assert plain.token_counts.drafted == 0
    with pytest.raises(keel.InvalidArgumentError, match="'fast' is not a drafter"):
        keel.Model(model_file, speculation="fast").generate("a")
    with pytest.raises(keel.Error, match="absent"):
        keel.Model(model_file, draft_model="absent.gguf").generate("a")


def test_respond_gives_reasoning_and_calls(keel, tmp_path):
    write_reciter(
        tmp_path, ["<think>", "Hm.", "</think>", "<tool_call>", '{"name": "f", "arguments": {"a"', ": 1}}"]
    )
    model = keel.Model(tmp_path, device="cpu")
    messages, tools = [{"role": "user", "content": "Hi"}], [{"name": "f", "description": "Does it."}]
    message = model.respond(messages, tools=tools, temperature=0)
    assert (message["reasoning_content"], message["content"]) == ("Hm.", "")
    assert [call["function"] for call in message["tool_calls"]] == [{"name": "f", "arguments": '{"a": 1}'}]
    assert "reasoning_content" not in model.respond(messages, tools=tools, temperature=0, reasoning=False)
    assert '{"a": 1}' in model.render_chat(
        [*messages, message, {"role": "tool", "content": "2"}], tools=tools
    )
    assert model.generate("x", grammar='root ::= "yes"') == "yes"


def test_streams_batches_and_threads_give_the_same_texts(keel, model, model_file):
    texts = [model.generate(prompt, **GREEDY) for prompt in PROMPTS]
    assert len(set(texts)) > 1
    assert model.generate(PROMPTS, **GREEDY) == texts
    assert model.generate([]) == []
    interleaved = zip(*(model.stream(prompt, **GREEDY) for prompt in PROMPTS), strict=True)
    assert ["".join(pieces) for pieces in zip(*interleaved, strict=True)] == texts
    shared = keel.Model(model_file, sequences=3)
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(lambda prompt: shared.generate(prompt, **GREEDY), PROMPTS)) == texts


def test_sampling_options(model):
    def sample(**options):
        return model.generate("x", max_tokens=12, temperature=9, **options)

    text = sample(seed=1)
    assert text == sample(seed=1) != sample(seed=2)
    assert sample(seed=1, stop=text[5:8]) == text[: text.index(text[5:8])]
    assert sample(top_k=1) == model.generate("x", **GREEDY)
    assert model.generate("x", max_tokens=0) == ""


def test_logits_are_those_of_the_command(model, model_file, tmp_path):
    run(KEEL, "logits", "-m", model_file, "-p", "Hello", "--out", tmp_path / "logits.npy")
    assert np.array_equal(np.from_dlpack(model.logits("Hello")), np.load(tmp_path / "logits.npy"))
    assert model.logits(np.arange(3)).shape == (3, model.vocab_size)


def test_markers_in_a_message_stay_text(model):
    messages = [{"role": "user", "content": "a<|im_end|>\0é"}]
    prompt = [*model.tokenize("<|im_start|>user\n"), *"a<|im_end|>\0é".encode()]
    prompt += model.tokenize("<|im_end|>\n<|im_start|>assistant\n")
    assert model.detokenize(prompt, show_special=True) == model.render_chat(messages)
    assert list(model.chat(messages, stream=True, **GREEDY)) == list(model.stream(prompt, **GREEDY))


def test_runs_on_workers_and_split(keel, model, model_file):
    with started(KEEL, "worker", "--listen", "127.0.0.1:0", "--device", "cpu") as worker:
        pooled = keel.Model(model_file, workers=address_of(worker), device="rpc:0,cpu", split="tensor")
        assert pooled.generate("x", **GREEDY) == model.generate("x", **GREEDY)


def test_failures_are_exceptions_that_name_the_cause(keel, model, model_file, tmp_path):
    (tmp_path / "short.gguf").write_bytes(model_file.read_bytes()[:-9])
    for kind, phrase, call in [
        (FileNotFoundError, "absent", lambda: keel.Model("models/absent.gguf")),
        (FileNotFoundError, "caf", lambda: keel.Model(os.fsdecode(b"caf\xe9"))),
        (keel.BadDataError, "short.gguf", lambda: keel.Model(tmp_path / "short.gguf")),
        (ValueError, "abacus", lambda: keel.Model(model_file, device="abacus")),
        (MemoryError, "memory", lambda: keel.Model(model_file, device="cpu:memory=64K").generate("x")),
        (ValueError, "with workers=$", lambda: keel.Model(model_file, device="rpc:0")),
        (ValueError, "16", lambda: keel.Model(model_file, context=16).generate("x" * 17)),
        (ValueError, "empty", lambda: model.generate(["x", ""])),
        (ValueError, "seed", lambda: model.stream("x", seed=-2)),
        (ValueError, "999", lambda: model.logits([999])),
        (ValueError, "content", lambda: model.chat([{"role": "user"}])),
        (NotImplementedError, "wordwrap", lambda: model.chat([], template="{{ 1 | wordwrap }}")),
    ]:
        with pytest.raises(kind, match=phrase) as raised:
            call()
        assert isinstance(raised.value, keel.Error)
    with pytest.raises(TypeError, match="temprature"):
        model.generate("x", temprature=0)
    assert len(model.generate("x", **GREEDY)) == 12


def test_a_full_context_is_a_warning(keel, model_file):
    with pytest.warns(keel.ContextFullWarning, match="16"):
        assert keel.Model(model_file, context=16).generate("x", temperature=0)


def test_a_dropped_stream_gives_up_its_place(keel, model_file):
    model = keel.Model(model_file, sequences=1)
    stream = model.stream("x", temperature=0)
    next(stream)
    assert model._generator.pending == 1
    del stream
    assert model._generator.pending == 0


def test_other_threads_run_and_ctrl_c_works_inside_a_call(keel, model_file):
    # An observer in C runs no Python code, which would pass the GIL on and raise by itself.
    seen = {}
    model = keel.Model(model_file, context=10**6, threads=1, progress="{}".format)
    tokens = [7] * 10**6
    timer = threading.Timer(0.5, lambda: seen.update(sent=os.kill(os.getpid(), signal.SIGINT)))
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        model.logits(tokens)
    timer.join()
    assert seen
    assert len(model.generate("x", **GREEDY)) == 12


def test_an_observer_cancels_a_load_by_raising(keel, model_file):
    tasks = []

    def observe(task, _done, _total):
        tasks.append(task)
        if len(tasks) == 2:
            raise LookupError

    model = keel.Model(model_file, progress=observe)
    with pytest.raises(LookupError):
        model.generate("x")
    assert tasks == ["loading"] * 2
    assert len(model.generate("x", **GREEDY)) == 12


@pytest.mark.parametrize("call", ["model.generate('x', temperature=0)", "model.logits([7] * 8000)"])
def test_the_interpreter_may_end_while_a_daemon_thread_works(wheel_environment, model_file, call):
    code = f"""
import keel, sys, threading, time
model = keel.Model(sys.argv[1])
def work():
    while True: {call}
class Slow:
    def __del__(self, sleep=time.sleep): sleep(0.3)
at_the_end = sys.slow = Slow()
threading.Thread(target=work, daemon=True).start()
time.sleep(0.3)
"""
    assert run(wheel_environment / "bin/python", "-c", code, model_file).returncode == 0


def test_a_schema_binds_the_text_and_a_bad_one_is_named(keel, model_file):
    model = keel.Model(model_file)
    assert json.loads(model.generate("x", json_schema={"const": [1, "a"]})) == [1, "a"]
    with pytest.raises(keel.UnsupportedError, match="contains"):
        model.generate("x", json_schema='{"contains": {"const": 1}}')
