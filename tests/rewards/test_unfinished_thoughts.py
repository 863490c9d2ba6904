"""A thought that never ends is private, and holds no answer."""

import asyncio
from types import SimpleNamespace

import gymnasium as gym
import pytest

from spicegym import InfrastructureError, llm
from spicegym.envs.speedrun.edits import ReplyError, read_script
from spicegym.envs.spice.proposal import read_proposal
from spicegym.envs.tools.challenge.proposal import read_proposal as read_task
from spicegym.envs.tools.retail.customers import answer_by_model
from spicegym.rewards.answers.finding import final_answer


def test_it_gives_no_answer_and_proposes_no_question():
    assert final_answer(r"<think>Perhaps \boxed{7}") == ""
    proposal = "\nQuestion: Who built it?\nAnswer: Ida Holm"
    assert read_proposal(f"<think>Hm.</think>{proposal}") and not read_proposal(f"<think>Hm.{proposal}")


def test_a_customers_is_not_said_to_the_agent():
    customer, visit = llm.load(lambda _: "<think>I must hide my order."), SimpleNamespace(instruction="")
    with pytest.raises(InfrastructureError, match="said nothing"):
        asyncio.run(answer_by_model(customer, visit, [], 0))


def test_it_holds_no_script_and_no_tool_task():
    script = "```python\nimport torch\n```"
    assert read_script(f"<think>Hm.</think>{script}", "") == "import torch\n"
    with pytest.raises(ReplyError):
        read_script(f"<think>Perhaps\n{script}", "")
    with gym.make("SelfChallenge-v0") as env:
        env.reset(seed=0)
        while not read_task(task := env.unwrapped.expert_action()):
            env.step(task)
    assert not read_task(f"<think>Perhaps\n{task}")
