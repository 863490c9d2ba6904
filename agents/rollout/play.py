"""Playing one episode: driving an environment, the loop of turns, and retries on a pool of copies."""

import asyncio
import functools
import inspect
import math
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, get_args

from spicegym.concurrency import Worker, run_sync
from spicegym.env import (
    Env,
    Start,
    Step,
    TextEnv,
    legal_actions_of,
    source_of,
    split_of,
    task_key,
    text_start,
    turn_limit,
)
from spicegym.episode import Episode, Files, Turn, within_a_turns_limits
from spicegym.errors import ContextOverflowError, InfrastructureError, InputError, SpicegymError
from spicegym.factory import EnvFactory
from spicegym.model import Message, Model, Reply, Request, Sampling, following, playing
from spicegym.seeds import derive_seed
from spicegym.settings import PlaySettings
from spicegym.tasks import Split

_FIRST_RETRY_SECONDS = 0.1
_SECOND_LOOKS = 3


class HungError(InfrastructureError):
    """An environment missed its deadline."""


class Driver:
    """Awaits an environment whose hooks are `async`, and gives any other a thread of its own."""

    def __init__(self, env: Env, worker: Worker, timeout: float, split: str | None = None) -> None:
        self.env = env
        self._split = split if split in get_args(Split) else None
        self._worker = worker
        self._timeout = timeout

    @classmethod
    async def open(cls, factory: EnvFactory, timeout: float) -> "Driver":
        worker = Worker()
        return cls(await worker.call(factory), worker, timeout, factory.arguments.get("split"))

    def optional(self, name: str, default: Any = None) -> Any:
        """An attribute of the contract, which a plain environment need not have."""
        return getattr(self.env.unwrapped, name, default)

    @property
    def tools(self) -> list[dict[str, Any]]:
        """JSON schemas. A plain environment may use the name for something else."""
        tools = self.optional("tools")
        return (
            list(tools) if isinstance(tools, list | tuple) and all(isinstance(t, dict) for t in tools) else []
        )

    @property
    def split(self) -> str | None:
        """A plain environment may take the argument and not keep it."""
        return split_of(self.env) or self._split

    def cut_short(self) -> float:
        """End the episode from outside, and return any reward that it was holding back."""
        return self.env.unwrapped.pay_out() if isinstance(self.env.unwrapped, TextEnv) else 0.0

    async def reset(self, seed: int, task: int | None, options: Mapping[str, Any]) -> Start:
        arguments: dict[str, Any] = {"seed": seed}
        if options := dict(options) | ({} if task is None else {"task": task}):
            arguments["options"] = options
        return text_start(await self._call("reset", "begin", **arguments))

    async def step(self, action: str) -> Step:
        result = await self._call("step", "respond", action)
        if not (isinstance(result, tuple) and len(result) == 5 and isinstance(result[0], str)):
            raise InputError(
                f"step() must return (text, reward, terminated, truncated, info), but gave {result!r:.100}."
            )
        observation, reward, terminated, truncated, info = result
        if not math.isfinite(reward):
            raise InfrastructureError(f"The environment gave the reward {reward}.")
        return observation, float(reward), bool(terminated), bool(truncated), dict(info)

    def take_children(self) -> list[Episode]:
        return list(self.optional("take_children", list)())

    def take_files(self) -> Files:
        return within_a_turns_limits(self.optional("take_files", dict)())

    def close(self, wait: float = 0.0) -> None:
        """Close the environment once its last call has returned."""
        self._worker.close(self.env.close, wait)

    async def _call(self, method: str, hook: str, *arguments: Any, **keywords: Any) -> Any:
        env = self.env
        overridden = getattr(type(env), method) is not getattr(TextEnv, method)
        if isinstance(env, TextEnv) and not overridden and inspect.iscoroutinefunction(getattr(env, hook)):
            call = getattr(env, f"a{method}")(*arguments, **keywords)
        else:
            call = self._worker.call(functools.partial(getattr(env, method), *arguments, **keywords))
        deadline = asyncio.timeout(self._timeout)
        try:
            async with deadline:
                return await call
        except TimeoutError:
            if not deadline.expired():
                raise
            raise HungError(f"{method}() took over {self._timeout:g} s; step_timeout sets this.") from None


