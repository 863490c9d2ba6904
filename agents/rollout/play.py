"""Playing one episode."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from spicegym.agents.rollout.driver import Driver
from spicegym.envs.actions import legal_actions_of
from spicegym.episodes import Episode, Turn
from spicegym.errors import ContextOverflowError
from spicegym.factory import turn_limit
from spicegym.model import Model, Reply, Request, Sampling
from spicegym.seeds import derive_seed


async def play(
    episode: Episode, env: Driver, model: Model, sampling: Sampling, seed: int, options: Mapping[str, Any]
) -> None:
    """Fill in `episode`, whose task and seed are set. `seed` fixes the model's samples."""
    assert episode.seed is not None
    observation, info = await env.reset(episode.seed, episode.task, options)
    if episode.task is None and isinstance(info.get("task"), int):
        episode.task = info["task"]
    episode.role, episode.tools = str(env.optional("role", "agent")), env.tools
    episode.sampling, episode.hidden = sampling, str(env.optional("hidden") or "")
    messages: list[dict[str, str]] = list(env.optional("conversation_so_far", ()))
    group = f"{episode.role}/{episode.group}/{episode.task}"
    reply: Reply | None = None
    terminated = truncated = False
    for turn in range(turn_limit(env.env)):
        messages.append({"role": "user", "content": observation})
        expert = env.optional("expert_action")
        request = Request(
            tuple(messages), sampling, derive_seed(seed, turn), episode.tools, reply, expert, group=group
        )
        if model.reads_hidden:
            request = replace(request, hidden=episode.hidden)
        try:
            reply = await model.reply(request)
        except ContextOverflowError:
            if turn == 0:
                raise
            # The policy filled its own context, so it keeps the score that it has.
            episode.info["context_overflow"] = True
            episode.turns[-1].reward += env.cut_short()
            break
        messages.append({"role": "assistant", "content": reply.text})
        legal = legal_actions_of(env.env)
        following, reward, terminated, truncated, episode.info = await env.step(reply.text)
        files = env.take_files()
        episode.turns.append(
            Turn(observation, reply.text, reward, reply.cut_off, reply.tokens, files, legal, reply.usage)
        )
        for child in env.take_children():
            child.group = f"{turn}/{child.group}"
            episode.children.append(child)
        observation = following
        if terminated or truncated:
            break
    episode.last_observation, episode.truncated = observation, not terminated
    episode.info.setdefault("success", terminated and episode.reward >= 1)
