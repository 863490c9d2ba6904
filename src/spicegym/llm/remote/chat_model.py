"""A model behind an OpenAI-compatible chat route. It needs no tokenizer: the server applies the template."""

import asyncio
import contextlib
import json
import logging
import re
import uuid
from dataclasses import replace
from typing import Any

import httpx

from spicegym.concurrency import on_io_thread
from spicegym.dialects.reading import (
    REASONING_FIELDS,
    opens_a_thought,
    read_message,
    split_thoughts,
    with_call_ids,
)
from spicegym.errors import ContextOverflowError, InfrastructureError, InputError
from spicegym.llm.chat import TRIAL_CALLS, TRIAL_QUESTION, TRIAL_TOOL
from spicegym.llm.remote.addresses import ENGINES, Address
from spicegym.llm.remote.balancer import Balancer
from spicegym.llm.remote.endpoint import Endpoint, RefusedError
from spicegym.llm.settings import ModelSettings
from spicegym.model import PROVIDERS_FIELDS, Message, Model, Reply, Request, Sampling, Tokens, Usage

_MAX_STOPS = 4
_TOO_LONG = re.compile(r"context (length|size|window)|maximum (allowed|model) length|too long", re.IGNORECASE)
# Left out, these would come from the model's generation_config.json.
UNTRUNCATED = {"top_p": 1.0, "top_k": -1, "min_p": 0.0, "repetition_penalty": 1.0}
# Of an engine, however it is named, since special tokens may mark a thought or a call.
_AS_WRITTEN = {"return_token_ids": True, "skip_special_tokens": False}
# What follows when a model refuses one of the fields that we send of our own accord.
_WITHOUT = {
    "temperature": "It samples at its own, so its replies are not greedy",
    "seed": "Its replies may differ from run to run",
    "stop": "Its replies are cut at the stop strings here",
}
_OUR_TEMPERATURES = (0, 1)
_SETTINGS = ("temperature", "top_p", "reasoning_effort", "chat_template_kwargs")
_log = logging.getLogger("spicegym")

_ROUTE = "/chat/completions"
_TOKENS_OF_AN_OPENING = 10
_LLAMA_CPP = "llamacpp"


