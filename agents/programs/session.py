"""One episode as an agent's requests reach it: calls to the model, and steps of the environment."""

import asyncio
import contextlib
import contextvars
import hashlib
import json
import time
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from spicegym.agents.programs.apis import APIS, Asked
from spicegym.agents.rollout.play import Driver, take_turn
from spicegym.episode import Episode, ModelCall, ProgramRun
from spicegym.errors import ContextOverflowError
from spicegym.llm.specs import is_server
from spicegym.model import Message, Model, Reply, Request, Sampling, ToolCall
from spicegym.seeds import derive_seed

T = TypeVar("T")
# A framework asks the model for a closing word after its last tool call. More than that is only a cost.
_CALLS_AFTER_THE_END = 2


class Refused(Exception):
    """Its message goes to the agent, so it never quotes the model's server or the environment."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status, self.code = status, code


def ended() -> Refused:
    return Refused(401, "invalid_api_key", "This key names no episode that is running.")


class _Answered(NamedTuple):
    number: int
    reply: Reply
    tools: object


class Session:
    """Made on the episode's own event loop. The gateway's thread goes through `serve`."""

    def __init__(
        self,
        episode: Episode,
        env: Driver,
        observation: str,
        model: Model,
        opening: Request,
        max_calls: int,
        warn: Callable[[str], None],
    ) -> None:
        self.episode, self.observation = episode, observation
        self.run = episode.program = ProgramRun()
        self._env, self._model, self._opening = env, model, opening
        self._max_calls, self._warn = max_calls, warn
        self.apis = {path: kind() for path, kind in APIS.items()}
        self.is_over = self.terminated = False
        self.was_reached = False
        """Whether the agent has made any request."""
        self.excuse: Exception | None = None
        """What the agent was refused through no fault of its own, until it gets a reply after all."""
        self._loop, self._context = asyncio.get_running_loop(), contextvars.copy_context()
        self.stopped: asyncio.Future[Exception | str] = self._loop.create_future()
        """Why the agent must go no further: a fault of ours, or its own failure in words."""
        self._started, self._is_closed = time.monotonic(), False
        self._stepping = asyncio.Lock()
        self._sampling: set[asyncio.Task[Any]] = set()
        self._requests = 0
        self._answered: dict[bytes, _Answered] = {}
        """By the digest of a conversation that ends with the reply."""
        self._signed: dict[bytes, Reply] = {}
        """Replies with tool calls, by their own digest."""

    @property
    def seconds(self) -> float:
        return round(time.monotonic() - self._started, 4)

    @property
    def keeps_agent_waiting(self) -> bool:
        return bool(self._sampling) or self._stepping.locked()

    async def serve(self, work: Callable[[], Awaitable[T]]) -> T:
        """Do `work` on the episode's loop and in its context, to the end, though the client may hang up."""

        async def if_open() -> T:
            if self._is_closed:
                raise ended()
            return await work()

        result = asyncio.wrap_future(
            self._context.run(asyncio.run_coroutine_threadsafe, if_open(), self._loop)
        )
        await asyncio.wait([result])
        if result.cancelled():
            raise ended()
        return result.result()

    def stop(self, reason: Exception | str) -> None:
        """From any thread."""
        self._loop.call_soon_threadsafe(self._stop, reason)

    async def close(self) -> None:
        """Take no more requests. A step that has begun is finished, and a reply is not waited for."""
        self._is_closed = True
        for task in self._sampling:
            task.cancel()
        async with self._stepping:
            self.run.seconds = self.seconds

    async def act(self, action: str | ToolCall) -> tuple[str, bool]:
        """The next observation, and whether the episode is over."""
        async with self._stepping:
            if self.is_over or self._is_closed or self.stopped.done():
                return "", True
            with self._as_our_fault("The environment"):
                await self.step(action)
            return self.observation, self.is_over

    async def step(self, action: str | ToolCall) -> None:
        turn, started = len(self.episode.turns), time.monotonic()
        reply = Reply(action) if isinstance(action, str) else Reply("", tool_calls=(action,))
        if self._env.optional("reads_thinking"):  # It counts thoughts, which an agent does not pass on.
            thoughts = (call.thinking for call in self.run.calls if call.turn == turn and call.thinking)
            reply = replace(reply, thinking="\n".join(thoughts))
        self.observation, self.terminated, self.is_over = await take_turn(
            self.episode, self._env, self.observation, reply
        )
        self.run.step_seconds.append(round(time.monotonic() - started, 4))

    async def complete(self, asked: Asked) -> Reply:
        number, self._requests = self._requests, self._requests + 1
        late_calls = sum(call.turn is None for call in self.run.calls)
        if number >= self._max_calls or late_calls >= _CALLS_AFTER_THE_END:
            self._stop(f"made over {self._max_calls} model calls, which max_model_calls sets")
        if self.stopped.done():
            raise ended()
        messages, digest, earlier, shared = self._recognised(asked.messages)
        # Its ids can be extended only if nothing before them has changed, and no other reply follows.
        is_last = not any(message["role"] == "assistant" for message in messages[shared:])
        extends = earlier if earlier and is_last and earlier.tools == asked.tools else None
        request = self._request(asked, messages, number, extends.reply if extends else None)
        task, started = asyncio.current_task(), self.seconds
        assert task
        self._sampling.add(task)
        try:
            with self._as_our_fault("The model"):
                try:
                    reply = await self._model.reply(request)
                except ContextOverflowError as error:
                    self.excuse = self.excuse if self.run.calls else error
                    reason = "The conversation is past the model's maximum context length."
                    raise Refused(400, "context_length_exceeded", reason) from None
        finally:
            self._sampling.discard(task)
        self.excuse, said = None, _gist(reply.as_message())
        self._answered[_digest(digest + said)] = _Answered(len(self.run.calls), reply, asked.tools)
        if reply.tool_calls:
            self._signed[_digest(said)] = reply
        prompt_tokens, sampled_tokens = reply.counts or (None, None)
        call = ModelCall(
            turn=None if self.is_over else len(self.episode.turns),
            follows=earlier.number if earlier else None,
            messages=asked.messages[shared:],
            **{key: getattr(reply, key) for key in ("text", "thinking", "tool_calls", "cut_off", "tokens")},
            prompt_tokens=prompt_tokens,
            sampled_tokens=sampled_tokens,
            started=started,
            seconds=round(self.seconds - started, 4),
        )
        self.run.calls.append(call)
        return reply

    def _recognised(self, given: list[Message]) -> tuple[list[Message], bytes, _Answered | None, int]:
        """The messages, with each reply of ours as the model gave it, since agents drop its thinking.

        Then their digest, the latest call whose whole conversation they open with, and the length of that.
        """
        messages, digest, earlier, shared = list(given), b"", None, 0
        for place, message in enumerate(given):
            digest = _digest(digest + (gist := _gist(message)))
            if found := self._answered.get(digest):
                messages[place], earlier, shared = found.reply.as_message(), found, place + 1
            elif "tool_calls" in message and (signed := self._signed.get(_digest(gist))):
                messages[place] = signed.as_message()  # Some APIs want their signature back with a call.
        return messages, digest, earlier, shared

    def _request(self, asked: Asked, messages: list[Message], number: int, previous: Reply | None) -> Request:
        opening, sampling = self._opening, self._sampling_for(asked)
        if sampling.system_prompt and messages[0]["role"] == "system":  # Templates take only one.
            joined = f"{sampling.system_prompt}\n\n{messages[0]['content']}"
            messages, sampling = messages[1:], replace(sampling, system_prompt=joined)
        tools = [] if asked.options.get("tool_choice") == "none" else asked.tools
        offered = {tool["function"]["name"] for tool in tools}
        offers_all = all(tool.get("function", tool).get("name") in offered for tool in opening.tools)
        return replace(
            opening,
            messages=tuple(messages),
            sampling=sampling,
            seed=derive_seed(opening.seed, number),
            tools=tools,
            tool_manual=opening.tool_manual if offers_all else "",
            previous=previous if tools == asked.tools else None,
        )

    def _sampling_for(self, asked: Asked) -> Sampling:
        """The run's. An agent may only end a reply sooner, and add to what a server is sent."""
        own, options = self._opening.sampling, dict(asked.options)
        if options.get("tool_choice") == "none":
            del options["tool_choice"]
        for key in ("temperature", "top_p"):
            if options.pop(key, chosen := getattr(own, key)) != chosen:
                self._warn(f"The agent asks for a {key} of its own. The run's setting, {chosen:g}, holds.")
        if not is_server(self._model.name):
            for key in options:
                self._warn(f"The agent asks for {key}, which is left out: only a server can be sent it.")
            options = {}
        return replace(
            own,
            max_new_tokens=min(own.max_new_tokens, asked.max_tokens or own.max_new_tokens),
            stop=(*own.stop, *asked.stop),
            extra_body={**options, **own.extra_body},
        )

    @contextlib.contextmanager
    def _as_our_fault(self, subject: str) -> Iterator[None]:
        try:
            yield
        except Refused:
            raise
        except Exception as error:
            self._stop(error)
            raise Refused(500, "server_error", f"{subject} failed. The run's log has the cause.") from None

    def _stop(self, reason: Exception | str) -> None:
        if not self.stopped.done():
            self.stopped.set_result(reason)


def _gist(message: Message) -> bytes:
    """What of a message every agent keeps."""
    calls = [(call["id"], call["function"]) for call in message.get("tool_calls", ())]
    return json.dumps([message["role"], message["content"], message.get("tool_call_id"), calls]).encode()


def _digest(data: bytes) -> bytes:
    return hashlib.blake2b(data, digest_size=16).digest()
