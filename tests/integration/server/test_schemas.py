"""The tiny model, with its letters held back, walks through a grammar at random. jsonschema judges it."""

import json
import math
import random
from datetime import datetime

import jsonschema
import pytest
from programs import KEEL, run
from servers import SANITIZER

WALK = {
    "prompt": "x",
    "temperature": 2,
    "top_k": 0,
    "top_p": 1,
    "min_p": 0,
    "max_tokens": 1500,
    "logit_bias": dict.fromkeys(range(ord("a"), ord("z") + 1), -12)
    | dict.fromkeys(b'"]}', 4)
    | {ord("\\"): 5},
}
FORMATS = jsonschema.FormatChecker(["date", "email", "ipv4", "ipv6", "uuid"])
FORMATS.checks("date-time", ValueError)(
    lambda text: not isinstance(text, str) or datetime.fromisoformat(text)
)


def pet(kind):
    return {
        "type": "object",
        "properties": {"kind": {"const": kind}, kind: {"type": "boolean"}},
        "required": ["kind"],
    }


SCHEMAS = [
    {},
    {"type": ["null", "boolean", "number"]},
    {"type": "string", "minLength": 2, "maxLength": 4},
    {"enum": ['a"\n', "é😀", 1.5, None, {"b": [1], "a": 2}, 7], "maximum": 5},
    {"type": "integer", "exclusiveMinimum": -(2**63), "maximum": -(2**53) - 1},
    {"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1e-20},
    {"type": "number", "minimum": -1.7e308, "exclusiveMaximum": -0.1},
    {"type": "number", "exclusiveMinimum": 1e17},
    {"pattern": r"^(\d{2,3}|[^\s\x00-`é-\uffff]+?|\"\\)\.[α-ω😀]$"},  # noqa: RUF001
    {"pattern": "^a|b$", "minLength": 1},
    {"pattern": ".{100,1000}"},
    {"pattern": r"^(\S+\s*){1,50}$"},
    {"pattern": "^x[a-z]+-?$", "minLength": 5, "maxLength": 8},
    {"format": "uri", "minLength": 1, "maxLength": 2083},
    {"type": "integer", "minimum": 2**64 - 3},
    *({"type": "string", "format": name} for name in FORMATS.checkers),
    {
        "prefixItems": [{"const": 1}, {"type": "null"}],
        "items": {"type": "boolean"},
        "minItems": 1,
        "maxItems": 4,
    },
    {"prefixItems": [{"const": 1}], "items": False},
    {
        "properties": {"": {"const": 1}, "\\": {"const": 2}, '\\"': False},
        "additionalProperties": {"type": "null"},
    },
    {"required": ["a"], "additionalProperties": {"type": "integer"}},
    {"type": "object", "propertyNames": {"enum": ["a", "b"]}},
    {
        "properties": {"v": {"type": "null"}, "next": {"anyOf": [{"$ref": "#"}, {"const": 0}]}},
        "required": ["next"],
    },
    {
        "$defs": {"a/b": {"minimum": 3}},
        "allOf": [{"$ref": "#/$defs/a~1b"}, {"maximum": 5}],
        "type": "integer",
    },
    {"allOf": [{"properties": {"a": {}}, "additionalProperties": False}, {"properties": {"b": {}}}]},
    {"type": "number", "multipleOf": 0.25, "minimum": -1, "exclusiveMaximum": 3},
    {"type": "integer", "multipleOf": 7},
    {"items": {"enum": [1, 1.0, "a", None]}, "uniqueItems": True, "minItems": 2},
    {"items": {"type": "string"}, "uniqueItems": True, "minItems": 4},
    {"items": {"type": "integer", "minimum": 0}, "uniqueItems": True, "minItems": 6},
    {"additionalProperties": {"const": 0}, "minProperties": 3, "maxProperties": 4},
    {
        "properties": {"a": {"const": 1}, "b": {"const": 2}, "c": {"const": 3}},
        "maxProperties": 2,
        "required": ["c"],
    },
    {"oneOf": [pet("cat"), pet("dog"), {"type": "integer"}]},
]


def answers(server, schema, count):
    format_ = {"type": "json_schema", "json_schema": {"name": "test", "schema": schema}}
    status, reply = server.call(
        "/v1/completions", WALK | {"response_format": format_, "seed": 1, "n": count, "stop": "1"}
    )
    if status != 200:
        return reply["error"]["message"]
    values = [json.loads(choice["text"]) for choice in reply["choices"] if choice["finish_reason"] == "stop"]
    for value in values:
        jsonschema.Draft202012Validator(schema, format_checker=FORMATS).validate(value)
    return values


@pytest.mark.skipif(
    SANITIZER == "thread", reason="ThreadSanitizer learns nothing from long walks on one thread"
)
@pytest.mark.parametrize("schema", SCHEMAS, ids=json.dumps)
def test_a_finished_answer_validates(server, schema):
    # A sanitizer is slow, so it gets the long run only if the short one shows no variety.
    for count in (8, 40) if SANITIZER else (40,):
        values = answers(server, schema, count)
        assert isinstance(values, list), values
        if len({json.dumps(value) for value in values}) > 1:
            return
    pytest.fail(f"the answers do not vary: {values}")


def random_schema(chance, depth):
    def inner():
        return random_schema(chance, depth - 1)

    def bound():
        return chance.choice([chance.randint(-20, 20), chance.uniform(-2, 2), 10.0 ** chance.randint(-8, 17)])

    keywords = {
        "type": lambda: chance.sample(["null", "integer", "number", "string", "array", "object"], 3),
        "enum": lambda: chance.sample([1, 1.0, 2.5, "a", "bcd", None, True], 4),
        **dict.fromkeys(("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"), bound),
        **dict.fromkeys(("minLength", "maxLength", "minItems", "maxItems"), lambda: chance.randint(0, 3)),
        "required": lambda: chance.sample("abc", 1),
    }
    if depth > 0:
        keywords |= dict.fromkeys(("allOf", "anyOf", "oneOf", "prefixItems"), lambda: [inner(), inner()])
        keywords |= {
            "items": inner,
            "additionalProperties": inner,
            "properties": lambda: {"a": inner(), "b": inner()},
        }
    return {name: keywords[name]() for name in chance.sample(sorted(keywords), chance.randint(1, 4))}


def test_random_schemas(server):
    count = 40 if SANITIZER else 400
    outcomes = [answers(server, random_schema(random.Random(seed), 2), 4) for seed in range(count)]
    refusals = [outcome for outcome in outcomes if isinstance(outcome, str)]
    assert [why for why in refusals if "no value satisfies" not in why and "together with" not in why] == []
    assert sum(len(outcome) for outcome in outcomes if isinstance(outcome, list)) > 2 * count


def test_every_value_of_a_small_range_can_come(server):
    values = answers(server, {"type": "integer", "minimum": -1.5, "exclusiveMaximum": 2}, 60)
    assert {math.trunc(value) for value in values} == {-1, 0, 1}


def test_an_ambiguous_schema_fails_its_request_alone(server):
    nested = [{"prefixItems": [{"$ref": "#"}, {"const": i}], "items": False} for i in range(2)]
    request = {
        "response_format": {"type": "json_object", "schema": {"anyOf": nested}},
        "logit_bias": {91: 100},
    }
    status, reply = server.call("/v1/completions", request | {"prompt": "x", "max_tokens": 99})
    assert (status, "too ambiguous" in reply["error"]["message"]) == (400, True)
    assert server.text(prompt="x")


@pytest.mark.parametrize("command", [("run",), ("chat", "-st")])
def test_the_commands_take_a_schema(model, tmp_path, command):
    schema = json.dumps({"properties": {"é": {"const": 1}}, "required": ["é"]}, indent=1, ensure_ascii=False)
    (tmp_path / "schema.json").write_text(schema, encoding="utf-16", newline="\r\n")
    start = (KEEL, *command, "-m", model, "--device", "cpu", "-p", "x")
    for flags in (("--json-schema", schema), ("-jf", tmp_path / "schema.json")):
        assert json.loads(run(*start, *flags).stdout) == {"é": 1}
    assert run(*start, "--grammar", 'root ::= "é"{2}').stdout.strip() == "éé"
    refused = run(*start, "-j", '{"not": {"type": "null"}}', check=False)
    assert (refused.returncode, "'not'" in refused.stderr) == (2, True)