class ChatModel(Model):
    def __init__(self, address: Address, settings: ModelSettings) -> None:
        self.name = str(address)
        self._address, self._settings = address, settings
        self._is_engine = address.kind != "openai"
        path = "/v1" if self._is_engine else ""
        keys = {Endpoint(url + path, settings): address.key_for(url) for url in address.urls}
        self._keys, self._balancer = keys, Balancer(list(keys))
        self._templates = {
            server: _ServedTemplate(server, key, address.model, address.kind if self._is_engine else None)
            for server, key in keys.items()
        }
        self._refused: set[str] = set()
        """What the server has turned down, so that later requests do without."""
        self._identity = uuid.uuid4().hex

    async def reply(self, request: Request) -> Reply:
        return await on_io_thread(self._reply(request))

    async def _reply(self, request: Request) -> Reply:
        sampling = request.sampling
        with self._balancer.server_for(request) as server:
            template = self._templates[server]
            request, answer = await self._complete(server, request)
        with server.reading(_ROUTE):
            choice = answer["choices"][0]
            message, ending, usage = choice["message"], choice.get("finish_reason"), _usage(answer)
            if ending in ("abort", "error", "content_filter", "insufficient_system_resource"):
                raise InfrastructureError(f"The server at {server.url} ended a reply: {ending}.")
            if sampling.max_context and usage and usage.prompt >= sampling.max_context:
                raise ContextOverflowError(
                    f"A prompt of {usage.prompt:,} tokens is past max_context={sampling.max_context:,}."
                )
            cut_off, tokens = ending in ("length", "model_length"), self._tokens(answer, sampling)
            reply = read_message(message, request.tools)
            # An engine gives null for an empty reply, and its ids show that the model chose it.
            if message.get("content") is None and not (reply.with_thinking or cut_off or _ids_of(answer)[1]):
                raise InfrastructureError(f"The server at {server.url} gave a reply with no content.")
            if reply.written is None and not reply.thinking and await template.leaves_a_thought_open(answer):
                reply = read_message(message, request.tools, opened=True)
        # Some APIs want a call's reasoning back, under the name that they gave it.
        returned = (*REASONING_FIELDS, "reasoning_details") if reply.tool_calls else ()
        own = {key: message[key] for key in returned if message.get(key)}
        text = sampling.until_stop(reply.text)
        reply = replace(reply, text=text, cut_off=cut_off, tokens=tokens, usage=usage, providers_fields=own)
        return with_call_ids(reply, request.seed)

    async def _complete(self, server: Endpoint, request: Request) -> tuple[Request, Any]:
        """The request as it was sent at last, and the answer."""
        limit: int | None = request.sampling.max_new_tokens
        template = self._templates[server]
        while True:
            natively = bool(request.tools) and "tools" not in self._refused
            natively = natively and await template.shows_tools(request.sampling)
            sent = request.with_tools_once(natively)
            body = self._body(sent, limit) | (_AS_WRITTEN if await template.is_engine() else {})
            try:
                return sent, await server.call(
                    _ROUTE, {**body, **sent.sampling.extra_body}, key=self._keys[server]
                )
            except RefusedError as error:
                if not _TOO_LONG.search(error.reason):
                    self._learn_from(error, body, sent.sampling)
                elif limit is None:
                    raise ContextOverflowError(
                        f"A prompt does not fit the model's context. {error}"
                    ) from None
                else:
                    limit = None  # The prompt alone may fit, and then the context is the tighter limit.

    def _body(self, request: Request, limit: int | None) -> dict[str, Any]:
        sampling, refused = request.sampling, self._refused
        body = {"messages": list(map(_as_sent, request.chat_with_images()))}
        own = {"temperature": sampling.temperature, "seed": request.seed % 2**31}
        engines = {**UNTRUNCATED, "logprobs": True}
        optional = {
            "model": self._address.model,
            "max_completion_tokens" if "max_tokens" in refused else "max_tokens": limit,
            "stop": list(sampling.stop[:_MAX_STOPS]),
            "top_p": sampling.top_p < 1 and sampling.top_p,
            "reasoning_effort": sampling.reasoning_effort,
            "chat_template_kwargs": dict(sampling.chat_template_kwargs),
            "tools": list(request.tools),
            # vLLM then still shows the tools, and leaves the calls in the text for us to read.
            "tool_choice": request.tools and "tool_choice" in refused and "none",
        }
        fields = own | (engines if self._is_engine else {}) | {k: v for k, v in optional.items() if v}
        return body | {key: value for key, value in fields.items() if not self._does_without(key, value)}

    def _does_without(self, field: str, value: object) -> bool:
        return field in self._refused and _is_ours(field, value)

    def _learn_from(self, error: RefusedError, body: dict[str, Any], sampling: Sampling) -> None:
        """Note which field of ours was refused. A user's stops the run, and another cause the episode."""
        reason, given = error.reason, sampling.extra_body
        named = [key for key in (*body, *given) if re.search(rf"\b{re.escape(key)}\b", reason)]
        named = named if error.status in (400, 422) else []
        if "max_tokens" in body and "max_tokens" not in given and "max_completion_tokens" in reason:
            self._refused.add("max_tokens")
        elif "tools" in body and "tool_choice" not in body and "--enable-auto-tool-choice" in reason:
            self._refused.add("tool_choice")
        elif "tools" in body and re.search(r"(?:not|n't) support tool|support tool use", reason):
            self._give_up("tools", "They are described in its prompt")
        elif ours := [key for key in named if key not in given and _is_ours(key, body[key])]:
            self._give_up(ours[0], _WITHOUT[ours[0]])
        elif chosen := set(named) & {*_SETTINGS, *given}:
            raise InputError(f"The model {self.name} refuses the setting {min(chosen)}. {error}") from None
        else:
            raise error

    def _give_up(self, field: str, consequence: str) -> None:
        if field not in self._refused:
            _log.warning(f"The model {self.name} refuses {field}, which is left out. {consequence}.")
        self._refused.add(field)

    def _tokens(self, answer: dict[str, Any], sampling: Sampling) -> Tokens | None:
        choice, (prompt, ids) = answer["choices"][0], _ids_of(answer)
        if not (prompt and ids and choice.get("logprobs")):
            return None
        logprobs = tuple(entry["logprob"] for entry in choice["logprobs"]["content"])
        return Tokens(prompt, ids, logprobs, sampling.temperature, 0, self._identity)

    def __reduce__(self) -> tuple[Any, ...]:
        return ChatModel, (self._address, self._settings), {"sampling": self.sampling}


