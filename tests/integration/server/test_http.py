"""Who may call, and requests that are not what they should be."""

import gzip
import http.client
import os
import time

import openai
import pytest
from programs import KEEL, run
from servers import serving

POST = b"POST /v1/completions HTTP/1.1\r\n"
SHORT = {"prompt": "x", "max_tokens": 1}


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b"", 400, "empty"),
        (b'{"prompt": "x"', 400, "truncated"),
        (b"[1]", 400, "JSON object"),
        (b'{"prompt": "\xff"}', 400, "UTF-8"),
        (b'{"prompt": "\\ud83d"}', 400, "surrogate"),
        (b'{"prompt": "x"}\0 more', 400, "zero byte"),
        ('{"prompt": "x"}'.encode("utf-16"), 400, "UTF-16"),
        (b'{"prompt": "x", "temperature": NaN}', 400, "not valid JSON"),
        (b"[" * 1_000_000, 400, "nested"),
        (b'{"prompt": [' + b"1," * 2_000_000 + b"1]}", 400, "values"),
        (b'{"prompt": ""}', 400, "empty"),
        (b'{"prompt": "%s"}' % (b"a" * 3000), 400, "3000 tokens, which is longer than the context of 2048"),
        (b'{"prompt": "%s"}' % (b"a" * 12_000_000), 400, "at least 2049 tokens"),
        (b" " * (17 << 20), 413, "16.0 MiB"),
        ([b" " * (1 << 20)] * 17, 413, "16.0 MiB"),
    ],
    ids=lambda value: str(value[:1] if isinstance(value, list) else value)[:30],
)
def test_a_bad_body(server, body, status, cause):
    answered, reply = server.call("/v1/completions", body)
    assert (answered, cause in reply["error"]["message"]) == (status, True), reply


@pytest.mark.parametrize(
    ("request_", "status"),
    [
        (POST + b"Content-Length: 999999999999999999\r\nExpect: 100-continue\r\n\r\n", 413),
        (POST + b"Content-Length: -1\r\n\r\n", 400),
        (POST + b"Content-Length: 2\r\nTransfer-Encoding: chunked\r\n\r\n", 400),
        (POST + b"Transfer-Encoding: chunked\r\n\r\nzz\r\n", 400),
        (POST + b"A: b\r\n" * 20000, 431),
        (POST + b"\r\n", 400),
        (b"GET /" + b"a" * 8000 + b" HTTP/1.1\r\n\r\n", 404),
        (b"GET /v1/completions HTTP/1.1\r\n\r\n", 405),
        (b"\x16\x03\x01 not HTTP\r\n\r\n", 400),
    ],
    ids=lambda value: str(value)[-40:],
)
def test_bad_http_is_answered_without_waiting_for_more(server, request_, status):
    with server.connect() as connection:
        connection.sendall(request_)
        reply = http.client.HTTPResponse(connection)
        reply.begin()
        assert (reply.status, reply.read().startswith(b'{"error":{"message"')) == (status, True)


def test_bodies_as_programs_send_them(server):
    body = b'{"prompt": "%s", "seed": 1}' % (b"a" * 100) + b" " * 10000
    expected = server.call("/v1/completions", body)[1]["choices"]
    for data, headers in [
        (b"\xef\xbb\xbf" + body, {}),
        ([body[:9], body[9:]], {}),
        (body, {"Content-Type": "application/x-www-form-urlencoded", "Range": "bytes=0-1"}),
        (gzip.compress(body), {"Content-Encoding": "gzip", "Accept-Encoding": "br, gzip"}),
    ]:
        assert server.call("/v1/completions", data, headers)[1]["choices"] == expected
    assert (
        server.call("/v1/completions", gzip.compress(b" " * (20 << 20)), {"Content-Encoding": "gzip"})[0]
        == 413
    )


