"""The real SDKs and frameworks, against the gateway."""

import importlib.util
import json
import shlex
import sys
from pathlib import Path

import anthropic
import openai
import pytest

from spicegym.agents import Runner
from spicegym.model import Model, Reply, ToolCall, Usage
from support import Plain

EXAMPLES = Path(__file__).parents[3] / "examples"
PARAMETERS = {"type": "object", "properties": {"a": {"type": "integer"}}}
FUNCTION = {"name": "add", "description": "Adds.", "parameters": PARAMETERS}
CALLS = (ToolCall("add", {"a": 1}, "first"), ToolCall("add", {"a": 2}, "second"))
CALLING = Reply("Adding.", usage=Usage(5, 3), thinking="Hmm.", tool_calls=CALLS)


class Adder(Model):
    name = "adder"

    def __init__(self):
        self.requests = []

    async def reply(self, request):
        self.requests.append(request)
        return CALLING if len(self.requests) == 1 else Reply("Done é.", usage=Usage(9, 2))


async def by_chat(episode, streams):
    client = openai.OpenAI(base_url=episode.base_url, api_key=episode.api_key)  # It blocks, and is answered.
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Add."}]
    options = {"model": "any", "messages": messages, "tools": [{"type": "function", "function": FUNCTION}]}

    def ask():
        if not streams:
            return client.chat.completions.create(**options)
        with client.chat.completions.stream(**options, stream_options={"include_usage": True}) as stream:
            return stream.get_final_completion()

    (choice,) = (first := ask()).choices
    assert (choice.finish_reason, first.usage.total_tokens) == ("tool_calls", 8)
    calls = [call.model_dump() for call in choice.message.tool_calls]
    messages.append({"role": "assistant", "content": choice.message.content, "tool_calls": calls})
    for call in calls:
        result = str(json.loads(call["function"]["arguments"])["a"])
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    return ask().choices[0].message.content


async def by_responses(episode, streams):
    client = openai.AsyncOpenAI(base_url=episode.base_url, api_key=episode.api_key)
    options = {"model": "any", "instructions": "Be brief.", "tools": [{"type": "function", **FUNCTION}]}

    async def ask(**more):
        if not streams:
            return await client.responses.create(**options, **more)
        async with client.responses.stream(**options, **more) as stream:
            return await stream.get_final_response()

    first = await ask(input="Add.")
    assert (first.output_text, first.usage.total_tokens) == ("Adding.", 8)
    results = [
        {"type": "function_call_output", "call_id": c.call_id, "output": str(json.loads(c.arguments)["a"])}
        for c in first.output[2:]
    ]
    if streams:
        return (await ask(input=results, previous_response_id=first.id)).output_text
    return (await ask(input=[{"role": "user", "content": "Add."}, *first.output, *results])).output_text


async def by_anthropic(episode, streams):
    client = anthropic.AsyncAnthropic(base_url=episode.base_url.removesuffix("/v1"), api_key=episode.api_key)
    messages, tool = [{"role": "user", "content": "Add."}], {"name": "add", "description": "Adds."}
    options = {"model": "any", "system": "Be brief.", "messages": messages, "max_tokens": 99}
    options |= {"tools": [tool | {"input_schema": PARAMETERS}], "thinking": {"type": "adaptive"}}

    async def ask():
        if not streams:
            return await client.messages.create(**options)
        async with client.messages.stream(**options) as stream:
            return await stream.get_final_message()

    first = await ask()
    assert (first.stop_reason, first.usage.output_tokens, first.content[0].thinking) == (
        "tool_use",
        3,
        "Hmm.",
    )
    results = [
        {"type": "tool_result", "tool_use_id": c.id, "content": str(c.input["a"])} for c in first.content[2:]
    ]
    messages += [{"role": "assistant", "content": first.content}, {"role": "user", "content": results}]
    return (await ask()).content[0].text


@pytest.mark.parametrize("streams", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("client", [by_chat, by_responses, by_anthropic])
def test_every_api_gives_the_model_the_same_conversation(client, streams):
    async def agent(episode):
        return await client(episode, streams)

    with Runner(Plain, model := Adder(), agent=agent) as runner:
        ((episode,),) = runner.collect(1)
    assert not episode.program.stderr, episode.program.stderr
    assert (episode.turns[0].action, episode.usage) == ("Done é.", (14, 5))
    second = model.requests[1]
    assert second.previous is CALLING and second.tools == [{"type": "function", "function": FUNCTION}]
    assert list(second.messages) == [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Add."},
        CALLING.as_message(),
        {"role": "tool", "tool_call_id": "first", "content": "1"},
        {"role": "tool", "tool_call_id": "second", "content": "2"},
    ]


class Scripted(Model):
    """Makes the expert's moves as native tool calls. It is no model's result."""

    name = "scripted"

    async def reply(self, request):
        if request.messages[-1]["content"].count("The episode is over."):
            return Reply("Goodbye.")
        action, name = request.expert(), f"call{len(request.messages)}"
        if action.startswith("{"):
            return Reply("", tool_calls=(ToolCall(**json.loads(action), id=name),))
        return Reply(action)


@pytest.mark.parametrize(
    ("example", "env"),
    [
        ("agent_openai.py", "ToolUse-Calc-v0"),
        ("agent_openai_agents.py", "ToolUse-Calc-v0"),
        ("agent_openai_agents.py", "ToolUse-Retail-v0"),
        ("agent_langgraph.py", "ToolUse-Calc-v0"),
    ],
)
def test_a_frameworks_example_finishes_an_episode(example, env, monkeypatch):
    assert len((EXAMPLES / example).read_text("utf-8").splitlines()) <= 30
    if "langgraph" in example and not importlib.util.find_spec("langchain_mcp_adapters"):
        pytest.skip("pip install langchain langchain-openai langchain-mcp-adapters")
    for prefix in ("LANGSMITH", "LANGCHAIN"):
        monkeypatch.setenv(f"{prefix}_TRACING_V2", "false")
    agent = shlex.join([sys.executable, str(EXAMPLES / example)])
    with Runner(env, Scripted(), agent=agent, env_args={"code": False}) as runner:
        ((episode,),) = runner.collect(1)
    assert episode.success and not episode.program.failure, episode.program.stderr
    follows = [call.follows for call in episode.program.calls]
    assert follows == [None, *range(len(follows) - 1)] and len(episode.replies) == len(episode.turns) > 1
