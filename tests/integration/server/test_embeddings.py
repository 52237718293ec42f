"""`keel embed`, /v1/embeddings and /v1/rerank."""

import json
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openai
import pytest
from programs import KEEL, fetch_hub_model, run
from random_model import RECORDED, write_model_like, write_recorded_encoder
from servers import SANITIZER, needs_module, serving, working

from tools.oracle.encoder_folders import ENCODERS, QUERY, TEXTS


def embed(model, texts, *flags, check=True):
    prompts = [word for text in texts for word in ("-p", text)]
    outcome = run(
        KEEL, "embed", "-m", model, "--no-escape", "-t", 2, "-o", "json", *prompts, *flags, check=check
    )
    if not check:
        assert outcome.returncode == 1
        return outcome.stderr
    rows = sorted(json.loads(outcome.stdout), key=lambda row: row["index"])
    return np.array([row.get("embedding") or [row["relevance_score"]] for row in rows])


def assert_close(actual, expected):
    assert np.abs(actual - expected).max() <= 1e-5 * max(np.abs(expected).max(), 1)


def edit_json(path, change):
    value = json.loads(path.read_text())
    change(value)
    path.write_text(json.dumps(value))


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoder")
    return folder, write_recorded_encoder(folder, "modern_bert")


@pytest.fixture(scope="module")
def embedding(encoder):
    with serving("-m", encoder[0], "--device", "cpu") as started:
        yield started


@pytest.mark.parametrize("name", ENCODERS)
def test_each_architecture_agrees_with_its_reference(name, tmp_path):
    folder, file = tmp_path / "model", tmp_path / "model.gguf"
    expected = write_recorded_encoder(folder, name)
    query = () if ENCODERS[name].pooling else ("--query", QUERY)
    run(KEEL, "convert", "-m", folder, "--type", "f32", "--byte-order", "big", "--out", file)
    assert_close(embed(folder, TEXTS, *query, "--device", "cpu"), expected)
    devices = ("--device", "cpu,reference,hostile:seed=1:decline=30", "-ts", "1,1,1")
    assert_close(embed(file, TEXTS, *query, *devices, "-ub", 64), expected)
    assert_close(embed(file, TEXTS, *query, "--device", "cpu,cpu", "-sm", "tensor"), expected)


@pytest.mark.parametrize("name", ["all-MiniLM-L6-v2", "ms-marco-MiniLM-L6-v2"])
def test_published_models(name):
    if SANITIZER:
        pytest.skip("too slow with sanitizers")
    recorded = json.loads((RECORDED / f"encoders/{name}.json").read_text())
    folder = run(KEEL, "pull", fetch_hub_model(recorded["model"])).stdout.strip()
    for text, ids in zip(recorded["texts"], recorded["ids"], strict=True):
        assert json.loads(run(KEEL, "tokenize", "-m", folder, "-p", text).stdout) == ids
    query = ("--query", recorded["query"]) if recorded["query"] else ()
    assert_close(
        embed(folder, recorded["texts"], *query, "--device", "cpu")[:, :16], np.array(recorded["values"])
    )


@pytest.mark.parametrize("name", ["bert", "modern_bert", "qwen3_embedding"])
def test_a_vector_has_the_same_bits_beside_any_texts(name, tmp_path):
    write_recorded_encoder(tmp_path, name)
    chance = random.Random(1)
    texts = [
        "".join(chance.choices("abc de", k=chance.choice([1, 13, 14, 15, 60, 254, 255, 370])))
        for _ in range(40)
    ]
    together = embed(tmp_path, texts, "--device", "cpu")
    assert (embed(tmp_path, texts[::-1], "--device", "cpu", "-ub", 2048)[::-1] == together).all()
    with serving("-m", tmp_path, "--device", "cpu") as server, ThreadPoolExecutor(4) as threads:
        alone = threads.map(lambda text: server.call("/v1/embeddings", {"input": text})[1], texts)
        assert [reply["data"][0]["embedding"] for reply in alone] == together.tolist()


def test_floats_base64_and_dimensions(embedding, encoder):
    create = embedding.client().embeddings.create
    for form in (openai.omit, "float"):  # The client asks for base64 by default.
        reply = create(model="any", input=list(TEXTS), encoding_format=form)
        assert_close(np.array([each.embedding for each in reply.data]), encoder[1])
    assert reply.usage.prompt_tokens == sum(len(text.encode()) + 2 for text in TEXTS)
    start = encoder[1][1][:7]
    assert_close(
        create(model="any", input=TEXTS[1], dimensions=7).data[0].embedding, start / np.linalg.norm(start)
    )
    assert_close(create(model="any", input=[257, ord("a"), 258]).data[0].embedding, encoder[1][0])


def test_a_long_text_is_refused_unless_it_may_be_cut(embedding, encoder):
    status, reply = embedding.call("/v1/embeddings", {"input": ["a", "b" * 500]})
    assert (status, reply["error"]["code"]) == (400, "context_length_exceeded")
    assert "text 1 has 502 tokens, and the limit is 384" in reply["error"]["message"]
    _, cut = embedding.call("/v1/embeddings", {"input": ["b" * 500, "b" * 382], "truncate": True})
    assert cut["data"][0]["embedding"] == cut["data"][1]["embedding"]
    assert "(--truncate)" in embed(encoder[0], ["b" * 500], check=False)


def test_a_marker_in_a_text_stays_text(embedding):
    assert embedding.call("/v1/embeddings", {"input": "<|bos|>"})[1]["usage"]["prompt_tokens"] == 9


