"""Language models."""

import json
import operator
import os
import re
import threading
import warnings
from collections.abc import Container, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypedDict, Unpack, overload

from keel import _keel
from keel._errors import InvalidArgumentError
from keel._messages import CallDelta, Delta, Messages, Tools, fields_of, message_of, tool_fields_of
from keel._progress import Observer, observing

_SPLITS = ("none", "layer", "tensor")
_POOLINGS = (None, "mean", "cls", "last")
_HUB_NAME = re.compile(r"\w[\w.-]*/[\w.-]+(:\w+)?(?<!\.gguf)")
_LEAST_CONTEXT = 4096
_MOST_SEQUENCES = 8
_Path = str | os.PathLike[str]
_NOT_SAMPLING = ("adapter_scales", "max_tokens", "stop", "json_schema", "grammar", "show_special")


class ContextFullWarning(UserWarning):
    """Generation stopped only because the context is full."""


class Options(TypedDict, total=False):
    """Generation options. If one is absent or None, the model's recommendation or Keel's default applies."""

    max_tokens: int | None
    stop: str | Sequence[str] | None
    json_schema: Mapping[str, object] | str | None
    grammar: str | None
    show_special: bool | None
    seed: int | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    repeat_penalty: float | None
    repeat_last_n: int | None
    frequency_penalty: float | None
    presence_penalty: float | None
    adapter_scales: Sequence[float] | None


class ChatOptions(Options, total=False):
    """The options of `respond`. `reasoning` is a switch, or a level such as "low"."""

    template: str
    variables: Mapping[str, object] | None
    tools: Tools
    must_call: bool
    reasoning: bool | str | None
    reasoning_budget: int | None


def _form(options: Options) -> tuple[str, str]:
    """Returns the JSON schema and the GBNF grammar, of which at least one is empty."""
    schema, gbnf = options.get("json_schema"), options.get("grammar") or ""
    if schema is not None and gbnf:
        raise InvalidArgumentError("a text can follow a json_schema or a grammar, but not both")
    if schema == "":
        raise InvalidArgumentError("the schema is empty")
    return "" if schema is None else schema if isinstance(schema, str) else json.dumps(schema), gbnf