async def play(
    episode: Episode, env: Driver, model: Model, sampling: Sampling, seed: int, options: Mapping[str, Any]
) -> None:
    """Fill in `episode`, whose task and seed are set. `seed` fixes the model's samples."""
    observation, opening = await begin(episode, env, model, sampling, seed, options)
    messages: list[Message] = list(opening.messages)
    reply: Reply | None = None
    terminated = is_over = False
    while not is_over:
        messages += following(reply, observation, episode.turns[-1].tool_results if reply else ())
        request = replace(
            opening,
            messages=tuple(messages),
            seed=derive_seed(seed, len(episode.turns)),
            previous=reply,
            expert=env.optional("expert_action"),
        )
        try:
            reply = await model.reply(request)
        except ContextOverflowError:
            if not episode.turns:
                raise
            # The policy filled its own context, so it keeps the score that it has.
            episode.info["context_overflow"] = True
            episode.turns[-1].reward += env.cut_short()
            break
        observation, terminated, is_over = await take_turn(episode, env, observation, reply)
    finish(episode, observation, terminated)


async def begin(
    episode: Episode, env: Driver, model: Model, sampling: Sampling, seed: int, options: Mapping[str, Any]
) -> tuple[str, Request]:
    """The first observation, and what stays the same from request to request."""
    assert episode.seed is not None
    observation, info = await env.reset(episode.seed, episode.task, options)
    if episode.task is None and isinstance(info.get("task"), int):
        episode.task = info["task"]
    episode.role, episode.tools = str(env.optional("role", "agent")), env.tools
    episode.sampling, episode.hidden = sampling, str(env.optional("hidden") or "")
    episode.tool_manual = str(env.optional("tool_manual", ""))
    episode.split, episode.source = env.split, source_of(env.env)
    episode.task_key = task_key(env.env, observation)
    return observation, Request(
        tuple(env.optional("conversation_so_far", ())),
        sampling,
        seed,
        episode.tools,
        hidden=episode.hidden if model.reads_hidden else "",
        group=f"{episode.role}/{episode.group}/{episode.task}",
        tool_manual=episode.tool_manual,
    )


async def take_turn(episode: Episode, env: Driver, observation: str, reply: Reply) -> tuple[str, bool, bool]:
    """The next observation, whether the episode has terminated, and whether it is over in any way."""
    turn, legal = len(episode.turns), legal_actions_of(env.env)
    action = reply.with_thinking if env.optional("reads_thinking") else reply.action
    answer, reward, terminated, truncated, episode.info = await env.step(action)
    results = tuple(env.optional("tool_results", ())) if reply.tool_calls else ()
    more = {"files": env.take_files(), "legal_actions": legal, "tool_results": results}
    episode.turns.append(Turn.of(observation, reply, reward, action=action, **more))
    for child in env.take_children():
        child.group = f"{turn}/{child.group}"
        child.split, child.source = child.split or episode.split, child.source or episode.source
        child.task_key = child.task_key or episode.task_key
        episode.children.append(child)
    return answer, terminated, terminated or truncated or turn + 1 >= turn_limit(env.env)


def finish(episode: Episode, observation: str, terminated: bool) -> None:
    episode.last_observation, episode.truncated = observation, not terminated
    episode.info.setdefault("success", terminated and episode.reward >= 1)


Player = Callable[[Episode, Driver, Model, Sampling, int, Mapping[str, Any]], Awaitable[None]]
"""`play`, or what takes its place."""
Played = tuple[Episode, Exception | None]
"""An episode, and what made it fail."""


@dataclass(frozen=True)
class Assignment:
    """One episode to play."""

    group: str
    task: int | None
    seed: int
    member: int = 0
    options: Mapping[str, Any] = field(default_factory=dict, hash=False)
    """For `reset`, beside the task."""

    @property
    def key(self) -> tuple[str, int]:
        return self.group, self.member

    def blank(self) -> Episode:
        return Episode(self.group, task=self.task, seed=self.seed)


