"""`keel list` and `keel rm`, on a cache that other programs share."""

import fcntl
import json
import os

import pytest
from programs import KEEL, run

FILES = {
    "o--gguf": {
        "new": {"m-Q4_K_M.gguf": "q4", "m-UD-Q4_K_M.gguf": "ud", "README.md": "readme"}
        | {f"Q8_0/m-Q8_0-0000{shard}-of-00002.gguf": f"q8-{shard}" for shard in (1, 2)},
        "old": {"m-Q4_K_M.gguf": "q4", "copy.bin": "q8-1"},
    },
    "o--folder": {
        "new": {"config.json": "config", "model.safetensors": "weights2"},
        "old": {"config.json": "config", "model.safetensors": "weights1"},
    },
    "o--folder-2": {"new": {"config.json": "config", "model.safetensors": "weights2"}},
    "o--both": {
        "new": {"config.json": "config", "model.safetensors": "w", "m-v2-Q4_0.gguf": "v2"},
        "old": {"m-Q4_0.gguf": "v1"},
    },
    "o--onnx": {"new": {"config.json": "config", "model.onnx": "onnx"}},
}


@pytest.fixture
def cache(tmp_path):
    for repository, snapshots in FILES.items():
        root = tmp_path / f"models--{repository}"
        for folder in ("blobs", "refs"):
            (root / folder).mkdir(parents=True)
        (root / "refs/main").write_text("new")
        for commit, files in snapshots.items():
            for name, blob in files.items():
                link = root / "snapshots" / commit / name
                link.parent.mkdir(parents=True, exist_ok=True)
                (root / "blobs" / blob).write_text(blob)
                link.symlink_to(os.path.relpath(root / "blobs" / blob, link.parent))
    return tmp_path


def keel(cache, *arguments, **options):
    return run(
        KEEL, *arguments, env=os.environ | {"HF_HUB_CACHE": str(cache), "HF_HUB_OFFLINE": "1"}, **options
    )


def files_in(cache):
    return {
        str(path.relative_to(cache)).removeprefix("models--o--")
        for path in cache.rglob("*")
        if path.is_file()
    }


def removed_by(cache, name):
    before = files_in(cache)
    keel(cache, "rm", name)
    return before - files_in(cache)


def test_each_listed_name_finds_its_model(cache):
    rows = json.loads(keel(cache, "list", "-o", "json").stdout)
    assert {row["name"]: row["size"] for row in rows} == {
        "o/both": 7,
        "o/both:Q4_0": 2,
        "o/both@old:Q4_0": 2,
        "o/folder": 14,
        "o/folder-2": 14,
        "o/folder@old": 14,
        "o/gguf:Q4_K_M": 2,
        "o/gguf:Q8_0": 8,
        "o/gguf:m-UD-Q4_K_M.gguf": 2,
    }
    for row in rows[1:]:  # A download prefers the GGUF file of o/both.
        assert keel(cache, "pull", row["name"]).stdout == row["path"] + "\n"


def test_rm_removes_only_what_was_named(cache):
    shards = {f"gguf/snapshots/new/Q8_0/m-Q8_0-0000{shard}-of-00002.gguf" for shard in (1, 2)}
    assert removed_by(cache, "o/gguf:q8_0") == shards | {"gguf/blobs/q8-2"}
    assert removed_by(cache, "o/gguf:Q4_K_M") == {
        "gguf/snapshots/new/m-Q4_K_M.gguf",
        "gguf/snapshots/old/m-Q4_K_M.gguf",
        "gguf/blobs/q4",
    }
    old = {
        "folder/snapshots/old/config.json",
        "folder/snapshots/old/model.safetensors",
        "folder/blobs/weights1",
    }
    assert removed_by(cache, "o/folder@old") == old
    assert {path.split("/")[0] for path in removed_by(cache, "o/folder")} == {"folder"}
    assert not (cache / "models--o--folder").exists()


def test_rm_leaves_the_other_models_of_a_repository(cache):
    def names():
        return {row["name"] for row in json.loads(keel(cache, "list", "-o", "json").stdout)}

    for name in ("o/both", "o/both:Q4_0", "o/folder"):
        before = names()
        keel(cache, "rm", name)
        assert names() == before - {name}


def test_rm_follows_no_link_out_of_the_cache(cache):
    (cache / "mine.gguf").write_text("mine")
    (cache / "models--o--gguf/snapshots/new/m-Q2_K.gguf").symlink_to(cache / "mine.gguf")
    assert removed_by(cache, "o/gguf:Q2_K") == {"gguf/snapshots/new/m-Q2_K.gguf"}


@pytest.mark.parametrize(
    ("name", "phrase"),
    [
        ("o/gguf", "It has o/gguf:"),
        ("o/gguf:Q4_K", "o/gguf:Q4_K_M"),
        ("o/gguf:m", "exactly that name"),
        ("o/folder@v2", "It has o/folder, o/folder@old"),
        ("o/fold", "does not have it"),
        ("o/..", "not the name of a model"),
        ("o/folder-2", "another program is downloading"),
    ],
)
def test_rm_refuses_what_is_not_certain(cache, name, phrase):
    (cache / ".locks/models--o--folder-2").mkdir(parents=True)
    with (cache / ".locks/models--o--folder-2/next.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        before = files_in(cache)
        assert phrase in keel(cache, "rm", name, check=False).stderr
    assert files_in(cache) == before