def test_an_unread_body_is_never_taken_for_a_request(server):
    inner = b"GET /health HTTP/1.1\r\n\r\n"
    with server.connect() as connection:
        connection.sendall(
            inner + b"POST /absent HTTP/1.1\r\nContent-Length: %d\r\n\r\n" % len(inner) + inner
        )
        replies = connection.makefile("rb").read()
    assert (replies.count(b"HTTP/1.1 200"), replies.count(b"HTTP/1.1 404")) == (1, 1)


def test_another_address_needs_a_key(model):
    # The model is absent, so that nothing can come to listen there.
    refused = run(KEEL, "serve", "-m", model / "absent", "--host", "0.0.0.0", "--port", 0, check=False)
    assert (refused.returncode, "--api-key" in refused.stderr, "--insecure" in refused.stderr) == (
        2,
        True,
        True,
    )
    assert (
        run(KEEL, "serve", "-m", model / "absent", "--port", 0, "--api-key", "", check=False).returncode == 2
    )


def test_a_port_that_is_taken_is_named(server, model):
    outcome = run(KEEL, "serve", "-m", model, "--port", server.port, check=False)
    assert (outcome.returncode, f"127.0.0.1:{server.port}" in outcome.stderr) == (1, True)


def test_keys(model, tmp_path):
    (tmp_path / "keys").write_text("a%41+b\r\nsecond\r\n", encoding="utf-8-sig")
    with serving("-m", model, "--device", "cpu", "--api-key-file", tmp_path / "keys", "-v") as server:
        for key in ("a%41+b", "second"):
            assert server.client(key).completions.create(model="any", prompt="private words").choices
        for key in ("aA+b", "secondsecond", "secon"):
            with pytest.raises(openai.AuthenticationError):
                server.client(key).models.list()
        assert [server.call(path)[0] for path in ("/metrics", "/absent", "/health")] == [401, 401, 200]
        assert [word for word in ("private", "second", "/v1/completions") if word in server.log()] == [
            "/v1/completions"
        ]
    with serving(
        "-m", model, "--device", "cpu", "--log-prompts", env=os.environ | {"KEEL_API_KEY": "k"}
    ) as server:
        assert server.call("/v1/completions", SHORT)[0] == 401
        server.client("k").completions.create(model="any", prompt="private words")
        assert "private words" in server.log()


def test_web_pages_get_in_only_if_named(server, model):
    page = {"Origin": "http://localhost:3000"}
    with server.open("/v1/completions", SHORT, page) as reply:
        assert (reply.status, reply.getheader("Access-Control-Allow-Origin")) == (403, None)
    assert server.call("/v1/models", headers={"Host": "rebound.example"})[0] == 403
    with serving("-m", model, "--device", "cpu", "--insecure", "--allow-host", "Proxy.example") as other:
        names = ("proxy.example:80", "rebound.example")
        assert [other.call("/v1/models", headers={"Host": name})[0] for name in names] == [200, 403]
    with serving(
        "-m", model, "--device", "cpu", "--cors", "http://localhost:3000/", "--api-key", "k"
    ) as other:
        asking = page | {"Access-Control-Request-Headers": "authorization"}
        with other.open("/v1/completions", headers=asking, method="OPTIONS") as reply:
            assert (reply.status, reply.getheader("Access-Control-Allow-Headers")) == (204, "authorization")
        with other.open("/v1/completions", SHORT, page | {"Authorization": "Bearer k"}) as reply:
            assert (reply.status, reply.getheader("Access-Control-Allow-Origin")) == (200, page["Origin"])
        assert other.call("/health", headers={"Origin": "http://localhost:3001"})[0] == 403


def test_a_slow_upload_that_is_too_large_gets_its_refusal(server):
    with server.connect() as client:
        client.sendall(POST + b"Content-Length: 99999999\r\n\r\n")
        for _ in range(80):
            client.sendall(b" " * 1000)
            time.sleep(0.05)
        assert client.recv(100).startswith(b"HTTP/1.1 413")
