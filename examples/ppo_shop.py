"""PPO from stable-baselines3 in the shop: python examples/ppo_shop.py [STEPS] [SEED] [LEVEL]"""

import sys
import time
from collections.abc import Callable
from statistics import fmean
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

from spicegym.envs.adapters.sb3 import SB3Wrapper
from spicegym.intervals import interval


def shop(level: int, split: str) -> SB3Wrapper:
    return SB3Wrapper(gym.make("spicegym:Shop-v0", level=level, split=split))


def train(steps: int, seed: int, level: int) -> PPO:
    envs = make_vec_env(lambda: shop(level, "train"), n_envs=16, seed=seed)
    agent = PPO(
        "MlpPolicy",
        envs,
        n_steps=64,
        batch_size=256,
        n_epochs=5,
        learning_rate=1e-3,
        ent_coef=0.01,
        seed=seed,
    )
    return agent.learn(steps)


def report(name: str, env: SB3Wrapper, choose: Callable[[np.ndarray], Any]) -> None:
    """Play each task once."""
    tasks, scores, successes = range(env.get_wrapper_attr("num_tasks")), [], []
    sources = []
    for task in tasks:
        (observation, info), score, ended = env.reset(seed=0, options={"task": task}), 0.0, False
        while not ended:
            observation, reward, terminated, truncated, info = env.step(choose(observation))
            score, ended = score + float(reward), terminated or truncated
        scores.append(score)
        sources.append(env.get_wrapper_attr("task_source"))
        successes.append(float(info["success"]))
    for figure, values in (("success", successes), ("reward", scores)):
        low, high = interval(values, sources)
        print(f"{name}: {figure} {fmean(values):.3f} ({low:.3f} to {high:.3f}) on {len(tasks)} tasks")


def main(steps: int = 50_000, seed: int = 0, level: int = 1) -> None:
    torch.set_num_threads(1)  # For so small a network, a second thread only adds waiting.
    started = time.perf_counter()
    agent = train(steps, seed, level)
    print(f"trained for {agent.num_timesteps:,} steps in {time.perf_counter() - started:.0f} s")
    held_out, dice = shop(level, "test"), np.random.default_rng(seed)
    report("random", held_out, lambda _: dice.integers(held_out.action_masks().sum()))
    report("PPO", held_out, lambda observation: agent.predict(observation, deterministic=True)[0])


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
