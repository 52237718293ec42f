"""What the server does not compute twice, with each kind of cache."""

import pytest
from random_model import write_model_like
from servers import ENDLESS, VAST, mpirun, needs_module, serving

KINDS = {"dense": ("qwen3", {}), "window": ("gemma3", {"sliding_window": 300}), "hybrid": ("qwen35", {})}
# Like the templates of reasoning models, it drops all reasoning before the last question.
TEMPLATE = (
    "{{ tools | tojson }}{% for m in messages %}{{ m.role }}: "
    "{% if m.reasoning_content and 'user' not in messages[loop.index:] | map(attribute='role') | list %}"
    "<think>{{ m.reasoning_content }}</think>{% endif %}{{ m.content }}"
    "{% for call in m.tool_calls or [] %}<tool_call>{{ call.function | tojson }}</tool_call>{% endfor %};"
    "{% endfor %}{% if add_generation_prompt %}assistant: <think>{% endif %}"
)
TOOLS = [{"type": "function", "function": {"name": "read", "description": "Reads a file. " * 20}}]
SYSTEM = {"role": "system", "content": "You are a careful assistant. " * 25}


@pytest.fixture(scope="module", params=KINDS)
def flags(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    recorded, settings = KINDS[request.param]
    write_model_like(folder, recorded, **settings)
    return ("-m", folder, "--device", "cpu", "--chat-template", TEMPLATE, "--temp", 0)


def user(text):
    return {"role": "user", "content": text}


def rendered(server, messages):
    """Each character of the prompt is a token."""
    return server.call("/apply-template", {"messages": messages, "tools": TOOLS})[1]["prompt"]


def ask(server, messages, key="none", **options):
    """Returns the model's reasoning, and how many tokens of the prompt were computed."""
    request = {"messages": messages, "tools": TOOLS, "max_tokens": 150} | options
    status, reply = server.call("/v1/chat/completions", request, {"Authorization": f"Bearer {key}"})
    assert status == 200, reply
    usage = reply["usage"]
    computed = usage["prompt_tokens"] - usage["prompt_tokens_details"]["cached_tokens"]
    return reply["choices"][0]["message"]["reasoning_content"], computed


def new_tokens(before, text):
    return len(text) - next(i for i, letter in enumerate(text) if letter != before[i : i + 1])


def test_each_turn_with_tools_computes_only_what_is_new(flags):
    with serving(*flags, "-np", 1) as server:
        messages, before = [SYSTEM, user("Mend the build.")], None
        for turn in range(20):
            reasoning, computed = ask(server, messages)
            assert before is None or computed <= new_tokens(before, rendered(server, messages)) + 64, turn
            before = rendered(server, messages) + reasoning
            ask(server, [user(f"Give turn {turn} a title.")], max_tokens=4)  # It takes the only slot.
            # Some clients send the reasoning back whole, and some cut it.
            answer = {"role": "assistant", "reasoning_content": reasoning[: 150 - 45 * (turn % 3)]}
            if turn % 4 == 3:
                messages += [answer | {"content": "Done."}, user(f"Now mend test {turn}. " * 6)]
                continue
            call = {"id": "c", "type": "function", "function": {"name": "read", "arguments": "{}"}}
            result = {"role": "tool", "tool_call_id": "c", "content": f"line {turn}\n" * 20}
            messages += [answer | {"content": "", "tool_calls": [call]}, result]
        assert ask(server, messages)[0] == ask(server, messages, cache_prompt=False)[0]


def test_an_edit_and_a_new_chat_compute_only_what_is_new(flags):
    history = [SYSTEM, user("First. " * 90), {"role": "assistant", "content": "Yes. " * 90}]
    first = [*history, user("Second. " * 90)]
    with serving(*flags) as server:
        ask(server, first)
        for other in ([*history, user("Better.")], [SYSTEM, user("Another.")]):
            reasoning, computed = ask(server, other)
            assert computed <= new_tokens(rendered(server, first), rendered(server, other)) + 1
            assert reasoning == ask(server, other, cache_prompt=False)[0]


def test_without_cache_ram_nothing_stays(flags):
    with serving(*flags, "--cache-ram", 0) as server:
        assert ask(server, [SYSTEM, user("Hi")]) == ask(server, [SYSTEM, user("Hi")])


def test_the_disk_serves_each_key_its_own_prompts_after_a_restart(flags, tmp_path):
    messages = [SYSTEM, user("Hi")]
    flags = (*flags, "--prompt-cache-dir", tmp_path / "prompts")
    with serving(*flags, "--api-key", "secret-a", "--api-key", "secret-b") as server:
        reasoning, whole = ask(server, messages, "secret-a")
    with serving(*flags, "--api-key", "secret-b", "--api-key", "secret-a") as server:
        assert ask(server, messages, "secret-b") == (reasoning, whole)
        again, computed = ask(server, messages, "secret-a")
        assert again == reasoning
        assert computed <= 32
    assert not any(b"secret" in entry.read_bytes() for entry in (tmp_path / "prompts/v1").iterdir())


@needs_module("mpi")
def test_the_ranks_of_a_job_share_the_disk(flags, tmp_path):
    messages, outcomes = [SYSTEM, user("Hi")], []
    for _ in range(2):
        with mpirun(tmp_path, *flags, "-sm", "tensor", "--prompt-cache-dir", tmp_path / "prompts") as server:
            outcomes.append(ask(server, messages, max_tokens=20))
    assert outcomes[1][0] == outcomes[0][0]
    assert outcomes[1][1] <= 32 < outcomes[0][1]


def test_many_answers_neither_fill_the_queue_nor_lock_others_out(model):
    with (
        serving("-m", model, "--device", "cpu", *VAST, "-np", 2, "--queue", 1) as server,
        server.streaming(**ENDLESS, n=128) as stream,
    ):
        next(stream)
        assert len(server.text(prompt="y")) == 16
