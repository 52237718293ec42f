"""Chat messages in the shape that OpenAI's API and transformers share."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from keel._errors import InvalidArgumentError

Messages = Sequence[Mapping[str, Any]]
Tools = Sequence[Mapping[str, Any]]
_Call = tuple[str, str, str]
_KEYS = {"role", "content", "tool_calls", "tool_call_id", "name", "reasoning_content"}


class CallDelta(NamedTuple):
    """The next part of a tool call. Only the first has the id and the name."""

    number: int
    id: str
    name: str
    arguments: str
    is_complete: bool


class Delta(NamedTuple):
    """The next part of an answer."""

    content: str
    reasoning: str
    calls: list[CallDelta]


def _text(holder: object, key: str, default: str | None = None) -> str:
    value = holder.get(key) if isinstance(holder, Mapping) else None
    value = default if value is None else value
    if not isinstance(value, str):
        raise InvalidArgumentError(f"{key!r} must be a string in {holder!r:.200}")
    value.encode()  # Names a lone surrogate.
    return value


def _call(call: Mapping[str, Any]) -> _Call:
    function = call.get("function", call)
    arguments = function.get("arguments", {})
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return _text(call, "id", ""), _text(function, "name"), text


def fields_of(messages: Messages) -> list[tuple[str, str, list[_Call], str, str, str]]:
    fields = []
    for message in messages:
        role = _text(message, "role")
        if unknown := set(message) - _KEYS:
            raise InvalidArgumentError(f"a message cannot have {', '.join(sorted(map(repr, unknown)))}")
        calls = [_call(call) for call in message.get("tool_calls") or ()]
        content = _text(message, "content", "" if calls else None)
        answered, name, reasoning = (
            _text(message, key, "") for key in ("tool_call_id", "name", "reasoning_content")
        )
        fields.append((role, content, calls, answered, name, reasoning))
    return fields


def tool_fields_of(tools: Tools) -> list[tuple[str, str, str, bool]]:
    fields = []
    for tool in tools:
        function = tool.get("function", tool)
        parameters = json.dumps(function["parameters"]) if "parameters" in function else ""
        fields.append(
            (
                _text(function, "name"),
                _text(function, "description", ""),
                parameters,
                bool(function.get("strict")),
            )
        )
    return fields


def message_of(deltas: Iterable[Delta]) -> dict[str, Any]:
    """Joins the parts of an answer. A call that is cut off is left out."""
    parts = list(deltas)
    message: dict[str, Any] = {"role": "assistant", "content": "".join(part.content for part in parts)}
    if reasoning := "".join(part.reasoning for part in parts):
        message["reasoning_content"] = reasoning
    pieces: list[CallDelta] = []
    for piece in (piece for part in parts for piece in part.calls):
        pieces.append(piece)
        if piece.is_complete:
            function = {"name": pieces[0].name, "arguments": "".join(each.arguments for each in pieces)}
            message.setdefault("tool_calls", []).append(
                {"id": pieces[0].id, "type": "function", "function": function}
            )
            pieces = []
    return message
