from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

VERSION: str

class _SupportsDLPack(Protocol):
    def __dlpack__(self) -> object: ...

class DeviceInfo:
    @property
    def name(self) -> str: ...
    @property
    def description(self) -> str: ...
    @property
    def memory_total(self) -> int: ...

def devices() -> list[DeviceInfo]:
    """Lists every device of this machine."""

class Device:
    """An open device, such as "cpu:threads=4" or "opencl:0:memory=512M"."""

    def __init__(self, name: str) -> None: ...
    @property
    def name(self) -> str: ...
    @property
    def memory_used(self) -> int: ...

class Array:
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> str: ...
    @property
    def device(self) -> Device: ...
    def to(self, device: Device | str) -> Array:
        """Copies the array to a device, and waits. On the array's own device, the result shares memory."""

    def __dlpack__(self, **options: object) -> Any:  # noqa: ANN401
        """Shares the memory of an array on the CPU, and copies from any other device."""

    def __array__(self, *dtype: object, **options: object) -> Any: ...  # noqa: ANN401
    def __dlpack_device__(self) -> tuple[int, int]: ...

def from_dlpack(source: _SupportsDLPack) -> Array:
    """Shares the memory of a contiguous, writable array, and copies any other."""

def zeros(shape: Sequence[int], dtype: str = "float32", device: Device | str = "cpu") -> Array: ...

class Value:
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> str: ...

class GraphBuilder:
    """Has the ops of keel/graph/builder.h. The builder is unusable after an op fails, and after `build`."""

    def input(self, name: str, shape: Sequence[int], dtype: str = "float32") -> Value: ...
    def weight(self, name: str, shape: Sequence[int], dtype: str = "float32") -> Value: ...
    def reshape(self, x: Value, shape: Sequence[int], /) -> Value: ...
    def permute(self, x: Value, order: Sequence[int], /) -> Value: ...
    def cast(self, x: Value, dtype: str, /) -> Value: ...
    def slice(self, x: Value, axis: int, begin: int, size: int) -> Value: ...
    def add(self, a: Value, b: Value, /) -> Value: ...
    def mul(self, a: Value, b: Value, /) -> Value: ...
    def div(self, a: Value, b: Value, /) -> Value: ...
    def maximum(self, a: Value, b: Value, /) -> Value: ...
    def scale(self, x: Value, factor: float, /) -> Value: ...
    def silu(self, x: Value, /) -> Value: ...
    def gelu(self, x: Value, /) -> Value: ...
    def rms_norm(self, x: Value, weight: Value, epsilon: float) -> Value: ...
    def layer_norm(self, x: Value, weight: Value, bias: Value, epsilon: float) -> Value: ...
    def softmax(self, x: Value, /) -> Value: ...
    def top_k(self, x: Value, k: int) -> Value: ...
    def matmul(self, x: Value, weight: Value, /) -> Value:
        """x [..., K] and weight [N, K] give [..., N]."""

    def gather_rows(self, table: Value, indices: Value, /) -> Value: ...
    def attention(self, q: Value, k: Value, v: Value, ranges: Value, scale: float) -> Value: ...
    def build(self, *outputs: Value) -> Graph: ...

class Graph:
    def compile(self, device: Device | str, weights: Mapping[str, _SupportsDLPack] = ...) -> Program:
        """Copies the weights to the device and compiles the graph. The device must support every op."""

class Program:
    def __call__(self, /, **inputs: _SupportsDLPack) -> tuple[Array, ...]:
        """Runs the graph, and returns a new array on the program's device for each output."""

# The rest is for keel._model.

_Message = tuple[str, str, list[tuple[str, str, str]], str, str, str]
_CallDelta = tuple[int, str, str, str, bool]

class Placement:
    def __init__(
        self,
        devices: str,
        workers: Sequence[str],
        secret: str,
        threads: int,
        split: int,
        shares: Sequence[float],
        deterministic: bool,
        /,
    ) -> None: ...
    def add_adapter(self, path: bytes, scale: float, /) -> None: ...

class Sampling: ...

class Request:
    @property
    def prompt(self) -> list[int]: ...
    reasoning_budget: int
    sampling: Sampling
    max_tokens: int
    stop: Sequence[str]
    adapter_scales: Sequence[float]
    show_special: bool
    def follow(self, schema: str, gbnf: str, /) -> None: ...

class Chat:
    def __init__(
        self,
        messages: Sequence[_Message],
        template: str,
        variables: str,
        tools: Sequence[tuple[str, str, str, bool]],
        /,
    ) -> None: ...
    must_call: bool
    json_schema: str
    gbnf: str
    reasons: bool | None
    reasoning_effort: str

class Model:
    @staticmethod
    def open(
        name: bytes, on_hub: bool, placement: Placement, observer: Callable[[str, int, int], object], /
    ) -> Model: ...
    @property
    def architecture(self) -> str: ...
    @property
    def vocab_size(self) -> int: ...
    @property
    def context_length(self) -> int: ...
    def sampling(self) -> Sampling: ...
    def tokenize(self, text: bytes, add_special: bool, parse_special: bool, /) -> list[int]: ...
    def detokenize(self, tokens: Sequence[int], show_special: bool, /) -> str: ...
    def prepare_chat(self, chat: Chat, settings: Request, /) -> Request: ...
    def render_chat(self, chat: Chat, /) -> str: ...
    def logits(
        self, tokens: Sequence[int], length: int, observer: Callable[[str, int, int], object], /
    ) -> Array: ...

class EmbedOptions:
    def __init__(
        self, truncate: bool, dimensions: int, normalize: bool | None, prompt: str | None, /
    ) -> None: ...

class Embedder:
    @staticmethod
    def create(
        model: Model, length: int, pooling: int, observer: Callable[[str, int, int], object], /
    ) -> Embedder: ...
    def embed(
        self, texts: Sequence[str], options: EmbedOptions, observer: Callable[[str, int, int], object], /
    ) -> Array: ...
    def rerank(
        self,
        query: str,
        documents: Sequence[str],
        options: EmbedOptions,
        observer: Callable[[str, int, int], object],
        /,
    ) -> list[float]: ...

class Stream:
    @property
    def is_over(self) -> bool: ...
    def next(
        self, observer: Callable[[str, int, int], object], /
    ) -> list[tuple[int, str, str, list[_CallDelta], bool]]: ...

class Generator:
    @staticmethod
    def create(
        model: Model,
        length: int,
        sequences: int,
        cache_bytes: int | None,
        cache_folder: bytes,
        speculation: str,
        draft_model: bytes,
        observer: Callable[[str, int, int], object],
        /,
    ) -> Generator: ...
    @property
    def length(self) -> int: ...
    @property
    def counts(self) -> tuple[int, int, int, int, int]: ...
    @property
    def pending(self) -> int: ...
    def submit(self, request: Request, prompts: Sequence[Sequence[int]], /) -> Stream: ...