class _ServedTemplate:
    """What an engine's chat template does. A hosted API does not say, and sees to tools and thoughts itself.

    Use it on the I/O thread. Each question is put to the server once.
    """

    def __init__(self, server: Endpoint, key: str, model: str, kind: str | None) -> None:
        self._server, self._key, self._model = server, key, {"model": model} if model else {}
        self._kind = kind
        self._trials: dict[str, str] = {}
        self._texts: dict[tuple[int, ...], str] = {}
        self._asking, self._listing, self._trying = asyncio.Lock(), asyncio.Lock(), asyncio.Lock()

    async def shows_tools(self, sampling: Sampling) -> bool:
        """An engine takes tools without a word even if the template leaves them out."""
        shown = await self._trial(sampling)
        return not shown or TRIAL_CALLS[0].name in shown

    async def is_engine(self) -> bool:
        async with self._listing:
            # After a fault the request itself fails, and this is asked again.
            with contextlib.suppress(httpx.HTTPError):
                if self._kind is None:
                    self._kind = _owner(await self._server.send("GET", "/models", None, self._key))
        return self._kind in ENGINES

    async def leaves_a_thought_open(self, answer: dict[str, Any]) -> bool:
        """Without a reasoning parser, an engine gives such a thought as if it were the answer."""
        prompt, reply = _ids_of(answer)
        if not opens_a_thought(await self._text(prompt[-_TOKENS_OF_AN_OPENING:])):
            return False
        # With a parser, a thought that the model closed at once leaves no trace but its ids.
        return split_thoughts(await self._text(reply[:_TOKENS_OF_AN_OPENING]), opened=True).is_unfinished

    async def _trial(self, sampling: Sampling) -> str:
        """A short prompt with one tool, as the model would get it. Empty where it cannot be had."""
        chosen = {"chat_template_kwargs": sampling.chat_template_kwargs, **sampling.extra_body}
        options = {"reasoning_effort": sampling.reasoning_effort, **chosen}
        if not (await self.is_engine() or self._kind == _LLAMA_CPP):
            return ""
        body = {"messages": [TRIAL_QUESTION], "tools": [TRIAL_TOOL], **self._model}
        body |= {key: value for key, value in options.items() if value}
        async with self._trying:
            if (known := json.dumps(options, default=str)) not in self._trials:
                self._trials[known] = await self._prompt_for(body)
        return self._trials[known]

    async def _prompt_for(self, body: dict[str, Any]) -> str:
        if self._kind in ENGINES:
            return await self._text(
                await self._ask_for_ids({"max_tokens": 1, "return_token_ids": True} | body)
            )
        with contextlib.suppress(RefusedError), self._server.reading("/apply-template"):
            answer = await self._server.beside("/v1").call("/apply-template", body, key=self._key)
            return str(answer["prompt"])
        return ""

    async def _ask_for_ids(self, body: dict[str, Any]) -> tuple[int, ...]:
        # vLLM refuses the default without a parser, and SGLang hides the tools from "none".
        for choice in ({}, {"tool_choice": "none"}):
            with contextlib.suppress(RefusedError), self._server.reading(_ROUTE):
                return _ids_of(await self._server.call(_ROUTE, body | choice, key=self._key))[0]
        return ()

    async def _text(self, ids: tuple[int, ...]) -> str:
        async with self._asking:
            if ids and ids not in self._texts:
                body = {"tokens": ids, "skip_special_tokens": False, **self._model}
                with contextlib.suppress(RefusedError), self._server.reading("/detokenize"):
                    answer = await self._server.beside("/v1").call("/detokenize", body, key=self._key)
                    self._texts[ids] = str(answer.get("text") or answer["prompt"])
        return self._texts.setdefault(ids, "")


def _is_ours(field: str, value: object) -> bool:
    return field in _WITHOUT and (field != "temperature" or value in _OUR_TEMPERATURES)


def _as_sent(message: Message) -> Message:
    """Many APIs refuse a field that they do not know, so reasoning goes back only as it came."""
    sent = {
        key: value for key, value in message.items() if key not in ("reasoning_content", PROVIDERS_FIELDS)
    }
    if sent.get("tool_calls") and not sent["content"]:
        sent["content"] = None
    return sent | dict(message.get(PROVIDERS_FIELDS, {}))


def _usage(answer: dict[str, Any]) -> Usage | None:
    usage: Any = answer.get("usage") or {}
    counts = [usage.get(key) for key in ("prompt_tokens", "completion_tokens")]
    return Usage(*counts) if all(isinstance(count, int) for count in counts) else None


def _ids_of(answer: dict[str, Any]) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Of the prompt and of the reply, where SGLang or vLLM puts them. Empty from any other server."""
    choice = answer["choices"][0]
    prompt = choice.get("prompt_token_ids") or answer.get("prompt_token_ids")
    return tuple(prompt or ()), tuple(choice.get("response_token_ids") or choice.get("token_ids") or ())


def _owner(models: httpx.Response) -> str:
    try:
        return str(models.json()["data"][0]["owned_by"])
    except (ValueError, LookupError, TypeError):
        return ""