class Pool:
    def __init__(self, factory: EnvFactory, settings: PlaySettings) -> None:
        self._factory, self._settings, self._sampling = factory, settings, settings.sampling()
        self.player: Player = play
        self.idle: list[Driver] = []

    async def fill(self, count: int) -> None:
        # One at a time: the first copy may fill a cache for the rest, and no episode's timing depends on it.
        while len(self.idle) < count:
            self.idle.append(await self._open())

    async def play(self, assignment: Assignment, model: Model) -> Played:
        attempt = 0
        while True:
            episode = assignment.blank()
            try:
                await self._play_once(episode, assignment, model)
                return episode, None
            except Exception as error:
                bound_to_repeat = isinstance(error, ContextOverflowError | HungError)
                if isinstance(error, InputError) and not bound_to_repeat:
                    raise
                if bound_to_repeat or attempt == self._settings.retries:
                    return failed(episode, error)
            await asyncio.sleep(_FIRST_RETRY_SECONDS * 2**attempt)
            attempt += 1

    def close(self) -> None:
        while self.idle:
            self.idle.pop().close(wait=5)

    async def _open(self) -> Driver:
        return await Driver.open(self._factory, self._settings.step_timeout)

    async def _play_once(self, episode: Episode, assignment: Assignment, model: Model) -> None:
        member, seed = assignment.member, derive_seed(episode.seed, episode.group, assignment.member)
        env = self.idle.pop() if self.idle else await self._open()
        try:
            with playing(model, self._sampling):
                await self.player(episode, env, model, self._sampling, seed, assignment.options)
        except BaseException:
            env.close()  # Its state is unknown, so it is not used again.
            raise
        self.idle.append(env)
        for child in episode.children:
            child.group = f"{episode.group}/{member}/{child.group}"


def failed(episode: Episode, error: Exception) -> Played:
    episode.error, episode.info, episode.children = f"{type(error).__name__}: {error}", {}, []
    return episode, error


def portable(error: Exception) -> SpicegymError:
    """Another library's exception may not survive pickling."""
    if isinstance(error, SpicegymError) and len(error.args) == 1:
        return error
    return InfrastructureError(f"{type(error).__name__}: {error}")


Place = tuple[int | None, int]
"""A task and a seed."""


def opened(factory: EnvFactory, places: Sequence[Place], timeout: float) -> list[Episode]:
    """Open tasks without playing them. Each episode has only its prompt, or no turn if it failed to open."""

    async def open_all() -> list[Episode]:
        episodes, env = [Episode(task=task, seed=seed) for task, seed in places], None
        try:
            for episode, (task, seed) in zip(episodes, places, strict=True):
                env = env or await Driver.open(factory, timeout)
                try:
                    prompt, _ = await env.reset(seed, task, {})
                except InputError:
                    raise
                except Exception:  # Playing it will retry, and report what lasts.
                    env.close()
                    env = None
                else:
                    episode.turns, episode.split = [Turn(prompt, "", 0.0)], env.split
                    episode.task_key = task_key(env.env, prompt)
        finally:
            if env:
                env.close(wait=5)
        return episodes

    return run_sync(open_all())


def have_changed(factory: EnvFactory, keys: dict[Place, int], timeout: float) -> bool:
    """Whether any place now opens another task. An environment that ignores its seed cannot be told."""

    def differing(places: Sequence[Place]) -> dict[Place, int]:
        now = zip(places, opened(factory, places, timeout), strict=True)
        return {place: e.task_key for place, e in now if e.task_key and e.task_key != keys[place]}

    found = differing(list(keys))
    return bool(found) and all(differing(list(found)) == found for _ in range(_SECOND_LOOKS))


def is_bundled(factory: EnvFactory) -> bool:
    """Its tasks follow from its arguments, and from the files that those name."""
    inner = factory.arguments.get("env")
    wraps_own = callable(inner) or ":" in str(inner)
    return getattr(factory.creator, "__module__", "").startswith("spicegym.") and not wraps_own
