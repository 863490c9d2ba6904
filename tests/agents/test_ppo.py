import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from spicegym import Episode, InputError, Outcome, TextEnv, Turn, llm
from spicegym.agents import PPO, Runner
from spicegym.agents.learners.advantages import gae
from spicegym.agents.learners.ppo import ValueHead, _by_reply
from spicegym.episode import ModelCall, ProgramRun
from spicegym.llm.local.scoring import score_plainly
from spicegym.model import Tokens


class PaidLater(TextEnv):
    """Only the first reply counts, by its share of letters. The second step pays for it."""

    def begin(self, task):
        self.first = None
        return "Write letters."

    def respond(self, action):
        if self.first is None:
            self.first = action
            return Outcome(0.0, "Go on.", done=False)
        return Outcome(sum(c.isascii() and c.isalpha() for c in self.first) / max(len(self.first), 1))


def episode(model, *steps):
    """Each step is a prompt and its reward."""
    samples = ((Tokens(prompt, (4, 5), (), 1.0, 0, model.identity), reward) for prompt, reward in steps)
    turns = []
    for tokens, reward in samples:
        logprobs = tuple(score_plainly(model.network, tokens).tolist())
        turns.append(Turn("", "", reward, tokens=Tokens(**vars(tokens) | {"logprobs": logprobs})))
    return Episode(turns=turns)


@pytest.mark.parametrize(
    ("discount", "gae_lambda", "expected"),
    [
        # The TD errors are 0 + 0.9 * 0.6 - 0.5 = 0.04, 0.2 + 0.9 * 0.8 - 0.6 = 0.32, and 1 - 0.8 = 0.2.
        (0.9, 0.0, [0.04, 0.32, 0.2]),
        (0.9, 0.5, [0.04 + 0.45 * 0.41, 0.32 + 0.45 * 0.2, 0.2]),
        (1.0, 1.0, [1.2 - 0.5, 1.2 - 0.6, 1 - 0.8]),
    ],
)
def test_gae_matches_worked_vectors(discount, gae_lambda, expected):
    assert gae([0, 0.2, 1], [0.5, 0.6, 0.8], discount, gae_lambda) == pytest.approx(expected)


@given(st.lists(st.tuples(st.floats(-2, 2), st.floats(-2, 2)), min_size=1, max_size=6), st.floats(0, 1))
def test_at_a_lambda_of_one_gae_is_the_discounted_return_less_the_value(steps, discount):
    rewards, values = zip(*steps, strict=True)
    returns = [sum(discount**n * r for n, r in enumerate(rewards[start:])) for start in range(len(steps))]
    expected = [total - value for total, value in zip(returns, values, strict=True)]
    assert gae(rewards, values, discount, 1) == pytest.approx(expected, abs=1e-9)


def test_a_programs_reply_gets_what_was_paid_until_its_next_one():
    calls = [ModelCall(turn, None, [], "") for turn in (0, 0, 2, None)]
    assert _by_reply(Episode(program=ProgramRun(calls)), [1, 2, 4]) == [0, 3, 4]


def test_the_value_head_tells_states_apart_and_follows_a_change():
    head, states = ValueHead(), torch.tensor([[3.0, 1.0], [1.0, 3.0]]).repeat(20, 1)
    for returns in ([1.0, 0.0], [0.2, 0.7]):
        for _ in range(20):
            head.fit(states, torch.tensor(returns).repeat(20))
        assert head(states[:2]).tolist() == pytest.approx(returns, abs=0.02)


@pytest.mark.parametrize("architecture", ["llama", "bloom"])
def test_each_turn_is_credited_by_gae_until_its_reward_is_expected(tiny, architecture):
    model, given = llm.load(tiny(architecture), precision="fp32"), []
    options = {"advantage": lambda batch: given.append(batch) or batch, "micro_batch_tokens": 4}
    learner = PPO(model, learning_rate=0.0, discount=0.5, gae_lambda=0.5, length_scale=2, **options)
    groups = [[episode(model, ((1, 2), 0), ((1, 2, 4, 5, 9), 1))], [episode(model, ((7, 8, 3), 0))]] * 4
    first, *_, last = (learner.step(groups) for _ in range(12))
    assert given[0] == [0.25, 1, 0] * 4 and first["loss"] == pytest.approx(-1.25 / 2)
    assert first["value_loss"] == pytest.approx((0.25**2 + 1) / 3)
    assert max(map(abs, given[-1])) < 0.05 and last["value_loss"] < 0.002


def test_it_learns_from_a_late_reward_with_one_episode_a_task(tiny):
    model = llm.load(tiny(), precision="fp32")
    runner = Runner(PaidLater, model, max_new_tokens=3)
    learner, rewards, clipped = PPO(model, learning_rate=0.01, updates_per_step=2), [], 0
    for _ in range(14):
        groups = runner.collect(tasks=16, group_size=1)
        clipped += learner.step(groups)["clip_share"]
        rewards.append(sum(played.reward for (played,) in groups) / 16)
    assert sum(rewards[-3:]) / 3 > sum(rewards[:3]) / 3 + 0.25 and clipped


def test_a_step_whose_episodes_all_failed_changes_nothing(tiny):
    learner = PPO(llm.load(tiny(), precision="fp32"))
    assert learner.step([[Episode(error="The sandbox is down.")]])["trained_tokens"] == 0
    assert learner.model.version == 0


@pytest.mark.parametrize("bad", [{"discount": 1.5}, {"gae_lambda": -1}, {"step_weight": 1}])
def test_options_that_cannot_work_are_refused(bad):
    with pytest.raises(InputError, match=next(iter(bad))):
        PPO(None, **bad)
