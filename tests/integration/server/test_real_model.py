"""OpenAI's own client, against a published model."""

import enum
import math

import openai
import pydantic
import pytest

QUESTION = {
    "model": "any",
    "messages": [{"role": "user", "content": "What is the capital of France?"}],
    "temperature": 0,
    "max_tokens": 60,
}


def test_a_chat_whole_and_streamed(real):
    whole = real.chat.completions.create(**QUESTION)
    (choice,) = whole.choices
    assert "Paris" in choice.message.content
    assert (choice.finish_reason, choice.message.role, whole.model) == (
        "stop",
        "assistant",
        next(iter(real.models.list())).id,
    )

    with real.chat.completions.stream(**QUESTION, stream_options={"include_usage": True}) as stream:
        pieces = [event.delta for event in stream if event.type == "content.delta"]
        final = stream.get_final_completion()
    assert len(pieces) > 3
    assert "".join(pieces) == final.choices[0].message.content == choice.message.content
    assert final.usage.total_tokens == whole.usage.prompt_tokens + whole.usage.completion_tokens
    assert final.usage.prompt_tokens_details.cached_tokens == whole.usage.prompt_tokens - 1


def test_a_text_with_a_stop_and_logprobs(real):
    reply = real.completions.create(
        model="any", prompt="One, two, three,", temperature=0, stop=[" six"], logprobs=3
    )
    (choice,) = reply.choices
    assert (choice.text, choice.finish_reason) == (" four, five,", "stop")
    assert choice.logprobs.tokens[:2] == [" four", ","]
    assert 0.3 < sum(map(math.exp, choice.logprobs.top_logprobs[0].values())) <= 1


class Continent(enum.Enum):
    EUROPE = "Europe"
    ASIA = "Asia"


class Country(pydantic.BaseModel):
    name: str = pydantic.Field(max_length=20)
    continent: Continent


class City(pydantic.BaseModel):
    name: str = pydantic.Field(max_length=20)
    millions: float | None = pydantic.Field(gt=0, lt=50)
    country: Country
    rivers: list[pydantic.constr(max_length=12)] = pydantic.Field(max_length=2)


def test_a_schema(real):
    city = (
        real.chat.completions.parse(**QUESTION | {"max_tokens": 300}, response_format=City)
        .choices[0]
        .message.parsed
    )
    assert isinstance(city.country.continent, Continent)
    with pytest.raises(openai.LengthFinishReasonError):
        real.chat.completions.parse(**QUESTION | {"max_tokens": 3}, response_format=City)


def test_errors(real):
    with pytest.raises(openai.BadRequestError, match=r"has 6\d\d tokens.* context of 512") as raised:
        real.chat.completions.create(model="any", messages=[{"role": "user", "content": " word" * 600}])
    assert raised.value.code == "context_length_exceeded"
    with pytest.raises(openai.BadRequestError, match="web_search_options") as raised:
        real.chat.completions.create(**QUESTION, web_search_options={}, stream=True)
    assert raised.value.param == "web_search_options"
    with pytest.raises(openai.NotFoundError):
        real.models.retrieve("absent")
    with pytest.raises(openai.BadRequestError, match="serve an embedding model"):
        real.embeddings.create(model="any", input="x")
