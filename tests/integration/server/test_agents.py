"""Turns with tools through the SDKs of OpenAI and Anthropic, against a model that recites."""

import json

import anthropic
import openai
import pytest
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter
from random_model import write_reciter
from servers import events, serving

# After a tool's result it ends in a token of its own, from which the model recites its final answer.
TEMPLATE = (
    "{{ tools | tojson }}{% for m in messages %}<{{ m.role }}>"
    "{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}{{ m.content }}"
    "{% for call in m.tool_calls or [] %}<tool_call>{{ call.function | tojson }}</tool_call>{% endfor %}"
    "{% endfor %}{% if add_generation_prompt %}<assistant>"
    "{% if messages[-1].role == 'tool' %}<|answer|>{% endif %}{% endif %}"
)
CALLING = [
    "<think>",
    "Hm.",
    "</think>",
    "I will look.",
    "\n<tool_call>",
    '{"name": "fs__read", "arguments": {"input": "a\\',
]
CALLING += ['"é', '\\nb"}}', "</tool_call>"]
ANSWERING = ["<|answer|>", "It is ", "done."]
INPUT = 'a"é\nb'
SCHEMA = {"type": "object", "properties": {"input": {"type": "string"}}}
QUESTION = {"role": "user", "content": "Read it."}


@pytest.fixture(scope="module")
def agent(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reciter")
    write_reciter(folder, CALLING, ANSWERING)
    flags = ("--chat-template", TEMPLATE, "--api-key", "none,other", "--temp", 0, "-c", 2048)
    with serving("-m", folder, "--device", "cpu", *flags) as started:
        yield started


def test_chat_completions_stream_arguments_as_they_are_written(agent):
    tools = [{"type": "function", "function": {"name": "fs__read", "parameters": SCHEMA}}]
    with agent.client().chat.completions.stream(model="any", messages=[QUESTION], tools=tools) as stream:
        parts = [
            event.arguments_delta for event in stream if event.type == "tool_calls.function.arguments.delta"
        ]
        message = stream.get_final_completion().choices[0].message
    assert json.loads("".join(parts)) == {"input": INPUT}
    cut_off = agent.client().chat.completions.create(
        model="any", messages=[QUESTION], tools=tools, max_tokens=6, stream=True
    )
    calls = [call for chunk in cut_off for call in chunk.choices[0].delta.tool_calls or ()]
    assert "".join(call.function.arguments for call in calls) == '{"input": "a\\'
    assert (message.reasoning_content, message.content) == ("Hm.", "I will look.")
    messages = [
        QUESTION,
        message.to_dict(),
        {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": "x"},
    ]
    with agent.client().chat.completions.stream(model="any", messages=messages, tools=tools) as stream:
        assert stream.get_final_completion().choices[0].message.content == "It is done."


def test_earlier_reasoning_is_taken_back_under_any_name(agent):
    forms = [{name: "Hm."} for name in ("reasoning_content", "reasoning", "thinking")]
    forms += [
        {"reasoning_details": [{"text": "Hm."}]},
        {"content": [{"type": "thinking", "thinking": "Hm."}]},
    ]
    for form in forms:
        request = {"messages": [QUESTION, {"role": "assistant", "content": ""} | form, QUESTION]}
        assert (
            "<think>Hm.</think>" in agent.call("/apply-template", request, {"x-api-key": "none"})[1]["prompt"]
        )


FUNCTION = {"type": "function", "name": "read", "parameters": SCHEMA, "strict": False}
CUSTOM = {
    "type": "custom",
    "name": "read",
    "format": {"type": "grammar", "syntax": "lark", "definition": "start: /.*/"},
}


def in_namespace(tool):
    return [
        {"type": "namespace", "name": "fs", "description": "Files.", "tools": [tool]},
        {"type": "web_search"},
    ]


@pytest.mark.parametrize("tool", [FUNCTION, CUSTOM], ids=["function", "custom"])
def test_responses_with_a_tool_in_a_namespace(agent, tool):
    client = agent.client()
    request = {"model": "any", "instructions": "Be brief.", "tools": in_namespace(tool)}
    with client.responses.stream(**request, input=[QUESTION]) as stream:
        parts = [event.delta for event in stream if event.type.endswith(("arguments.delta", "input.delta"))]
        first = stream.get_final_response()
    thought, _, call = first.output
    assert (thought.content[0].text, first.output_text, call.namespace, call.name) == (
        "Hm.",
        "I will look.",
        "fs",
        "read",
    )
    assert len(parts) > 1
    assert "".join(parts) == (call.input if tool is CUSTOM else call.arguments)
    assert (call.input if tool is CUSTOM else json.loads(call.arguments)["input"]) == INPUT

    result = {"type": f"{call.type}_output", "call_id": call.call_id, "output": "x"}
    items = [item.to_dict() for item in first.output]
    references = [{"type": "item_reference", "id": item.id} for item in first.output]
    ways = [{"input": [QUESTION, *items, result]}, {"input": [QUESTION, *references, result]}]
    ways += [{"input": [result], "previous_response_id": first.id}]
    answers = [client.responses.create(**request, **way) for way in ways]
    assert {(each.output_text, each.usage.input_tokens) for each in answers} == {
        ("It is done.", client.responses.input_tokens.count(**request, **ways[0]).input_tokens)
    }
    assert answers[0].usage.input_tokens_details.cached_tokens >= first.usage.input_tokens


@pytest.mark.parametrize("limit", [6, 100])
def test_every_event_of_a_response_has_the_sdks_type(agent, limit):
    request = {"input": "Hi", "tools": in_namespace(FUNCTION), "stream": True, "max_output_tokens": limit}
    with agent.open("/v1/responses", request, {"x-api-key": "none"}) as reply:
        seen = [TypeAdapter(ResponseStreamEvent).validate_python(event) for event in events(reply)]
    assert [event.sequence_number for event in seen] == list(range(len(seen)))
    assert seen[-1].type == ("response.completed" if limit == 100 else "response.incomplete")
    assert isinstance(seen[-1].response, Response)
    assert len(seen[-1].response.output) == (3 if limit == 100 else 2)


def test_a_stream_reports_an_overflow_as_codex_expects(agent):
    last = list(agent.client().responses.create(model="any", input="a" * 3000, stream=True))[-1]
    assert (last.type, last.response.error.code) == ("response.failed", "context_length_exceeded")


def test_an_image_from_a_tool_does_not_end_the_session(agent):
    result = {"role": "tool", "content": [{"type": "image_url"}]}
    reply = agent.call("/apply-template", {"messages": [QUESTION, result]}, {"x-api-key": "none"})[1]
    assert "image_url here is left out" in reply["prompt"]


def test_a_stored_response_is_private_to_its_key(agent):
    own, other = agent.client(), agent.client("other")
    first = own.responses.create(model="any", input="Hi")
    assert own.responses.retrieve(first.id).output_text == first.output_text
    with pytest.raises(openai.NotFoundError):
        other.responses.retrieve(first.id)
    with pytest.raises(openai.BadRequestError, match="stored item"):
        other.responses.create(model="any", input=[{"type": "item_reference", "id": first.output[0].id}])
    with pytest.raises(openai.BadRequestError, match="larger than the limit"):
        own.responses.create(
            model="any", input="Hi", extra_body={"input": [{"id": first.output[0].id}] * 9000}
        )
    unstored = own.responses.create(model="any", input="Hi", store=False)
    for client, earlier in ((other, first), (own, unstored)):
        with pytest.raises(openai.BadRequestError, match="no previous response"):
            client.responses.create(model="any", input="Hi", previous_response_id=earlier.id)
    own.responses.delete(first.id)
    with pytest.raises(openai.NotFoundError):
        own.responses.retrieve(first.id)


MESSAGE = {"model": "any", "tools": [{"name": "fs__read", "input_schema": SCHEMA}]}
THINKING = {"thinking": {"type": "enabled", "budget_tokens": 1024}}


def test_messages_with_thinking_and_a_tool(agent):
    client = agent.anthropic()
    with client.messages.stream(**MESSAGE, **THINKING, max_tokens=2000, messages=[QUESTION]) as stream:
        assert sum(event.type == "input_json" for event in stream) == 3
        first = stream.get_final_message()
    thought, text, call = first.content
    assert (thought.thinking, text.text, call.input, first.stop_reason) == (
        "Hm.",
        "I will look.",
        {"input": INPUT},
        "tool_use",
    )
    assert thought.signature

    result = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call.id, "content": "x"}]}
    request = (
        MESSAGE | THINKING | {"messages": [QUESTION, {"role": "assistant", "content": first.content}, result]}
    )
    with client.messages.stream(**request, max_tokens=2000) as stream:
        second = stream.get_final_message()
    assert ([block.text for block in second.content], second.stop_reason) == (["It is done."], "end_turn")
    usage = second.usage
    assert usage.cache_read_input_tokens >= first.usage.input_tokens
    assert (
        usage.cache_read_input_tokens + usage.input_tokens
        == client.messages.count_tokens(**request).input_tokens
    )
    stopped = client.messages.create(**request, max_tokens=2000, stop_sequences=["done"])
    anthropic.types.Message.model_validate(stopped.to_dict())
    assert (stopped.content[0].text, stopped.stop_reason, stopped.stop_sequence) == (
        "It is ",
        "stop_sequence",
        "done",
    )


