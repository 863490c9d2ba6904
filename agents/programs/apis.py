"""The three model APIs that agents speak: reading a request, and writing a reply whole or as a stream.

A request of the other two is first put as one of OpenAI's chat completions.
"""

import json
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, Field

from spicegym.dialects.calls import call_of
from spicegym.model import Message, Reply, Schema, ToolCall, Usage

Body = dict[str, Any]
# These bear on no reply. The run's seed fixes the samples, and an agent's own would make a group all alike.
_IGNORED = {"model", "stream", "stream_options", "user", "metadata", "store", "seed", "prompt_cache_key"}
_AS_USUAL = {"n": 1, "tool_choice": "auto", "parallel_tool_calls": True, "logprobs": False}


class Unsupported(Exception):
    """A sound request, which the gateway cannot serve."""

    def __init__(self, what: str) -> None:
        super().__init__(f"spicegym's gateway does not support {what}.")


class _Chat(BaseModel, extra="allow"):
    messages: list[Body] = Field(min_length=1)
    tools: list[Body] | None = None
    max_tokens: int | None = Field(None, ge=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    stop: list[str] | str | None = None


@dataclass(frozen=True)
class Asked:
    messages: list[Message]
    tools: list[Schema]
    max_tokens: int | None
    stop: tuple[str, ...]
    options: Body
    """Any other fields, as chat completions name them."""


class Api(ABC):
    """Each episode has its own."""

    def read(self, body: Body) -> Asked:
        """A malformed request raises `ValueError`, `LookupError`, `TypeError` or `AttributeError`."""
        chat = _Chat.model_validate(self._as_chat(body))
        given = {k: v for k, v in (chat.model_extra or {}).items() if v is not None and k not in _IGNORED}
        options = {key: value for key, value in given.items() if _AS_USUAL.get(key) != value}
        for key in options.keys() & {"n", "logprobs", "functions", "audio"}:
            raise Unsupported(f"{key}={options[key]!r:.40}")
        stop = [chat.stop] if isinstance(chat.stop, str) else chat.stop or []
        messages, tools = list(map(_message, chat.messages)), list(map(_tool, chat.tools or ()))
        limit = chat.max_completion_tokens or chat.max_tokens
        return Asked(messages, tools, limit, tuple(filter(None, stop)), options)

    @abstractmethod
    def write(self, body: Body, asked: Asked, reply: Reply) -> Body: ...

    def stream(self, body: Body, whole: Body) -> str:
        """What `write` gave, as server-sent events."""
        return "".join(f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in self._events(whole))

    def _as_chat(self, body: Body) -> Body:
        return body

    def _events(self, whole: Body) -> Iterator[Body]:
        raise NotImplementedError


class ChatCompletions(Api):
    def write(self, body: Body, asked: Asked, reply: Reply) -> Body:
        message: Body = {"role": "assistant", "content": reply.text or (None if reply.tool_calls else "")}
        if reply.thinking:
            message["reasoning_content"] = reply.thinking
        if reply.tool_calls:
            message["tool_calls"] = [
                {"id": call.id, "type": "function", "function": _function(call)} for call in reply.tool_calls
            ]
        ending = "length" if reply.cut_off else "tool_calls" if reply.tool_calls else "stop"
        prompt, sampled = _counts(reply)
        return {
            "id": _new_id("chatcmpl-"),
            "object": "chat.completion",
            "created": int(time.time()),
            "model": body.get("model") or "",
            "choices": [{"index": 0, "message": message, "finish_reason": ending, "logprobs": None}],
            "usage": {
                "prompt_tokens": prompt,
                "completion_tokens": sampled,
                "total_tokens": prompt + sampled,
            },
        }

    def stream(self, body: Body, whole: Body) -> str:
        (choice,) = whole["choices"]
        delta = dict(choice["message"])
        if "tool_calls" in delta:
            delta["tool_calls"] = [{"index": n, **call} for n, call in enumerate(delta["tool_calls"])]
        parts: list[Body] = [
            {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]},
            {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]},
        ]
        if (body.get("stream_options") or {}).get("include_usage"):
            parts.append({"choices": [], "usage": whole["usage"]})
        chunks = (json.dumps(whole | {"object": "chat.completion.chunk", "usage": None} | p) for p in parts)
        return "".join(f"data: {chunk}\n\n" for chunk in (*chunks, "[DONE]"))


