"""Chat messages in the shape that OpenAI's API and transformers share."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from keel._errors import InvalidArgumentError

Messages = Sequence[Mapping[str, Any]]
_Call = tuple[str, str, str]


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


def fields_of(messages: Messages) -> list[tuple[str, str, list[_Call], str]]:
    fields = []
    for message in messages:
        role = _text(message, "role")
        if unknown := set(message) - {"role", "content", "tool_calls", "tool_call_id"}:
            raise InvalidArgumentError(f"a message cannot have {', '.join(sorted(map(repr, unknown)))}")
        calls = [_call(call) for call in message.get("tool_calls") or ()]
        content = _text(message, "content", "" if calls else None)
        fields.append((role, content, calls, _text(message, "tool_call_id", "")))
    return fields
