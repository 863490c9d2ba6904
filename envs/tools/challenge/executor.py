"""A model's try at a task that has just been written."""

import functools

from spicegym.concurrency import Worker
from spicegym.envs.tools.attempt import Attempt
from spicegym.envs.tools.env import ToolEnv
from spicegym.envs.tools.reference import Reference
from spicegym.envs.tools.tasks import ToolTask
from spicegym.envs.tools.workspace import Workspace
from spicegym.episodes import Episode, Turn
from spicegym.errors import ContextOverflowError
from spicegym.model import Message, Model, Reply, Request
from spicegym.seeds import derive_seed


async def execute(model: Model, env: ToolEnv, task: ToolTask, reference: Reference, seed: int) -> Episode:
    """It sees what it would see in `env`: the tools and the instruction."""
    tools = [tool.schema for tool in env.world.tools.values()]
    episode = Episode("task", "executor", seed=seed, truncated=True, tools=tools, sampling=model.sampling)
    messages: list[Message] = []
    reply: Reply | None = None
    worker = Worker()  # Code must not run on the loop that batches the model's calls.
    with Workspace(env.world, env.sandbox) as workspace:
        attempt = Attempt(task, reference, workspace, env.code)
        observation = attempt.open()
        while episode.truncated and len(episode.turns) < env.max_turns:
            messages.append({"role": "user", "content": observation})
            try:
                turn_seed = derive_seed(seed, len(messages))
                reply = await model.reply(Request(tuple(messages), model.sampling, turn_seed, tools, reply))
            except ContextOverflowError:
                break  # The challenger or the executor filled it, so it is a failed try.
            messages.append({"role": "assistant", "content": reply.text})
            outcome = await worker.call(functools.partial(attempt.act, reply.text))
            episode.turns.append(Turn(observation, reply.text, outcome.score, reply.cut_off, reply.tokens))
            observation, episode.truncated = outcome.observation, not outcome.done
    episode.last_observation, episode.info = observation, {"success": episode.reward == 1}
    return episode
