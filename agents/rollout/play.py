"""Playing one episode."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from spicegym.agents.rollout.driver import Driver
from spicegym.env import legal_actions_of, source_of, task_key, turn_limit
from spicegym.episode import Episode, Turn
from spicegym.errors import ContextOverflowError
from spicegym.model import Message, Model, Reply, Request, Sampling, following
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
    episode.tool_manual = str(env.optional("tool_manual", ""))
    episode.split, episode.source = env.split, source_of(env.env)
    episode.task_key = task_key(env.env, observation)
    messages: list[Message] = list(env.optional("conversation_so_far", ()))
    # What stays the same from turn to turn.
    group = f"{episode.role}/{episode.group}/{episode.task}"
    opening = Request((), sampling, seed, episode.tools, group=group, tool_manual=episode.tool_manual)
    reply: Reply | None = None
    results: tuple[str, ...] = ()
    terminated = truncated = False
    for turn in range(turn_limit(env.env)):
        messages += following(reply, observation, results)
        request = replace(
            opening,
            messages=tuple(messages),
            seed=derive_seed(seed, turn),
            previous=reply,
            expert=env.optional("expert_action"),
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
        legal = legal_actions_of(env.env)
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
        observation = answer
        if terminated or truncated:
            break
    episode.last_observation, episode.truncated = observation, not terminated
    episode.info.setdefault("success", terminated and episode.reward >= 1)
