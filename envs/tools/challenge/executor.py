"""A model's try at a task that has just been written."""

import functools
from dataclasses import replace

from spicegym.concurrency import Worker
from spicegym.envs.tools.attempt import Attempt
from spicegym.envs.tools.env import ToolEnv
from spicegym.envs.tools.reference import Reference
from spicegym.envs.tools.tasks import ToolTask
from spicegym.envs.tools.workspace import Workspace
from spicegym.episode import Episode, Turn
from spicegym.errors import ContextOverflowError
from spicegym.model import Message, Model, Reply, Request, following
from spicegym.seeds import derive_seed


async def execute(model: Model, env: ToolEnv, task: ToolTask, reference: Reference, seed: int) -> Episode:
    """It sees what it would see in `env`: the tools and the instruction."""
    tools = [tool.schema for tool in env.world.tools.values()]
    episode = Episode("task", "executor", seed=seed, truncated=True, tools=tools, sampling=model.sampling)
    messages: list[Message] = []
    reply: Reply | None = None
    results: tuple[str, ...] = ()
    worker = Worker()  # Code must not run on the loop that batches the model's calls.
    with Workspace(env.world, env.sandbox) as workspace:
        attempt = Attempt(task, reference, workspace, env.code)
        observation, episode.tool_manual = attempt.open(), attempt.tool_manual
        while episode.truncated and len(episode.turns) < env.max_turns:
            messages += following(reply, observation, results)
            request = Request(tuple(messages), model.sampling, derive_seed(seed, 2 * len(episode.turns) + 1))
            try:
                reply = await model.reply(
                    replace(request, tools=tools, previous=reply, tool_manual=episode.tool_manual)
                )
            except ContextOverflowError:
                break  # The challenger or the executor filled it, so it is a failed try.
            outcome = await worker.call(functools.partial(attempt.act, reply.action))
            results = tuple(outcome.tool_results) if reply.tool_calls else ()
            episode.turns.append(Turn.of(observation, reply, outcome.score, tool_results=results))
            observation, episode.truncated = outcome.observation, not outcome.done
    episode.last_observation, episode.info = observation, {"success": episode.reward == 1}
    return episode
