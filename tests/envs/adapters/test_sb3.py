import runpy
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

from spicegym import InputError
from spicegym.envs.adapters.sb3 import ACTION_FEATURES, PAGE_FEATURES, SB3Wrapper, describe


class Doors(gym.Env):
    """A plain environment, unlike the shop in its words and its layout."""

    doors = ("north", "south", "east")

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.order = [str(door) for door in self.np_random.permutation(self.doors)]
        self.right = self.doors[self.np_random.integers(3)]
        return f"The way out is {self.right}.", {}

    def legal_actions(self):
        return [f"go {door}" for door in self.order]

    def step(self, action):
        return "", float(action == f"go {self.right}"), True, False, {}


@pytest.mark.filterwarnings("error", "ignore::ResourceWarning")
@pytest.mark.parametrize(
    ("env_id", "arguments"), [("Shop-v0", {}), ("Shop-v0", {"level": 3}), ("DreamGym-v0", {})]
)
def test_passes_sb3s_checker(env_id, arguments):
    from stable_baselines3.common.env_checker import check_env

    env = SB3Wrapper(gym.make(env_id, **arguments))
    check_env(env)
    assert np.array_equal(gym.make(env.spec).reset(seed=1)[0], env.reset(seed=1)[0])


def test_numbers_count_round_the_legal_actions():
    env = SB3Wrapper(Doors(), max_actions=5)
    for number in (0, np.int64(1), np.array(2), 3, 4):
        env.reset(seed=0)
        assert env.action_masks().tolist() == [True, True, True, False, False]
        assert env.step(number)[4]["action"] == env.unwrapped.legal_actions()[number % 3]
    with pytest.raises(gym.error.ResetNeeded):
        env.step(0)


def test_features_relate_an_action_and_its_line_to_the_task():
    vector = describe(
        "Get the red key", "red key (7)\nold key (8)", ["take 7", "take 8", "take red"], ["take 8"], 4
    )
    assert vector[PAGE_FEATURES:].reshape(4, ACTION_FEATURES)[:, :6].tolist() == [
        [1, 0, 0, 1, 0, 1],
        [1, 1, 0, 0.5, 0, 0],
        [1, 0, 1, 0.5, 1, 0],
        [0, 0, 0, 0, 0, 0],
    ]


def test_an_observation_depends_on_the_visible_text_alone():
    env = SB3Wrapper(gym.make("Shop-v0"))
    task = env.reset(seed=0)[1]["text"]
    observation, *_, info = env.step(0)
    actions = env.unwrapped.actions_on(task, info["text"])
    assert np.array_equal(observation, describe(task, info["text"], actions, [info["action"]], 16))


def test_bad_input():
    with pytest.raises(InputError, match="lists no legal actions"):
        SB3Wrapper(gym.make("Principia-Math-v0"))
    with pytest.raises(InputError, match="Raise max_actions from 2"):
        SB3Wrapper(Doors(), max_actions=2).reset()
    env = SB3Wrapper(Doors())
    env.reset()
    with pytest.raises(InputError, match="from 0 to 15"):
        env.step(16)


def test_ppo_learns_an_environment_that_is_no_shop():
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy

    envs = make_vec_env(lambda: SB3Wrapper(Doors(), max_actions=3), n_envs=16, seed=0)
    agent = PPO("MlpPolicy", envs, n_steps=16, batch_size=256, ent_coef=0.01, seed=0).learn(5000)
    assert evaluate_policy(agent, envs, 96)[0] > 0.9


def test_the_example_runs(capsys):
    runpy.run_path(Path(__file__).parents[3] / "examples" / "ppo_shop.py")["main"](1)
    assert "PPO: success" in capsys.readouterr().out


@pytest.mark.parametrize(("task", "action"), [("Buy men’s shoes", "mens"), ("我要红色的鞋", "红色")])
def test_an_action_has_the_tasks_words_whatever_the_apostrophe_or_script(task, action):
    row = describe(task, "", [action], [], slots=1)[PAGE_FEATURES:]
    assert row[2] == 1
