"""What the gateway adds to a model call, for one agent and for 64: `python -m experiments.gateway`.

The model is scripted. Each agent is a process that runs this file, whose conversation grows with each call.
"""

import asyncio
import http.client
import json
import os
import random
import shlex
import statistics
import sys
import time
from typing import Any

CALLS, WORDS_A_CALL = 20, 200


def be_agent() -> None:
    """Prints the time of each call, less the model's own, which its reply states."""
    task, added = sys.stdin.read(), []
    connection = http.client.HTTPConnection(os.environ["OPENAI_BASE_URL"].split("/")[2])
    headers = {"authorization": f"Bearer {os.environ['OPENAI_API_KEY']}"}
    messages: list[dict[str, str]] = []
    for _ in range(CALLS):
        messages.append({"role": "user", "content": task + " word" * WORDS_A_CALL})
        body, started = json.dumps({"messages": messages}), time.perf_counter()
        connection.request("POST", "/v1/chat/completions", body, headers)
        answer = connection.getresponse().read()
        took = time.perf_counter() - started
        messages.append(json.loads(answer)["choices"][0]["message"])
        added.append(took - float(messages[-1]["content"]))
    print(json.dumps(added))


def measure(agents: int) -> None:
    from spicegym import Outcome, TextEnv
    from spicegym.agents import Runner

    class Numbered(TextEnv):
        num_tasks = agents

        def begin(self, task: int) -> str:
            return f"task-{task}."

        def respond(self, action: str) -> Outcome:
            return Outcome(0.0)

    dice = random.Random(0)

    async def model(messages: Any) -> str:
        wait = dice.uniform(0.25, 0.75) if agents > 1 else 0.0
        await asyncio.sleep(wait)
        return f"{wait:f}"

    command = shlex.join([sys.executable, "-I", "-S", __file__, "--agent"])
    with Runner(Numbered, model, agent=command, concurrency=agents) as runner:
        episodes = [episode for (episode,) in runner.collect(agents)]
    added = sorted(1000 * each for episode in episodes for each in json.loads(episode.turns[0].action))
    calls = [(episode, call) for episode in episodes if episode.program for call in episode.program.calls]
    astray = sum(not call.messages[-1]["content"].startswith(f"task-{e.task}.") for e, call in calls)
    print(
        f"{agents} at once: median {statistics.median(added):.1f} ms, mean {statistics.fmean(added):.1f} ms, "
        f"99th percentile {added[len(added) * 99 // 100]:.0f} ms; {astray} of {len(calls)} calls astray"
    )


if __name__ == "__main__":
    if sys.argv[1:] == ["--agent"]:
        be_agent()
    else:
        measure(1)
        measure(64)