def _listed(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


class TokenCounts(NamedTuple):
    prompt: int = 0
    reused: int = 0
    """Those of the prompts that came from the cache."""
    generated: int = 0
    drafted: int = 0
    """Guesses that the model has verified."""
    accepted: int = 0


class Model:
    """A language model, which any thread may use.

    `source` is a GGUF file, a Hugging Face folder, or OWNER/NAME[:QUANT] on the Hugging Face hub.

    `context` is the most tokens in a prompt and its answer together. By default it is 4,096, and grows when
    a call needs more, up to the model's own context length.

    `sequences` is how many prompts run at once. By default it is the number of prompts in a call, up to 8.

    `cache_bytes` is the most memory that is kept for earlier prompts, so that later ones can reuse them. With
    `cache_folder`, they are also kept on disk, where they outlast the process.

    `speculation` is "auto", "none" or a list of drafters, and `draft_model` is the path of a small model that
    drafts for this one. On the CPU they change only the speed.

    `adapters` are LoRA adapters, as GGUF files or PEFT folders. A mapping gives each a scale other than 1.
    The option `adapter_scales` replaces those scales for one call.

    `pooling` replaces the way in which `embed` makes one vector of a text. A model that generates needs it.

    `progress(task, done, total)` is called during long tasks, in place of the progress line on the terminal.
    It can cancel the task by raising an exception.
    """

    def __init__(
        self,
        source: str | os.PathLike[str],
        *,
        device: str | Sequence[str] = (),
        threads: int = 0,
        workers: str | Sequence[str] = (),
        secret: str = "",
        split: Literal["none", "layer", "tensor"] = "layer",
        shares: Sequence[float] = (),
        deterministic: bool = False,
        context: int | None = None,
        sequences: int | None = None,
        cache_bytes: int | None = None,
        cache_folder: str | os.PathLike[str] = "",
        speculation: str | Sequence[str] = "auto",
        draft_model: str | os.PathLike[str] = "",
        adapters: _Path | Sequence[_Path] | Mapping[_Path, float] = (),
        pooling: Literal["mean", "cls", "last"] | None = None,
        progress: Observer | None = None,
    ) -> None:
        if split not in _SPLITS:
            raise InvalidArgumentError(f"split must be one of {', '.join(_SPLITS)}, not {split!r}")
        if pooling not in _POOLINGS:
            raise InvalidArgumentError(f"pooling must be mean, cls or last, not {pooling!r}")
        for name, size in (("context", context), ("sequences", sequences)):
            if size is not None and not 0 < size < 2**31:
                raise InvalidArgumentError(f"{name} must be from 1 to 2^31 - 1, not {size}")
        if cache_bytes is not None and not 0 <= cache_bytes < 2**63:
            raise InvalidArgumentError(f"cache_bytes must be from 0 to 2^63 - 1, not {cache_bytes}")
        if isinstance(adapters, str | os.PathLike):
            adapters = [adapters]
        scaled = (
            list(adapters.items()) if isinstance(adapters, Mapping) else [(each, 1.0) for each in adapters]
        )
        for name, path in (
            ("the model's name", source),
            ("cache_folder", cache_folder),
            ("draft_model", draft_model),
            *(("an adapter's path", each) for each, _ in scaled),
        ):
            if b"\0" in os.fsencode(path):
                raise InvalidArgumentError(f"{name} holds a zero byte")
        on_hub = isinstance(source, str) and bool(_HUB_NAME.fullmatch(source)) and not Path(source).exists()
        placement = _keel.Placement(
            ",".join(_listed(device)),
            _listed(workers),
            secret,
            threads,
            _SPLITS.index(split),
            shares,
            deterministic,
        )
        for path, scale in scaled:
            placement.add_adapter(os.fsencode(path), scale)
        with observing(progress) as report:
            self._model = _keel.Model.open(os.fsencode(source), on_hub, placement, report)
        self._context = context
        self._sequences = sequences
        self._progress = progress
        self._generator_options = (
            cache_bytes,
            os.fsencode(cache_folder),
            ",".join(_listed(speculation)),
            os.fsencode(draft_model),
        )
        self._earlier_counts = TokenCounts()
        self._generator: _keel.Generator | None = None
        self._generator_sizes = (0, 0)
        self._pooling = _POOLINGS.index(pooling)
        self._embedder: _keel.Embedder | None = None
        self._resizing = threading.Lock()

    @property
    def architecture(self) -> str:
        return self._model.architecture

    @property
    def vocab_size(self) -> int:
        return self._model.vocab_size

    @property
    def context_length(self) -> int:
        """The context length that the model was trained for."""
        return self._model.context_length

    @property
    def token_counts(self) -> TokenCounts:
        """The tokens of all calls so far."""
        earlier, generator = self._earlier_counts, self._generator
        latest = TokenCounts() if generator is None else generator.counts
        return TokenCounts(*map(sum, zip(earlier, latest, strict=True)))

    def tokenize(self, text: str, *, add_special: bool = True, parse_special: bool = True) -> list[int]:
        return self._model.tokenize(text.encode(), add_special, parse_special)

    def detokenize(self, tokens: Sequence[int], *, show_special: bool = False) -> str:
        return self._model.detokenize(tokens, show_special)

    def logits(self, prompt: str | Sequence[int]) -> _keel.Array:
        """Returns float32 [tokens, vocabulary] on the CPU. Row i scores the token that follows token i."""
        tokens = self._tokens(prompt)
        length = min(len(tokens), self._context or self.context_length)
        with observing(self._progress) as report:
            return self._model.logits(tokens, length, report)

    def embed(
        self,
        texts: str | Sequence[str],
        *,
        dimensions: int | None = None,
        normalize: bool | None = None,
        prompt_name: str | None = None,
        truncate: bool = False,
    ) -> _keel.Array:
        """Returns float32 [texts, dimensions] on the CPU. A single text gives one row.

        `dimensions` keeps only the first values of each vector. `normalize` says whether vectors get a
        length of 1, and `prompt_name` which of the model's prompts goes in front; by default the model
        decides. A text that is too long is refused, unless `truncate` is set.
        """
        if not _listed(texts):
            raise InvalidArgumentError("there are no texts")
        if dimensions is not None and not 0 < dimensions < 2**31:
            raise InvalidArgumentError(f"dimensions must be from 1 to 2^31 - 1, not {dimensions}")
        options = _keel.EmbedOptions(truncate, dimensions or 0, normalize, prompt_name)
        with observing(self._progress) as report:
            return self._loaded_embedder(report).embed(_listed(texts), options, report)

    def rerank(self, query: str, documents: Sequence[str], *, truncate: bool = False) -> list[float]:
        """Returns a score for each document, in their order. The higher, the more relevant to the query."""
        options = _keel.EmbedOptions(truncate, 0, None, None)
        with observing(self._progress) as report:
            return self._loaded_embedder(report).rerank(query, _listed(documents), options, report)

    def _loaded_embedder(self, report: Observer) -> _keel.Embedder:
        with self._resizing:
            if self._embedder is None:
                self._embedder = _keel.Embedder.create(self._model, self._context or 0, self._pooling, report)
            return self._embedder

    @overload
    def generate(self, prompt: str, **options: Unpack[Options]) -> str: ...
    @overload
    def generate(self, prompt: list[str] | tuple[str, ...], **options: Unpack[Options]) -> list[str]: ...
    def generate(self, prompt: str | Sequence[str], **options: Unpack[Options]) -> str | list[str]:
        """Returns the continuation of a prompt. A list of prompts runs as one batch, and returns a list."""
        if not all(isinstance(text, str) for text in _listed(prompt)):
            raise TypeError("a prompt must be a string; `stream` and `logits` also take token ids")
        prompts = [self.tokenize(text) for text in _listed(prompt)]
        texts = [""] * len(prompts)
        if prompts:
            for index, delta in self._run(prompts, self._text_request(options)):
                texts[index] += delta.content
        return texts[0] if isinstance(prompt, str) else texts

    def stream(self, prompt: str | Sequence[int], **options: Unpack[Options]) -> Iterator[str]:
        """Yields the continuation in pieces as it is generated. Dropping the iterator stops generation."""
        deltas = self._run([self._tokens(prompt)], self._text_request(options))
        return (delta.content for _, delta in deltas if delta.content)

    @overload
    def chat(
        self,
        messages: Messages,
        *,
        stream: Literal[False] = False,
        template: str = "",
        variables: Mapping[str, object] | None = None,
        **options: Unpack[Options],
    ) -> str: ...
    @overload
    def chat(
        self,
        messages: Messages,
        *,
        stream: Literal[True],
        template: str = "",
        variables: Mapping[str, object] | None = None,
        **options: Unpack[Options],
    ) -> Iterator[str]: ...
    def chat(
        self,
        messages: Messages,
        *,
        stream: bool = False,
        template: str = "",
        variables: Mapping[str, object] | None = None,
        **options: Unpack[Options],
    ) -> str | Iterator[str]:
        """Returns the assistant's answer to messages that each have a "role" and a "content".

        The text of a message never becomes a control token. With `stream`, the answer is an iterator.
        """
        deltas = self.respond_in_parts(messages, template=template, variables=variables, **options)
        pieces = (delta.content for delta in deltas if delta.content)
        return pieces if stream else "".join(pieces)

    def respond(self, messages: Messages, **options: Unpack[ChatOptions]) -> dict[str, Any]:
        """Returns the assistant's message, with its "reasoning_content" and "tool_calls" if it has any."""
        return message_of(self.respond_in_parts(messages, **options))

    def respond_in_parts(self, messages: Messages, **options: Unpack[ChatOptions]) -> Iterator[Delta]:
        """Yields that message as it is generated. Dropping the iterator stops generation."""
        variables, tools = (
            json.dumps(dict(options.get("variables") or {})),
            tool_fields_of(options.get("tools", ())),
        )
        chat = _keel.Chat(fields_of(messages), options.get("template", ""), variables, tools)
        chat.must_call = options.get("must_call", False)
        chat.json_schema, chat.gbnf = _form(options)
        if isinstance(reasoning := options.get("reasoning"), str):
            chat.reasoning_effort = reasoning
        elif reasoning is not None:
            chat.reasons = reasoning
        settings = self._request(options, ChatOptions.__annotations__.keys() - Options.__annotations__.keys())
        if (budget := options.get("reasoning_budget")) is not None:
            settings.reasoning_budget = min(budget, 2**31 - 1)
        request = self._model.prepare_chat(chat, settings)
        return (delta for _, delta in self._run([request.prompt], request))

    def render_chat(
        self,
        messages: Messages,
        *,
        template: str = "",
        variables: Mapping[str, object] | None = None,
        tools: Tools = (),
    ) -> str:
        """Returns what the template makes of the messages. With `tools`, it is the prompt of `respond`."""
        chat = _keel.Chat(
            fields_of(messages), template, json.dumps(dict(variables or {})), tool_fields_of(tools)
        )
        return self._model.render_chat(chat)

    def _tokens(self, prompt: str | Sequence[int]) -> list[int]:
        return self.tokenize(prompt) if isinstance(prompt, str) else [operator.index(t) for t in prompt]

    def _request(self, options: Options, others: Container[str] = ()) -> _keel.Request:
        sampling = self._model.sampling()
        for name, value in options.items():
            if name in others:
                continue
            if name not in Options.__annotations__:
                raise TypeError(f"there is no option {name!r}")
            if value is None or name in _NOT_SAMPLING or (name, value) == ("seed", -1):
                continue
            try:
                setattr(sampling, name, value)
            except TypeError:
                raise InvalidArgumentError(f"{name} cannot be {value!r}") from None
        limit = options.get("max_tokens")
        if limit is not None and limit < 0:
            raise InvalidArgumentError("max_tokens must not be negative; None means no limit")
        request = _keel.Request()
        request.sampling = sampling
        request.max_tokens = -1 if limit is None else min(limit, 2**31 - 1)
        request.stop = _listed(options.get("stop") or ())
        request.adapter_scales = list(options.get("adapter_scales") or ())
        request.show_special = bool(options.get("show_special"))
        return request

    def _text_request(self, options: Options) -> _keel.Request:
        request = self._request(options)
        if any(form := _form(options)):
            request.follow(*form)
        return request

    def _run(self, prompts: list[list[int]], request: _keel.Request) -> Iterator[tuple[int, Delta]]:
        room = _LEAST_CONTEXT // 2 if request.max_tokens < 0 else request.max_tokens
        generator = self._generator_for(max(map(len, prompts)) + room, len(prompts))
        stream = generator.submit(request, prompts)
        try:
            while not stream.is_over:
                with observing(self._progress) as report:
                    outputs = stream.next(report)
                for index, text, reasoning, calls, is_context_full in outputs:
                    if text or reasoning or calls:
                        yield index, Delta(text, reasoning, [CallDelta(*call) for call in calls])
                    if is_context_full:
                        message = f"the text ends because the context of {generator.length} tokens is full"
                        warnings.warn(message, ContextFullWarning, stacklevel=3)
        finally:
            del stream  # That cancels its requests, even while an exception keeps this frame alive.

    def _generator_for(self, tokens: int, prompts: int) -> _keel.Generator:
        """Reuses the last generator if it is large enough. A running stream keeps the one it started in."""
        length = self._context or min(
            self.context_length, max(_LEAST_CONTEXT, 1 << (tokens - 1).bit_length())
        )
        sequences = self._sequences or min(prompts, _MOST_SEQUENCES)
        with self._resizing:
            old_length, old_sequences = self._generator_sizes
            if self._generator is None or old_length < length or old_sequences < sequences:
                # The old generator's cache makes room for the new one.
                self._generator, self._earlier_counts = None, self.token_counts
                length, sequences = max(length, old_length), max(sequences, old_sequences)
                may_shrink = not self._context and length == self.context_length
                with observing(self._progress) as report:
                    self._generator = _keel.Generator.create(
                        self._model, 0 if may_shrink else length, sequences, *self._generator_options, report
                    )
                self._generator_sizes = (length, sequences)
            return self._generator
