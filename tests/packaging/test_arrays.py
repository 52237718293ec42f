import ast
import gc
import weakref

import numpy as np
import pytest
import torch
from programs import ROOT

VALUES = np.random.default_rng(1).normal(size=(4, 6, 32)).astype(np.float32)


@pytest.mark.parametrize("dtype", ["float32", "float16", "int32"])
@pytest.mark.parametrize("start", [0, 1, 7])
def test_numpy_shares_its_memory_at_any_offset(keel, dtype, start):
    source = np.arange(99, dtype=dtype)[start : start + 12].reshape(3, 4)
    array = keel.from_dlpack(source)
    assert (array.shape, array.dtype, array.device.name) == ((3, 4), dtype, "cpu")
    assert np.shares_memory(np.from_dlpack(array), source)
    assert np.shares_memory(np.asarray(array), source)
    source[1, 1] = -5
    assert np.array_equal(np.from_dlpack(array.to("hostile")), source)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_pytorch_shares_its_memory(keel, dtype):
    source = torch.tensor(VALUES, dtype=dtype)
    back = torch.from_dlpack(keel.from_dlpack(source))
    assert (back.data_ptr(), back.dtype, back.shape) == (source.data_ptr(), dtype, source.shape)
    assert torch.equal(torch.from_dlpack(keel.from_dlpack(source.mT).to("hostile").to("cpu")), source.mT)


def test_strided_and_read_only_arrays_are_copied(keel):
    for source in (
        VALUES.T,
        VALUES[::-1, ::2, 3:],
        np.broadcast_to(VALUES[0, 0], (5, 32)),
        np.frombuffer(b"abcd", "i4"),
    ):
        copy = np.from_dlpack(keel.from_dlpack(source))
        assert np.array_equal(copy, source)
        assert not np.shares_memory(copy, source)


def test_shared_memory_lives_as_long_as_any_user(keel):
    source = VALUES.copy()
    watch = weakref.ref(source)
    view = np.from_dlpack(keel.from_dlpack(source))
    del source
    gc.collect()
    assert watch() is not None
    del view
    gc.collect()
    assert watch() is None


def test_what_is_no_array_is_refused(keel):
    for source in (np.zeros(3), None, [1.0], "text"):
        with pytest.raises(TypeError):
            keel.from_dlpack(source)
    for shape in ((), (0,), (1,) * 5):
        with pytest.raises(keel.InvalidArgumentError):
            keel.from_dlpack(np.zeros(shape, np.float32))
    with pytest.raises(MemoryError):
        keel.zeros((1 << 20,), device="hostile:memory=1M")
    with pytest.raises(MemoryError):
        keel.zeros((1 << 46,))


@pytest.mark.parametrize("device", ["cpu", "reference", "hostile:decline=0", "opencl:0"])
def test_a_graph_runs_on_any_device(keel, device):
    if device == "opencl:0" and device not in [info.name for info in keel.devices()]:
        pytest.skip("there is no OpenCL device")
    builder = keel.GraphBuilder()
    x = builder.reshape(builder.input("x", VALUES.shape), (24, 32))
    normed = builder.rms_norm(x, builder.weight("gain", (32,)), epsilon=1e-5)
    scores = builder.matmul(builder.silu(normed), builder.weight("w", (6, 32)))
    graph = builder.build(builder.softmax(scores), builder.top_k(scores, k=1))
    program = graph.compile(device, {"gain": VALUES[0, 0], "w": VALUES[1]})
    runs = [(given, program(x=given)) for given in (VALUES, -VALUES)]
    for given, (shares, best) in runs:
        rows = torch.tensor(given).reshape(24, 32)
        rows *= (rows.square().mean(1, keepdim=True) + 1e-5).rsqrt() * torch.tensor(VALUES[0, 0])
        expected = (torch.nn.functional.silu(rows) @ torch.tensor(VALUES[1]).T).softmax(1)
        assert torch.allclose(torch.from_dlpack(shares), expected, atol=1e-5)
        assert torch.from_dlpack(best)[:, 0].tolist() == expected.argmax(1).tolist()


def test_mistakes_in_a_graph_are_named(keel):
    builder, other = keel.GraphBuilder(), keel.GraphBuilder()
    x, y = builder.input("x", (2, 3)), other.input("y", (2, 4))
    with pytest.raises(ValueError, match="another builder"):
        builder.add(x, y)
    with pytest.raises(ValueError, match="matmul"):
        other.matmul(y, other.weight("w", (5, 5)))
    graph = builder.build(builder.scale(x, 2))
    with pytest.raises(keel.UnsupportedError, match="scale"):
        graph.compile("hostile:decline=100")
    fitting = keel.zeros((2, 3))
    for phrase, inputs in (
        ("missing", {}),
        ("must be", {"x": VALUES}),
        ("no input z", {"x": fitting, "z": fitting}),
    ):
        with pytest.raises(ValueError, match=phrase):
            graph.compile("cpu")(**inputs)


def test_the_stub_has_the_names_of_the_native_module(keel):
    stub = ast.parse((ROOT / "python/keel/_keel.pyi").read_text())
    classes = {node.name: node for node in stub.body if isinstance(node, ast.ClassDef)}
    for name, native in vars(keel).items():
        if getattr(native, "__module__", "") == "keel._keel" and isinstance(native, type):
            listed = {node.name for node in classes[name].body if isinstance(node, ast.FunctionDef)}
            assert {n for n in listed if n[0] != "_"} == {n for n in vars(native) if n[0] != "_"}
