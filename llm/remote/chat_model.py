"""A model behind an OpenAI-compatible chat route. It needs no tokenizer: the server applies the template."""

import json
import re
import uuid
from typing import Any

from spicegym.errors import ContextOverflowError, InfrastructureError
from spicegym.llm.remote.addresses import Address
from spicegym.llm.remote.balancer import Balancer
from spicegym.llm.remote.endpoint import Endpoint, RefusedError
from spicegym.llm.remote.io_thread import on_io_thread
from spicegym.llm.settings import ModelSettings
from spicegym.model import Model, Reply, Request, Tokens, Usage, as_utf8

_ROUTE = "/chat/completions"
_MAX_STOPS = 4
_TOO_LONG = re.compile(r"context (length|size|window)|maximum (allowed|model) length|too long", re.IGNORECASE)
# Left out, these would come from the model's generation_config.json.
UNTRUNCATED = {"top_p": 1.0, "top_k": -1, "min_p": 0.0, "repetition_penalty": 1.0}


class ChatModel(Model):
    def __init__(self, address: Address, settings: ModelSettings) -> None:
        self.name = str(address)
        self._address, self._settings = address, settings
        self._is_engine = address.kind != "openai"
        self._key = f"{address.kind.upper()}_API_KEY"
        self._balancer = Balancer([Endpoint(url + "/v1" * self._is_engine, settings) for url in address.urls])
        self._limit_field = "max_tokens"
        self._identity = uuid.uuid4().hex

    async def reply(self, request: Request) -> Reply:
        return await on_io_thread(self._reply(request))

    async def _reply(self, request: Request) -> Reply:
        with self._balancer.server_for(request) as server:
            answer = await self._complete(server, self._body(request), request.sampling.max_new_tokens)
        with server.reading(_ROUTE):
            choice, limit = answer["choices"][0], request.sampling.max_context
            if choice["finish_reason"] in ("abort", "error", "content_filter"):
                raise InfrastructureError(
                    f"The server at {server.url} ended a reply: {choice['finish_reason']}."
                )
            if limit and (used := (answer.get("usage") or {}).get("prompt_tokens", 0)) >= limit:
                raise ContextOverflowError(f"A prompt of {used:,} tokens is past max_context={limit:,}.")
            text = request.sampling.until_stop(_text(choice["message"]))
            cut_off = choice["finish_reason"] == "length"
            return Reply(text, cut_off, self._tokens(answer, request), _usage(answer))

    def _body(self, request: Request) -> dict[str, Any]:
        sampling = request.sampling
        messages = request.chat_with_images()
        for message in messages:
            if isinstance(message["content"], str):
                message["content"] = as_utf8(message["content"])
        body = {"messages": messages, "temperature": sampling.temperature, "seed": request.seed % 2**31}
        optional = {
            "model": self._address.model,
            "stop": list(sampling.stop[:_MAX_STOPS]),
            "tools": list(request.tools),
            "chat_template_kwargs": dict(sampling.chat_template_kwargs),
        }
        if self._is_engine:
            body |= {**UNTRUNCATED, "logprobs": True, "return_token_ids": True}
        return body | {key: value for key, value in optional.items() if value}

    async def _complete(self, server: Endpoint, body: dict[str, Any], limit: int | None) -> Any:
        field = self._limit_field
        try:
            return await server.call(_ROUTE, body | ({field: limit} if limit else {}), key=self._key)
        except RefusedError as error:
            if _TOO_LONG.search(str(error)):
                if limit is None:
                    raise ContextOverflowError(
                        f"A prompt does not fit the model's context. {error}"
                    ) from None
                limit = None  # The prompt alone may fit, and then the context is the tighter limit.
            elif field == "max_tokens" and "max_completion_tokens" in str(error):
                self._limit_field = "max_completion_tokens"  # The only name that OpenAI's newer models take.
            else:
                raise
        return await self._complete(server, body, limit)

    def _tokens(self, answer: dict[str, Any], request: Request) -> Tokens | None:
        choice = answer["choices"][0]
        prompt = choice.get("prompt_token_ids") or answer.get("prompt_token_ids")
        ids = choice.get("response_token_ids") or choice.get("token_ids")
        if not (prompt and ids and choice.get("logprobs")):
            return None
        logprobs = tuple(entry["logprob"] for entry in choice["logprobs"]["content"])
        return Tokens(tuple(prompt), tuple(ids), logprobs, request.sampling.temperature, 0, self._identity)

    def __reduce__(self) -> tuple[type, tuple[Address, ModelSettings]]:
        return ChatModel, (self._address, self._settings)


def _usage(answer: dict[str, Any]) -> Usage | None:
    usage: Any = answer.get("usage") or {}
    counts = [usage.get(key) for key in ("prompt_tokens", "completion_tokens")]
    return Usage(*counts) if all(isinstance(count, int) for count in counts) else None


def _text(message: dict[str, Any]) -> str:
    """An action is text, so a tool call that the server has parsed is written out again as JSON."""
    lines = [message.get("content") or message.get("refusal") or ""]
    for call in message.get("tool_calls") or ():
        name, arguments = call["function"]["name"], call["function"]["arguments"] or "{}"
        written = arguments if isinstance(arguments, str) else json.dumps(arguments)
        lines.append(f'{{"name": {json.dumps(name)}, "arguments": {written}}}')
    return "\n".join(filter(None, lines))
