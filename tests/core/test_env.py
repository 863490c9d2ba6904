import gymnasium as gym
import pytest
from hypothesis import given
from hypothesis import strategies as st

import spicegym
from spicegym.intervals import interval
from spicegym.spaces import UnicodeText

TEXTS = ["", "é漢🙂", "\x00 nul \x00", "\ud800", "long " * 20_000]


class Scores(spicegym.TextEnv):
    """The action is the score so far."""

    def begin(self, task):
        return "Go"

    def respond(self, action):
        return spicegym.Outcome(float(action), done=False)


class Echo(Scores):
    def respond(self, action):
        return spicegym.Outcome(0, action, done=False)


@given(st.lists(st.floats(-1, 1), min_size=1, max_size=8), st.booleans())
def test_steps_sum_to_the_last_score_so_no_loop_farms_reward(scores, step_rewards):
    env = Scores(max_turns=len(scores), step_rewards=step_rewards)
    env.reset(seed=0)
    steps = [env.step(str(score)) for score in scores]
    assert sum(step[1] for step in steps) == pytest.approx(scores[-1], abs=1e-12)
    assert [step[3] for step in steps] == [False] * (len(scores) - 1) + [True]
    with pytest.raises(gym.error.ResetNeeded):
        env.step("0")


def test_a_score_that_is_not_finite_is_an_error():
    env = Scores()
    env.reset()
    with pytest.raises(spicegym.InfrastructureError):
        env.step("nan")


def test_a_snapshot_restores_the_middle_of_an_episode():
    env = Scores()
    env.reset(seed=0)
    env.step("0.25")
    state = env.snapshot()
    env.step("0.9")
    env.restore(state)
    assert env.step("0.5")[1] == 0.25


def test_an_oversized_action_is_told_the_limit():
    env = Echo()
    env.reset()
    assert "1,000,000 characters" in env.step("x" * 1_000_001)[0]


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_any_text_crosses_shared_memory(context):
    class Local(spicegym.TextEnv):  # Defined here, so that it travels by value to a spawned worker.
        def begin(self, task):
            return "Go"

        def respond(self, action):
            return spicegym.Outcome(0, action, done=False)

    envs = gym.vector.AsyncVectorEnv([Local, Local], context=context)
    envs.reset(seed=0)
    pairs = list(zip(TEXTS, reversed(TEXTS), strict=True))
    assert [envs.step(pair)[0] for pair in pairs] == pairs
    envs.close()


def test_the_space_holds_all_text_and_samples_short_text():
    space = UnicodeText(seed=0)
    assert all(text in space for text in TEXTS) and b"bytes" not in space
    assert all(len(space.sample()) <= 64 for _ in range(20))


def test_intervals_match_wilsons_and_stay_sensible_at_the_ends():
    assert interval([1] * 30 + [0] * 70, range(100)) == pytest.approx((0.2189, 0.3958), abs=1e-4)
    assert interval([0] * 50, range(50)) == pytest.approx((0, 0.0713), abs=1e-4)
    assert interval([1] * 50, range(50)) == pytest.approx((0.9287, 1), abs=1e-4)
    assert interval([-2, 0, 2], range(3)) == pytest.approx((-4.968, 4.968), abs=1e-3)


@given(st.lists(st.sampled_from([0.0, 1.0]), min_size=2, max_size=30))
def test_repeating_each_task_does_not_narrow_an_interval(values):
    tasks = list(range(len(values)))
    assert interval(values * 5, tasks * 5) == pytest.approx(interval(values, tasks))
