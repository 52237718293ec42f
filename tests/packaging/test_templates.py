"""Keel's Jinja against jinja2, set up as transformers does it."""

import json
import os
import urllib.request
import zipfile
from datetime import datetime

import jinja2.ext
import jinja2.sandbox
import pytest
from programs import CACHE, run

# Hugging Face's trl holds the templates of many published models.
TRL = "1.20.0"
PUBLISHED = """gemma3 gptoss llama3 llama3_1 llama3_2 mistral mistral_v2 mistral_v3 phi3 phi3_5 phi4 phi4_mini
    qwen2 qwen2_5 qwen3 qwen3_coder qwen3_instruct_2507 qwen3_thinking_2507 smollm2""".split()  # noqa: SIM905
GRANITE = "ibm-granite/granite-3.3-2b-instruct/resolve/main/tokenizer_config.json"

WEATHER = {
    "name": "weather",
    "description": 'Tells the "weather" in <Zürich>',
    "parameters": {
        "type": "object",
        "properties": {
            "city": {"type": "string", "description": "Where", "enum": ["a", "b"]},
            "days": {"type": "array", "items": {"type": "number"}, "default": [1, 2.5]},
        },
        "required": ["city"],
    },
}
CALL = {"id": "call12345", "type": "function", "function": {"name": "weather", "arguments": {"city": "é\n"}}}
USER = {"role": "user", "content": " Hi, 'you' {{ x }} \\ 中文\u00a0\n"}
SYSTEM = {"role": "system", "content": "Be brief. "}
ANSWER = {"role": "assistant", "content": "<think>\nHm.\n</think>\n\nHello!"}
TOOLS = {"tools": [{"type": "function", "function": WEATHER}]}
CONVERSATIONS = [
    ([USER], {}),
    ([SYSTEM, USER, ANSWER, USER], {}),
    ([USER, ANSWER], {"enable_thinking": False, "thinking": True, "reasoning_effort": "low"}),
    ([USER, USER, SYSTEM], {}),
    ([SYSTEM, USER], TOOLS),
    (
        [
            USER,
            {"role": "assistant", "content": "", "tool_calls": [CALL]},
            {"role": "tool", "content": '{"sky": "clear"}', "tool_call_id": "call12345"},
        ],
        TOOLS,
    ),
]

SNIPPETS = [
    "{{ 7 // 2 }} {{ -7 // 2 }} {{ -7 % 3 }} {{ 7 / 2 }} {{ 2 ** 10 }}",
    "{{ 1e21 }} {{ 0.1 + 0.2 }} {{ 1 < 2 < 3 }}",
    "{{ [1, 'a', none, true, 1.0, {'k': [\"it's\"]}] }} {{ x }} {{ x is defined }} {{ x | default('d') }}",
    "{{ '中文ab'[1:] }} {{ '中文ab'[::-1] }} {{ '中文' | length }} {{ [1, 2, 3][-2:] }} {{ 'ab'[5] }}",
    "{{ ' a  b '.split() }} {{ 'a,b,c'.split(',', 1) }} {{ 'xxay'.strip('xy') }} {{ 'aB c' | title }}",
    "{% set x = 1 %}{% for i in [1, 2] %}{{ x }}{% set x = x + i %}{{ x }}{% endfor %}{{ x }}",
    "{% for i in range(9) if i is odd %}{{ loop.index }}{{ loop.last }}{{ loop.previtem }}{% endfor %}",
    "{% for i in range(5) %}{% if i == 1 %}{% continue %}"
    "{% elif i == 3 %}{% break %}{% endif %}{{ i }}{% endfor %}",
    "  {% if true %}\n  a\n  {%- endif %}\n  {# c #}\n  {{- ' b' }}",
    "  {%+ if 1 %}c{% endif +%}\nd\n",
    "{% macro f(a, b='b') %}{{ a }}{{ b }}{% endmacro %}{{ f(1) }}{{ f(b=2, a=3) | length }}",
    "{{ {'b': [], 'a': {'c': 'é\\n'} } | tojson(indent=2) }}",
    "{{ {'b': 1, 'a': 2} | dictsort | map('first') | join }}",
    "{{ [{'a': 1}, {'a': 0}, {}] | selectattr('a') | list }}",
    "{{ [3, 1, 3] | unique | sort | reject('eq', 1) | list }}",
    "{{ 0 or '' or 'c' }} {{ 1 and [] }} {{ 'a' not in 'abc' }} {{ 'y' if [] else 'n' }} {{ '4' | int + 1 }}",
]


class Generation(jinja2.ext.Extension):
    """Marks the assistant's text for training, and changes nothing."""

    tags = frozenset({"generation"})

    def parse(self, parser):
        next(parser.stream)
        return jinja2.nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True))


def render(source, messages, variables):
    def refuse(message):
        raise jinja2.TemplateError(message)

    def to_json(value, ensure_ascii=False, **options):
        return json.dumps(value, ensure_ascii=ensure_ascii, **options)

    environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[jinja2.ext.loopcontrols, Generation]
    )
    environment.filters["tojson"] = to_json
    environment.globals |= {"raise_exception": refuse, "strftime_now": datetime.now().strftime}
    fixed = {"bos_token": "<|bos|>", "eos_token": "<|im_end|>", "tools": None, "documents": None}
    return environment.from_string(source).render(
        fixed | variables, messages=messages, add_generation_prompt=True
    )


@pytest.fixture(scope="module")
def model(keel, model_file):
    return keel.Model(model_file)


@pytest.fixture(scope="module")
def trl(wheel_environment):
    wheel = CACHE / f"keel/trl-{TRL}-py3-none-any.whl"
    if not wheel.exists():
        run(wheel_environment / "bin/pip", "download", "--no-deps", "--dest", wheel.parent, f"trl=={TRL}")
    return zipfile.Path(wheel, "trl/chat_templates/")


def with_granite_calls(message):
    """Granite's template would drop them, so Keel writes them into the content."""
    calls = [call["function"] for call in message.get("tool_calls", ())]
    return message | {"content": f"<|tool_call|>{json.dumps(calls)}"} if calls else message


def compare(keel, model, source):
    rendered = 0
    for messages, variables in CONVERSATIONS:
        spelled = list(map(with_granite_calls, messages)) if "<|tool_call|>" in source else messages
        try:
            before = render(source, spelled, variables)
        except (jinja2.TemplateError, TypeError):
            with pytest.raises(keel.InvalidArgumentError):
                model.render_chat(messages, template=source, variables=variables)
            continue
        ours = model.render_chat(messages, template=source, variables=variables)
        assert ours == before or ours == render(source, spelled, variables)  # The date may have changed.
        rendered += 1
    assert rendered >= 2


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_published_template(keel, model, trl, name):
    compare(keel, model, (trl / f"{name}.jinja").read_text(encoding="utf-8"))


@pytest.mark.usefixtures("hub_model")
def test_granite(keel, model):
    try:
        with urllib.request.urlopen(
            f"{os.environ.get('HF_ENDPOINT', 'https://huggingface.co')}/{GRANITE}", timeout=60
        ) as file:
            source = json.load(file)["chat_template"]
    except OSError as error:
        pytest.skip(f"{GRANITE}: {error}")
    compare(keel, model, source)


@pytest.mark.parametrize("source", SNIPPETS)
def test_the_language(model, source):
    assert model.render_chat([], template=source) == render(source, [], {})
