"""What an engine's chat template does. A hosted API does not say, and sees to tools and thoughts itself."""

import asyncio
import contextlib
import json
from typing import Any

import httpx

from spicegym.dialects.reading import opens_a_thought, split_thoughts
from spicegym.llm.chat import TRIAL_CALLS, TRIAL_QUESTION, TRIAL_TOOL
from spicegym.llm.remote.endpoint import Endpoint, RefusedError
from spicegym.llm.settings import ENGINES
from spicegym.model import Sampling

ROUTE = "/chat/completions"
_TOKENS_OF_AN_OPENING = 10


def ids_of(answer: dict[str, Any]) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Of the prompt and of the reply, where SGLang or vLLM puts them. Empty from any other server."""
    choice = answer["choices"][0]
    prompt = choice.get("prompt_token_ids") or answer.get("prompt_token_ids")
    return tuple(prompt or ()), tuple(choice.get("response_token_ids") or choice.get("token_ids") or ())


def _lists_an_engine(models: httpx.Response) -> bool:
    try:
        return models.json()["data"][0]["owned_by"] in ENGINES
    except (ValueError, LookupError, TypeError):
        return False


class ServedTemplate:
    """Use it on the I/O thread. Each question is put to the server once."""

    def __init__(self, server: Endpoint, key: str, model: str, is_engine: bool) -> None:
        self._server, self._key, self._model = server, key, {"model": model} if model else {}
        self._is_engine: bool | None = is_engine or None
        self._trials: dict[str, tuple[int, ...]] = {}
        self._texts: dict[tuple[int, ...], str] = {}
        self._asking, self._listing = asyncio.Lock(), asyncio.Lock()

    async def shows_tools(self, sampling: Sampling) -> bool:
        """An engine takes tools without a word even if the template leaves them out."""
        shown = await self._text(await self._trial(sampling))
        return not shown or TRIAL_CALLS[0].name in shown

    async def is_engine(self) -> bool:
        async with self._listing:
            # After a fault the request itself fails, and this is asked again.
            with contextlib.suppress(httpx.HTTPError):
                if self._is_engine is None:
                    models = await self._server.send("GET", "/models", None, self._key)
                    self._is_engine = _lists_an_engine(models)
        return bool(self._is_engine)

    async def leaves_a_thought_open(self, answer: dict[str, Any]) -> bool:
        """Without a reasoning parser, an engine gives such a thought as if it were the answer."""
        prompt, reply = ids_of(answer)
        if not opens_a_thought(await self._text(prompt[-_TOKENS_OF_AN_OPENING:])):
            return False
        # With a parser, a thought that the model closed at once leaves no trace but its ids.
        return split_thoughts(await self._text(reply[:_TOKENS_OF_AN_OPENING]), opened=True).is_unfinished

    async def _trial(self, sampling: Sampling) -> tuple[int, ...]:
        """The ids of a short prompt with one tool. Empty where they cannot be had."""
        chosen = {"chat_template_kwargs": sampling.chat_template_kwargs, **sampling.extra_body}
        options = {"reasoning_effort": sampling.reasoning_effort, **chosen}
        if not await self.is_engine():
            return ()
        async with self._asking:
            if (known := json.dumps(options, default=str)) not in self._trials:
                self._trials[known] = await self._ask_for_ids(options)
        return self._trials[known]

    async def _ask_for_ids(self, options: dict[str, Any]) -> tuple[int, ...]:
        body = {
            "messages": [TRIAL_QUESTION],
            "tools": [TRIAL_TOOL],
            "max_tokens": 1,
            "return_token_ids": True,
        }
        body |= self._model | {key: value for key, value in options.items() if value}
        # vLLM refuses the default without a parser, and SGLang hides the tools from "none".
        for choice in ({}, {"tool_choice": "none"}):
            with contextlib.suppress(RefusedError), self._server.reading(ROUTE):
                return ids_of(await self._server.call(ROUTE, body | choice, key=self._key))[0]
        return ()

    async def _text(self, ids: tuple[int, ...]) -> str:
        async with self._asking:
            if ids and ids not in self._texts:
                body = {"tokens": ids, "skip_special_tokens": False, **self._model}
                with contextlib.suppress(RefusedError), self._server.reading("/detokenize"):
                    answer = await self._server.beside("/v1").call("/detokenize", body, key=self._key)
                    self._texts[ids] = str(answer.get("text") or answer["prompt"])
        return self._texts.setdefault(ids, "")
