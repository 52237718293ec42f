"""Models that recite a script, behind templates in the style of each family."""

import json

import openai
import pytest
from random_model import write_reciter
from servers import serving

TURNS = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}{{ tools | tojson }}\n"
QWEN = '<tool_call>{"name": N, "arguments": A}</tool_call>{# <think> #}' + TURNS
LLAMA = '<|start_header_id|>{"name": N, "parameters": A}' + TURNS
GRANITE = "<|tool_call|>" + TURNS

PARAMETERS = {
    "properties": {"city": {"$ref": "#/$defs/c"}},
    "required": ["city"],
    "$defs": {"c": {"const": "Oslo"}},
}
CITY = {"city": 'a "}</tool_call>é'}
ARGUMENTS = json.dumps(CITY, ensure_ascii=False)


def tool(name, strict=False):
    return {"type": "function", "function": {"name": name, "parameters": PARAMETERS, "strict": strict}}


def reciting(folder, template, script):
    write_reciter(folder, script)
    return serving("-m", folder, "--device", "cpu", "-c", 1024, "--chat-template", template, "--seed", 1)


def ask(server, **options):
    """Streamed and not, which must agree."""
    request = {"model": "any", "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 600}
    request |= {"tools": [tool("weather"), tool("time")]} | options
    whole = server.client().chat.completions.create(**request).choices[0]
    state = openai.lib.streaming.chat.ChatCompletionStreamState()
    for chunk in server.client().chat.completions.create(**request, stream=True):
        state.handle_chunk(chunk)
    summaries = []
    for choice in (whole, state.current_completion_snapshot.choices[0]):
        calls = choice.message.tool_calls or []
        assert len({call.id for call in calls}) == len(calls)
        summaries.append(
            (
                getattr(choice.message, "reasoning_content", ""),
                choice.message.content or "",
                [(call.function.name, json.loads(call.function.arguments)) for call in calls],
                choice.finish_reason,
            )
        )
    assert summaries[0] == summaries[1]
    return summaries[0]


BOTH = [("weather", CITY), ("time", {})]
FIRST = f'{{"name": "weather", "arguments": {ARGUMENTS}}}'
SECOND = '{"name": "time", "arguments": {}}'


@pytest.mark.parametrize(
    ("template", "script", "expected"),
    [
        (
            QWEN,
            [
                "<th",
                "ink>Hm.</",
                "think>\n\nIs 1 <",
                " 2? <tool",
                f"_call>\n{FIRST}\n</tool_call>",
                f"\n<tool_call>{SECOND}</tool_call>",
            ],
            ("Hm.", "Is 1 < 2? ", BOTH, "tool_calls"),
        ),
        (
            QWEN,
            ["<think>In <tool_call> tags.</think>", f"<tool_call>{FIRST}</tool_call>", "\n\t"],
            ("In <tool_call> tags.", "", BOTH[:1], "tool_calls"),
        ),
        (
            QWEN,
            [f'<tool_call>{{"name": "time", "arguments": {{"id": {7**30}}}}}</tool_call>'],
            ("", "", [("time", {"id": 7**30})], "tool_calls"),
        ),
        (QWEN, ["No <tool", "s needed <"], ("", "No <tools needed <", [], "stop")),
        (GRANITE, ["<|tool_call|>", f"[{FIRST}, ", f"{SECOND}]"], ("", "", BOTH, "tool_calls")),
        (GRANITE, ["<tool_call>[", f"{FIRST}]"], ("", "", BOTH[:1], "tool_calls")),
        (
            LLAMA,
            ["<|python_tag|>", '{"name": "weather", ', f'"parameters": {ARGUMENTS}}}'],
            ("", "", BOTH[:1], "tool_calls"),
        ),
        (LLAMA, ['{"name": "Ada"', ', "age": 36}'], ("", '{"name": "Ada", "age": 36}', [], "stop")),
    ],
)
def test_calls_come_back_as_tool_calls(tmp_path, template, script, expected):
    with reciting(tmp_path, template, script) as server:
        assert ask(server) == expected


@pytest.mark.parametrize("template", [QWEN, LLAMA, GRANITE])
def test_a_call_can_be_forced_or_forbidden(tmp_path, template):
    with reciting(tmp_path, template, ["No thanks."]) as server:
        assert ask(server, tool_choice="none") == ("", "No thanks.", [], "stop")
        named = {"type": "function", "function": {"name": "time"}}
        assert ask(server, tool_choice=named, stop=['"', "}"]) == (
            "",
            "",
            [("time", {"city": "Oslo"})],
            "tool_calls",
        )
        assert len(ask(server, tool_choice="required", parallel_tool_calls=False)[2]) == 1
        assert ask(server, tool_choice="required", max_tokens=20)[2:] == ([], "length")


def test_a_strict_tool_gets_only_valid_arguments(tmp_path):
    with reciting(tmp_path, QWEN, ["<tool_call>", FIRST, "</tool_call>"]) as server:
        strict = tool("weather", strict=True)
        assert ask(server, tools=[strict], parallel_tool_calls=False)[2] == [("weather", {"city": "Oslo"})]
        loose = tool("weather")
        loose["function"]["parameters"] = PARAMETERS | {"patternProperties": {}, "minimum": True}
        assert ask(server, tools=[loose], tool_choice="required", parallel_tool_calls=False)[2] == [
            ("weather", {"city": "Oslo"})
        ]
        strict["function"]["parameters"] = {"patternProperties": {}}
        with pytest.raises(openai.BadRequestError, match=r"weather.*patternProperties"):
            ask(server, tools=[strict])


def test_logprobs_and_stops_concern_only_the_content(tmp_path):
    script = ["<think>", "Stop here.", "</think>", "Yes", ", stop", " here."]
    with reciting(tmp_path, QWEN, script) as server:
        request = {"model": "any", "messages": [{"role": "user", "content": "Hi"}], "logprobs": True}
        reply = server.client().chat.completions.create(**request, stop="here")
    assert (reply.choices[0].message.reasoning_content, reply.choices[0].message.content) == (
        "Stop here.",
        "Yes, stop ",
    )
    assert [each.token for each in reply.choices[0].logprobs.content] == script[3:]
    assert reply.usage.completion_tokens_details.reasoning_tokens == 1


def test_each_spelling_of_a_budget_ends_the_reasoning(tmp_path):
    spellings = [{"reasoning_budget": 1}, {"thinking_budget_tokens": 1}, {"reasoning": {"max_tokens": 1}}]
    spellings += [{"thinking": {"type": "enabled", "budget_tokens": 1}}]
    with reciting(tmp_path, QWEN, ["<think>", "One.", "Two.", "</think>", "Done."]) as server:
        for spelling in spellings:
            assert ask(server, extra_body=spelling)[:2] == ("One.", "Done."), spelling
        for spelling in ({"reasoning_effort": "none"}, {"think": False}, {"reasoning": {"enabled": False}}):
            assert ask(server, extra_body=spelling)[:2] == ("", "Done."), spelling


def test_tools_and_earlier_calls_reach_the_template_in_order(tmp_path):
    call = {"id": "c", "type": "function", "function": {"name": "weather", "arguments": '{"b": 1}'}}
    messages = [
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "content": "4"},
    ]
    template = (
        "{{ raise_exception(messages[0].content ~ (tools[0].function.parameters | list)) }}<|tool_call|>"
    )
    with reciting(tmp_path, template, ["unused"]) as server:
        message = server.call("/v1/chat/completions", {"messages": messages, "tools": [tool("weather")]})[1][
            "error"
        ]["message"]
    assert (
        """<|tool_call|>[{"name": "weather", "arguments": {"b": 1}}]['properties', 'required', '$defs']"""
        in message
    )