@pytest.mark.parametrize(
    ("request_", "phrase"),
    [
        ({"input": [[9906, 1917]]}, "check_embedding_ctx_length=False"),
        ({"input": [64, 65]}, "it starts every text with token 257"),
        ({"input": []}, "'input' must be"),
        ({"input": ["a", [1]]}, "'input' must be"),
        ({"input": "a", "dimensions": 33}, "from 1 to 32"),
        ({"input": "a", "encoding_format": "int8"}, "'float' or 'base64'"),
        ({"input": "a", "prompt_name": "query"}, "no prompt named 'query'"),
        ({"input": "a", "truncate_prompt_tokens": 5}, "not supported"),
        ({"input": [""] * 16385}, "the most is 16384"),
    ],
)
def test_wrong_requests(embedding, request_, phrase):
    status, reply = embedding.call("/v1/embeddings", request_)
    assert status == 400
    assert phrase in reply["error"]["message"]


def test_a_model_of_another_kind_is_named(embedding, encoder, server):
    for which, path in (
        (embedding, "/v1/chat/completions"),
        (embedding, "/v1/rerank"),
        (server, "/v1/embeddings"),
    ):
        status, reply = which.call(path, {"input": "a"})
        assert (status, reply["error"]["param"]) == (400, "model")
    for command in ("run", "chat", "logits"):
        flags = ("--out", "/dev/null") * (command == "logits")
        assert "'keel embed'" in run(KEEL, command, "-m", encoder[0], "-p", "a", *flags, check=False).stderr


def test_reranking_puts_the_best_first(tmp_path):
    scores = write_recorded_encoder(tmp_path, "bert_reranker")[:, 0]
    order = np.argsort(-scores).tolist()
    with serving("-m", tmp_path, "--device", "cpu") as server:
        request = {"query": QUERY, "documents": [*TEXTS[:3], {"text": TEXTS[3]}], "return_documents": True}
        results = server.call("/v1/rerank", request | {"top_n": 3})[1]["results"]
        assert [(each["index"], each["document"]["text"]) for each in results] == [
            (i, TEXTS[i]) for i in order[:3]
        ]
        assert_close([each["relevance_score"] for each in results], scores[order[:3]])
        assert [
            each["index"] for each in server.call("/rerank", {"query": QUERY, "texts": TEXTS})[1]
        ] == order
        best = server.call("/rerank", {"query": QUERY, "texts": TEXTS, "raw_scores": False})[1][0]
        assert_close(best["score"], 1 / (1 + np.exp(-scores.max())))
        long = {"query": "q" * 2 + "u" * 300, "documents": ["d" * 400]}
        assert (
            "has 704 tokens, and the limit is 384" in server.call("/v1/rerank", long)[1]["error"]["message"]
        )
        cut = {"query": "q" * 2 + "u" * 189, "documents": ["d" * 191]}
        assert server.call("/v1/rerank", long | {"truncate": True}) == server.call("/v1/rerank", cut)


def test_a_decoder_embeds_only_with_a_pooling(model, tmp_path):
    assert "(--pooling)" in embed(model, ["a"], check=False)
    last = [embed(model, ["ab"[:size]], "--pooling", "last", "--embd-normalize", -1) for size in (1, 2)]
    assert_close(embed(model, ["ab"], "--pooling", "mean", "--embd-normalize", -1), np.mean(last, axis=0))
    with serving("-m", model, "--device", "cpu", "--pooling", "last") as server:
        assert (
            "never gives these ids"
            in server.call("/v1/embeddings", {"input": [113, 113]})[1]["error"]["message"]
        )
    write_model_like(tmp_path, "qwen35")
    assert "recurrent layers" in embed(tmp_path, ["a"], "--pooling", "last", check=False)


@pytest.mark.parametrize(
    ("file", "change", "phrase"),
    [
        ("1_Pooling/config.json", {"pooling_mode": "max"}, "pools by max"),
        ("1_Pooling/config.json", {"pooling_mode": ["cls", "mean"]}, "pools by cls and mean"),
        ("2_Dense/config.json", {"use_residual": True}, "use_residual"),
        ("2_Dense/config.json", {"activation_function": "torch.nn.Softsign"}, "Softsign"),
        ("config.json", {"position_embedding_type": "relative_key"}, "position_embedding_type"),
        ("config.json", {"hidden_act": "relu"}, "hidden_act"),
        ("config.json", {"is_decoder": True}, "is_decoder"),
        ("config.json", {"architectures": ["BertForTokenClassification"]}, "BertForTokenClassification"),
    ],
)
def test_what_is_not_implemented_is_refused_by_name(file, change, phrase, tmp_path):
    write_recorded_encoder(tmp_path, "bert")
    edit_json(tmp_path / file, lambda value: value.update(change))
    assert phrase in embed(tmp_path, ["a"], check=False)


def test_each_line_of_a_file_is_a_row(encoder, tmp_path):
    (tmp_path / "texts").write_text("\n".join(TEXTS) + "\n \n\n", encoding="utf-16", newline="\r\n")
    run(
        KEEL,
        "embed",
        "-m",
        encoder[0],
        "--device",
        "cpu",
        "-f",
        tmp_path / "texts",
        "--out",
        tmp_path / "out.npy",
    )
    assert_close(np.load(tmp_path / "out.npy"), encoder[1])


@needs_module("rpc")
def test_embedding_goes_on_after_a_worker_is_lost(encoder):
    devices = ("--device", "rpc:0,cpu", "-ts", "1,1", "--rpc-retry", 0)
    with working() as worker, serving("-m", encoder[0], "--rpc", worker.address, *devices) as server:
        worker.kill()
        worker.wait()
        assert_close(
            server.call("/v1/embeddings", {"input": TEXTS[1]})[1]["data"][0]["embedding"], encoder[1][1]
        )
        devices = server.call("/status")[1]["models"][0]["devices"]
        assert [(each["worker"], each["state"]) for each in devices] == [("", "ok"), (worker.address, "lost")]