class Responses(Api):
    def __init__(self) -> None:
        self._conversations: dict[str, list[Message]] = {}
        """For `previous_response_id`."""

    def _as_chat(self, body: Body) -> Body:
        for key in filter(body.get, ("conversation", "prompt", "background")):
            raise Unsupported(key)
        messages = [{"role": "system", "content": body["instructions"]}] if body.get("instructions") else []
        if earlier := body.get("previous_response_id"):
            messages += self._conversations[earlier]
        items = body["input"]
        for item in [{"role": "user", "content": items}] if isinstance(items, str) else items:
            if (kind := item.get("type") or "message") == "message":
                messages.append({"role": item["role"], "content": item["content"]})
            elif kind == "function_call":
                said = messages.pop() if messages and messages[-1]["role"] == "assistant" else {}
                calls = [*said.get("tool_calls", ()), item | {"id": item["call_id"]}]
                messages.append(said | {"role": "assistant", "tool_calls": calls})
            elif kind == "function_call_output":
                messages.append({"role": "tool", "tool_call_id": item["call_id"], "content": item["output"]})
            elif kind != "reasoning":  # The session puts a reply's own thinking back.
                raise Unsupported(f"input of type {kind}")
        choice, form = body.get("tool_choice"), (body.get("text") or {}).get("format") or {"type": "text"}
        if schema := form["type"] == "json_schema" and {k: v for k, v in form.items() if k != "type"}:
            form = {"type": "json_schema", "json_schema": schema}
        return {
            **{key: body.get(key) for key in ("temperature", "top_p", "parallel_tool_calls")},
            "messages": messages,
            "tools": [{"type": tool["type"], "function": tool} for tool in body.get("tools") or ()],
            "tool_choice": _choice_of(choice["name"]) if isinstance(choice, dict) else choice,
            "max_tokens": body.get("max_output_tokens"),
            "response_format": None if form["type"] == "text" else form,
            "reasoning_effort": (body.get("reasoning") or {}).get("effort"),
        }

    def write(self, body: Body, asked: Asked, reply: Reply) -> Body:
        items: list[Body] = []
        if reply.thinking:
            items.append({"type": "reasoning", "summary": [{"type": "summary_text", "text": reply.thinking}]})
        if reply.text or not reply.tool_calls:
            part = {"type": "output_text", "text": reply.text, "annotations": [], "logprobs": []}
            items.append({"type": "message", "role": "assistant", "content": [part]})
        items += [
            {"type": "function_call", "call_id": call.id, **_function(call)} for call in reply.tool_calls
        ]
        name, (prompt, sampled) = _new_id("resp_"), _counts(reply)
        self._conversations[name] = [*asked.messages[bool(body.get("instructions")) :], reply.as_message()]
        return {
            "id": name,
            "object": "response",
            "created_at": int(time.time()),
            "model": body.get("model") or "",
            "status": "incomplete" if reply.cut_off else "completed",
            "incomplete_details": {"reason": "max_output_tokens"} if reply.cut_off else None,
            "output": [{"id": _new_id("item_"), "status": "completed", **item} for item in items],
            "tools": body.get("tools") or [],
            "tool_choice": body.get("tool_choice") or "auto",
            "parallel_tool_calls": True,
            "usage": {
                "input_tokens": prompt,
                "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
                "output_tokens": sampled,
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": prompt + sampled,
            },
        }

    def _events(self, whole: Body) -> Iterator[Body]:
        opening: Body = {"status": "in_progress", "output": [], "usage": None, "incomplete_details": None}
        events: list[tuple[str, Body]] = [
            (kind, {"response": whole | opening}) for kind in ("created", "in_progress")
        ]
        for index, item in enumerate(whole["output"]):
            place = {"output_index": index, "item_id": item["id"]}
            blank: Body = {key: empty for key, empty in (("content", []), ("arguments", "")) if key in item}
            events.append(("output_item.added", {"output_index": index, "item": {**item, **blank}}))
            for part in item.get("content", ()):
                at = place | {"content_index": 0}
                events += [
                    ("content_part.added", at | {"part": part | {"text": ""}}),
                    ("output_text.delta", at | {"delta": part["text"], "logprobs": []}),
                    ("output_text.done", at | {"text": part["text"], "logprobs": []}),
                    ("content_part.done", at | {"part": part}),
                ]
            if item["type"] == "function_call":
                events += [
                    ("function_call_arguments.delta", place | {"delta": item["arguments"]}),
                    ("function_call_arguments.done", place | {k: item[k] for k in ("name", "arguments")}),
                ]
            events.append(("output_item.done", {"output_index": index, "item": item}))
        events.append((whole["status"], {"response": whole}))
        for number, (kind, fields) in enumerate(events):
            yield {"type": f"response.{kind}", "sequence_number": number, **fields}


