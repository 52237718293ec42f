"""Each request chooses among the server's LoRA adapters."""

from random_model import write_adapter
from servers import serving


def test_a_request_chooses_its_adapters(model, server, tmp_path):
    first, second = (write_adapter(tmp_path / name, seed) for seed, name in enumerate(("first", "second")))

    def ask(asked, **options):
        request = {"prompt": "the keel of a ship " * 3, "max_tokens": 12, "temperature": 0} | options
        status, reply = asked.call("/v1/completions", request)
        assert status == 200, reply
        return reply["choices"][0]["text"], reply["usage"]["prompt_tokens_details"]["cached_tokens"]

    with serving("-m", model, "--device", "cpu", "--lora", first, "--lora-scaled", f"{second}:0") as adapted:
        assert adapted.call("/lora-adapters") == (
            200,
            [{"id": 0, "path": "first", "scale": 1}, {"id": 1, "path": "second", "scale": 0}],
        )
        usual, plain, other = (
            ask(adapted, **options)
            for options in ({}, {"lora": [{"id": 0, "scale": 0}]}, {"lora": [{"id": 1, "scale": 1}]})
        )
        assert len({usual[0], plain[0], other[0]}) == 3
        assert (usual[1], plain[1], other[1]) == (0, 0, 0)
        assert plain[0] == ask(server)[0]
        again = ask(adapted, lora=[{"id": 0, "scale": 1}])
        assert again[0] == usual[0]
        assert again[1] > 0
        for wrong in ([{"id": 2, "scale": 1}], [{"id": 0}], "first", [{"id": 0, "scale": 1e99}]):
            assert adapted.call("/v1/completions", {"prompt": "a", "lora": wrong})[0] == 400
    assert server.call("/v1/completions", {"prompt": "a", "lora": [{"id": 0, "scale": 1}]})[0] == 400


def test_an_adapter_that_is_overwritten_leaves_nothing_in_the_disk_cache(model, tmp_path):
    live, other = (write_adapter(tmp_path / name, seed) for seed, name in enumerate(("live", "other")))
    flags = ("-m", model, "--device", "cpu", "--prompt-cache-dir", tmp_path / "cache", "--lora", live)
    request = {"prompt": "the keel of a ship " * 20, "max_tokens": 1}
    with serving(*flags) as server:
        (live / "adapter_model.safetensors").write_bytes((other / "adapter_model.safetensors").read_bytes())
        server.call("/v1/completions", request)
    with serving(*flags) as server:
        assert (
            server.call("/v1/completions", request)[1]["usage"]["prompt_tokens_details"]["cached_tokens"] == 0
        )