def test_messages_have_no_thinking_unless_it_is_asked_for(agent):
    reply = agent.anthropic().beta.messages.create(**MESSAGE, max_tokens=100, messages=[QUESTION])
    assert [block.type for block in reply.content] == ["text", "tool_use"]


def test_a_billing_header_does_not_defeat_the_cache(agent):
    for stamp in ("a5145", "0f3e1"):
        header = f"x-anthropic-billing-header: cc_version=2.1.101.{stamp[:3]}; cch={stamp};"
        system = [{"type": "text", "text": text} for text in (header, "You are an agent.")]
        usage = (
            agent.anthropic()
            .messages.create(model="any", max_tokens=1, system=system, messages=[QUESTION])
            .usage
        )
    plain = agent.anthropic().messages.count_tokens(
        model="any", system="You are an agent.", messages=[QUESTION]
    )
    assert (usage.input_tokens, usage.cache_read_input_tokens) == (1, plain.input_tokens - 1)


def test_errors_of_messages_have_anthropics_form(agent):
    image = {"type": "image", "source": {"type": "url", "url": "x"}}
    for key, content, kind, words in (
        ("wrong", "Hi", "authentication_error", "API key"),
        ("none", [image], "invalid_request_error", "image"),
        ("none", "a" * 3000, "invalid_request_error", "prompt is too long"),
    ):
        with pytest.raises(anthropic.APIStatusError, match=words) as caught:
            agent.anthropic(key).messages.create(
                model="any", max_tokens=1, messages=[{"role": "user", "content": content}]
            )
        assert (caught.value.body["type"], caught.value.body["error"]["type"]) == ("error", kind)
