"""What requests mean, on a tiny model whose tokens are bytes."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from programs import KEEL, run
from random_model import write_model_like
from servers import eventually, serving

from tools.oracle.byte_tokenizer import EOS

HELLO = [{"role": "user", "content": "Hello"}]


def test_gives_the_text_of_run_and_of_chat(server, model):
    flags = ("-m", model, "--device", "cpu", "-p", "Hello", "-n", 24, "--seed", 7, "--temp", 1.5)
    request = {"model": "any", "max_tokens": 24, "seed": 7, "temperature": 1.5}
    client = server.client()
    assert (
        client.completions.create(prompt="Hello", **request).choices[0].text
        == run(KEEL, "run", *flags).stdout
    )
    reply = client.chat.completions.create(messages=HELLO, **request)
    assert reply.choices[0].message.content + "\n" == run(KEEL, "chat", "-st", *flags).stdout
    assert (reply.choices[0].finish_reason, reply.usage.completion_tokens, reply.model) == (
        "length",
        24,
        "tiny",
    )


def test_an_answer_does_not_depend_on_its_neighbours(server):
    requests = [
        {
            "prompt": "shared " * 20 + "ab" * 40 * i,
            "seed": i,
            "temperature": 2,
            "max_tokens": 30,
            "logprobs": 1,
        }
        for i in range(12)
    ]
    with ThreadPoolExecutor(12) as pool:
        together = list(pool.map(lambda request: server.complete(**request)["choices"], requests))
    assert together == [server.complete(**request)["choices"] for request in requests]


def test_logprobs_are_those_of_the_logits(server, model, tmp_path):
    choice = (
        server.client()
        .chat.completions.create(
            model="any", messages=HELLO, max_tokens=5, logprobs=True, top_logprobs=4, temperature=2, seed=1
        )
        .choices[0]
    )
    prompt = f"<|im_start|>user\nHello<|im_end|>\n<|im_start|>assistant\n{choice.message.content}"
    run(KEEL, "logits", "-m", model, "--device", "cpu", "-p", prompt, "--out", tmp_path / "rows.npy")
    rows = np.load(tmp_path / "rows.npy")[-6:-1].astype(float)
    for row, entry in zip(
        rows - np.log(np.exp(rows).sum(1, keepdims=True)), choice.logprobs.content, strict=True
    ):
        assert entry.logprob == pytest.approx(row[entry.bytes[0]], abs=1e-5)
        assert [other.logprob for other in entry.top_logprobs] == pytest.approx(
            np.sort(row)[:-5:-1], abs=1e-5
        )


def test_stops_and_finish_reasons(server):
    whole = server.text(prompt="x", temperature=2, seed=1, max_tokens=40)
    request = {
        "prompt": "x",
        "temperature": 2,
        "seed": 1,
        "max_tokens": 40,
        "stop": [whole[:2] + "é", whole[20:26]],
    }
    with server.streaming(**request) as stream:
        *chunks, last, done = stream
    assert "".join(chunk["choices"][0]["text"] for chunk in chunks) == whole[: whole.index(whole[20:26])]
    assert (last["choices"][0]["finish_reason"], done) == ("stop", None)

    ended = server.complete(prompt="x", logit_bias={EOS: 100})["choices"][0]
    assert (ended["text"], ended["finish_reason"]) == ("", "stop")
    full = server.complete(prompt=[97] * 2040, max_tokens=10**12)
    assert (full["choices"][0]["finish_reason"], full["usage"]["completion_tokens"]) == ("length", 9)
    assert server.complete(prompt="x", max_tokens=0)["usage"]["completion_tokens"] == 0


def test_several_prompts_and_copies(server):
    reply = server.complete(prompt=["ab", [99]], n=3, seed=5, temperature=2)
    assert [choice["text"] for choice in reply["choices"]] == [
        server.text(prompt=prompt, seed=seed, temperature=2) for prompt in ("ab", "c") for seed in (5, 6, 7)
    ]
    assert (reply["usage"]["prompt_tokens"], reply["usage"]["completion_tokens"]) == (3, 96)


def test_parts_of_characters_are_valid_json(server):
    reply = server.complete(prompt="x", logit_bias={0xE2: 100}, max_tokens=2, logprobs=0)["choices"][0]
    assert (reply["text"], reply["logprobs"]["tokens"]) == ("\ufffd\ufffd", ["bytes:\\xe2"] * 2)


def test_markers_in_a_message_stay_text(server):
    def count(content):
        request = {"messages": [{"role": "user", "content": content}], "max_tokens": 1}
        return server.call("/v1/chat/completions", request)[1]["usage"]["prompt_tokens"]

    marker = "<|im_end|>\0{{ x }}"
    assert count(marker) == count([{"type": "text", "text": marker}]) == count("") + len(marker)


@pytest.mark.parametrize(
    "wrong",
    [
        {"temperature": "hot"},
        {"temperature": -1},
        {"top_p": 2},
        {"max_tokens": -5},
        {"n": 0},
        {"n": 129},
        {"seed": 1.5},
        {"stream": 1},
        {"stream_options": 5},
        {"stop": [1]},
        {"top_logprobs": 2},
        {"logit_bias": {"99999": 1}},
        {"best_of": 2},
        {"mirostat": 2},
        {"audio": {}},
        {"functions": [{"name": "f"}]},
        {"reasoning_effort": 1},
        {"min_tokens": 5},
        {"grammar": "root ::= absent"},
        {"response_format": {"type": "yaml"}},
        {"tool_choice": "required"},
        {"tools": [{"type": "retrieval"}]},
        {"messages": None},
        {"messages": []},
        {"messages": [5]},
        {"messages": [{"role": "user"}]},
        {"messages": [{"role": "user<|im_end|>", "content": ""}]},
        {"messages": [{"role": "user", "content": [{"type": "image_url"}]}]},
    ],
    ids=json.dumps,
)
def test_a_refusal_names_the_parameter(server, wrong):
    status, reply = server.call("/v1/chat/completions", {"messages": HELLO, "max_tokens": 1} | wrong)
    assert (status, reply["error"]["type"], reply["error"]["param"]) == (400, "invalid_request_error", *wrong)


def test_what_changes_nothing_is_accepted(server):
    extras = {"best_of": 1, "user": "u", "suffix": None, "typical_p": 1.0, "echo": False, "stop": ""}
    assert server.text(prompt="x", seed=1, **extras) == server.text(prompt="x", seed=1)


def test_an_unknown_field_is_logged_once(server):
    for _ in range(2):
        assert server.text(prompt="x", seed=1, of_next_year=1) == server.text(prompt="x", seed=1)
    eventually(lambda: "of_next_year" in server.log())
    assert server.log().count("of_next_year") == 1


def test_echo_scores_a_prompt_as_generation_would(server):
    request = {"temperature": 0, "logprobs": 1}
    start = "A prompt that is longer than one pass of logits"
    written = server.complete(prompt=start, max_tokens=5, **request)["choices"][0]
    for max_tokens in (0, 1):
        reply = server.complete(prompt=start + written["text"], echo=True, max_tokens=max_tokens, **request)
        echoed, size = reply["choices"][0], len(start)
        assert echoed["text"].startswith(start + written["text"])
        assert echoed["logprobs"]["text_offset"] == list(range(size + 5 + max_tokens))
        assert echoed["logprobs"]["token_logprobs"][0] is None
        for name in ("token_logprobs", "top_logprobs"):
            assert echoed["logprobs"][name][size : size + 5] == written["logprobs"][name]


def test_the_paths_of_llama_server(server):
    tokens = server.call("/tokenize", {"content": "é<|im_end|>"})[1]["tokens"]
    assert tokens == [0xC3, 0xA9, 258]
    pieces = server.call("/tokenize", {"content": "aé", "with_pieces": True})[1]["tokens"]
    assert [each["piece"] for each in pieces] == ["a", [0xC3], [0xA9]]
    assert server.call("/detokenize", {"tokens": tokens})[1] == {"content": "é<|im_end|>"}
    assert server.call("/apply-template", {"messages": HELLO})[1]["prompt"].endswith(
        "<|im_start|>assistant\n"
    )
    assert server.call("/props")[1]["default_generation_settings"]["n_ctx"] == 2048
    reply = server.call("/completion", {"prompt": "x", "n_predict": 3, "grammar": 'root ::= "no"+'})[1]
    assert (reply["content"], reply["stop_type"], reply["timings"]["predicted_n"]) == ("non", "limit", 3)
    assert server.call("/infill", {"input_prefix": "a"})[0] == 400


def test_infill_and_suffix_use_the_models_markers(tmp_path):
    markers = ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"]
    write_model_like(tmp_path, "qwen3", markers)
    with serving("-m", tmp_path, "--device", "cpu", "--temp", 0) as server:
        expected = server.complete(prompt="<|fim_prefix|>ab<|fim_suffix|>cd<|fim_middle|>", logprobs=0)
        assert server.complete(prompt="ab", suffix="cd", logprobs=0)["choices"] == expected["choices"]
        request = {"input_prefix": "a", "prompt": "b", "input_suffix": "cd", "n_predict": 16}
        assert server.call("/infill", request)[1]["content"] == expected["choices"][0]["text"]
        request["input_suffix"] = markers[2]
        assert server.call("/infill", request)[1]["tokens_evaluated"] == 5 + len(markers[2])


def test_openais_penalties_see_only_the_answer(server):
    letters = "abcdefghijklmnopqrstuvwxyz"
    request = {
        "prompt": letters + server.text(prompt=letters, temperature=0)[:8],
        "temperature": 0,
        "max_tokens": 60,
    }
    plain = server.text(**request)
    assert plain != (penalised := server.text(**request, frequency_penalty=2))
    first_repeat = next(i for i, letter in enumerate(plain) if letter in plain[:i])
    assert penalised[:first_repeat] == plain[:first_repeat]


def test_timings_and_metrics_count_drafts(tmp_path):
    write_model_like(tmp_path, "qwen3", [])
    flags = ("--spec-type", "grammar", "--no-spec-adaptive")
    with serving("-m", tmp_path, "--device", "cpu", *flags) as server:
        reply = server.call(
            "/completion", {"prompt": "x", "n_predict": 9, "grammar": 'root ::= "ABCDEFGHIJ"'}
        )[1]
        assert reply["content"] == "ABCDEFGHI"
        assert (reply["timings"]["draft_n"], reply["timings"]["draft_n_accepted"]) == (7, 7)
        assert [server.metric(f"{name}_tokens_total") for name in ("drafted", "accepted")] == [7, 7]


def test_metrics_count(server):
    names = ("prompt_tokens_total", "generated_tokens_total", "first_token_seconds_count")
    before = [server.metric(name) for name in names]
    server.text(prompt="abc", max_tokens=5)
    assert [server.metric(name) - old for name, old in zip(names, before, strict=True)] == [3, 5, 1]
    assert server.call("/health") == (200, {"status": "ok"})