class AnthropicMessages(Api):
    def _as_chat(self, body: Body) -> Body:
        messages = [{"role": "system", "content": body["system"]}] if body.get("system") else []
        for message in body["messages"]:
            content, said, calls = message["content"], [], []
            for block in [{"type": "text", "text": content}] if isinstance(content, str) else content:
                if block["type"] == "tool_use":
                    calls.append({"id": block["id"], "name": block["name"], "arguments": block["input"]})
                elif block["type"] == "tool_result":
                    result = {"tool_call_id": block["tool_use_id"], "content": block.get("content")}
                    messages.append({"role": "tool", **result})
                elif block["type"] not in ("thinking", "redacted_thinking"):
                    said.append(block)
            if said or calls:
                messages.append({"role": message["role"], "content": said, "tool_calls": calls})
        tools = [
            {"type": "function", "function": tool | {"parameters": tool["input_schema"]}}
            if "input_schema" in tool
            else tool
            for tool in body.get("tools") or ()
        ]
        choice = body.get("tool_choice") or {"type": "auto"}
        form = (body.get("output_config") or {}).get("format")
        return {
            **{key: body.get(key) for key in ("temperature", "top_p", "top_k", "max_tokens")},
            "messages": messages,
            "tools": tools,
            "tool_choice": _choice_of(choice["name"])
            if choice["type"] == "tool"
            else {"any": "required"}.get(choice["type"], choice["type"]),
            "stop": body.get("stop_sequences"),
            "response_format": form
            and {"type": "json_schema", "json_schema": {"name": "reply", "schema": form["schema"]}},
        }

    def write(self, body: Body, asked: Asked, reply: Reply) -> Body:
        blocks: list[Body] = []
        if reply.thinking and (body.get("thinking") or {}).get("type", "disabled") != "disabled":
            blocks.append({"type": "thinking", "thinking": reply.thinking, "signature": ""})
        if reply.text or not reply.tool_calls:
            blocks.append({"type": "text", "text": reply.text})
        for call in reply.tool_calls:
            arguments = call.arguments if isinstance(call.arguments, dict) else {}
            blocks.append(
                {"type": "tool_use", "id": call.id, "name": _function(call)["name"], "input": arguments}
            )
        prompt, sampled = _counts(reply)
        return {
            "id": _new_id("msg_"),
            "type": "message",
            "role": "assistant",
            "model": body.get("model") or "",
            "content": blocks,
            "stop_reason": "max_tokens" if reply.cut_off else "tool_use" if reply.tool_calls else "end_turn",
            "stop_sequence": None,
            "usage": {"input_tokens": prompt, "output_tokens": sampled},
        }

    def _events(self, whole: Body) -> Iterator[Body]:
        yield {"type": "message_start", "message": whole | {"content": [], "stop_reason": None}}
        for index, block in enumerate(whole["content"]):
            blank: Body
            if (kind := block["type"]) == "tool_use":
                blank = {"input": {}}
                delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
            else:
                blank, delta = {kind: ""}, {"type": f"{kind}_delta", kind: block[kind]}
            yield {"type": "content_block_start", "index": index, "content_block": block | blank}
            yield {"type": "content_block_delta", "index": index, "delta": delta}
            yield {"type": "content_block_stop", "index": index}
        ending = {key: whole[key] for key in ("stop_reason", "stop_sequence")}
        yield {"type": "message_delta", "delta": ending, "usage": whole["usage"]}
        yield {"type": "message_stop"}


APIS: Mapping[str, type[Api]] = {
    "/v1/chat/completions": ChatCompletions,
    "/v1/responses": Responses,
    "/v1/messages": AnthropicMessages,
}


def _message(given: Body) -> Message:
    """In the one form that every model takes."""
    role = "system" if given["role"] == "developer" else given["role"]
    if role not in ("system", "user", "assistant", "tool"):
        raise ValueError(f"there is no role {role!r:.40}")
    text = _text(given.get("content"))
    if role == "assistant":
        calls = tuple(map(call_of, given.get("tool_calls") or ()))
        return Reply(text, thinking=_text(given.get("reasoning_content")), tool_calls=calls).as_message()
    answered = {"tool_call_id": str(given["tool_call_id"])} if role == "tool" else {}
    return {"role": role, **answered, "content": text}


def _text(content: Any) -> str:
    if content is None or isinstance(content, str):
        return content or ""
    for part in content:
        if part["type"] not in ("text", "input_text", "output_text"):
            raise Unsupported(f"content of type {part['type']}")
    return "\n".join(part["text"] for part in content)


def _tool(given: Body) -> Schema:
    if given["type"] != "function":
        raise Unsupported(f"tools of type {given['type']}")
    function = given["function"]
    parameters = function.get("parameters") or {"type": "object", "properties": {}}
    described = {"name": str(function["name"]), "description": function.get("description") or ""}
    return {"type": "function", "function": described | {"parameters": parameters}}


def _choice_of(name: str) -> Body:
    return {"type": "function", "function": {"name": name}}


def _function(call: ToolCall) -> dict[str, str]:
    """Arguments that cannot be read go on as they are, so that the agent can answer with an error."""
    arguments = call.arguments
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    return {"name": call.as_entry()["function"]["name"], "arguments": text}


def _counts(reply: Reply) -> Usage:
    return reply.counts or Usage(0, 0)


def _new_id(prefix: str) -> str:
    return prefix + uuid.uuid4().hex
