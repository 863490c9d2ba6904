import itertools
import math
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from spicegym import Episode, InputError, Turn, llm
from spicegym.agents import GRPO, SFT, Runner, centred, clipped_loss, normalised
from spicegym.agents.learners.advantages import turn_advantages
from spicegym.agents.learners.grpo import kl_penalty
from spicegym.llm.local.loading import open_module
from spicegym.llm.local.scoring import score, score_plainly
from spicegym.model import Tokens
from support import Letters, same_tensors

MARKS = [1, 0, 0, 1, 1, 0, 0, 0]


@pytest.fixture
def model(tiny):
    return llm.load(tiny(), precision="fp32")


def turn(model, reply, reward, prompt=(1, 2, 3), ratios=None):
    """With `ratios`, it is as if older weights had sampled it."""
    tokens = Tokens(tuple(prompt), tuple(reply), (), 1.0, -1 if ratios else model.version, model.identity)
    logprobs = score_plainly(model.network, tokens).detach() - torch.tensor(ratios or [1.0]).log()
    return Turn("", "", reward, tokens=replace(tokens, logprobs=tuple(logprobs.tolist())))


def episode(model, reply, reward, **options):
    return Episode(turns=[turn(model, reply, reward, **options)])


def gradient(model, groups, **options):
    """The gradient of one step, which is not applied."""
    learner, found = GRPO(model, learning_rate=0.0, max_grad_norm=1e9, **options), []
    parameters = model.weights.tensors.values()
    learner.optimizer.register_step_pre_hook(
        lambda *_: found.extend(p.grad.flatten().clone() for p in parameters)
    )
    learner.step(groups)
    model.version = 0
    return torch.cat(found) if found else torch.zeros(())


def test_advantages_match_the_published_vectors():
    assert centred(MARKS)[:2] == pytest.approx([0.625, -0.375])
    assert normalised(MARKS)[:2] == pytest.approx([1.290994, -0.774597], abs=1e-6)
    expected = [0.558371, 0.380949, -0.397692, -0.541629]
    assert centred([1.0, 0.822578, 0.043937, -0.1]) == pytest.approx(expected, abs=1e-6)


def test_step_weight_adds_each_turns_own_reward():
    steps = [[0.5, 0.5], [0, 0, 0]]
    assert turn_advantages([0.5, -0.5], steps, 1) == [pytest.approx([0.8] * 2), pytest.approx([-0.7] * 3)]
    assert turn_advantages([0.5, -0.5], steps, 0) == [[0.5] * 2, [-0.5] * 3]


@given(st.floats(-100, 100), st.integers(1, 20))
def test_equal_rewards_give_exactly_zero(reward, count):
    assert centred([reward] * count) == normalised([reward] * count) == [0.0] * count


def test_rewards_that_differ_by_rounding_alone_give_zero():
    assert normalised([0.1 + 0.2, 0.3]) == [0.0, 0.0]


@given(st.lists(st.integers(-50, 50), min_size=2, max_size=12, unique=True))
def test_normalised_advantages_have_mean_0_and_variance_1(rewards):
    advantages = normalised(rewards)
    assert sum(advantages) == pytest.approx(0, abs=1e-9)
    assert sum(a * a for a in advantages) == pytest.approx(len(rewards))


def test_token_losses_match_the_published_vectors():
    def surrogate(ratios, advantage):
        return (-clipped_loss(torch.tensor(ratios).log(), torch.zeros(len(ratios)), advantage)).tolist()

    assert surrogate([1.0, 1.5], 0.5) == pytest.approx([0.5, 0.6])
    assert surrogate([0.5, 1.1, 1.0], -0.5) == pytest.approx([-0.4, -0.55, -0.5])
    assert kl_penalty(torch.tensor(0.2), torch.tensor(0.0)).item() == pytest.approx(0.018731, abs=1e-6)


@pytest.mark.parametrize(("length_scale", "expected"), [(4, 0.04375), (None, -0.033333)])
def test_the_learners_loss_matches_the_published_vectors(model, length_scale, expected):
    def with_published_ratios(logprobs, old_logprobs, advantage):
        ratios = torch.tensor([1.0, 1.5] if advantage > 0 else [0.5, 1.1, 1.0])
        return clipped_loss(logprobs, old_logprobs - ratios.log(), advantage)

    group = [episode(model, [4, 5], 1, ratios=[1, 1]), episode(model, [6, 7, 8], 0, ratios=[1, 1, 1])]
    learner = GRPO(model, length_scale=length_scale, loss=with_published_ratios)
    assert learner.step([group])["loss"] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("cap", [2.0, 4.0])
def test_a_stale_token_is_weighted_by_its_capped_ratio(model, cap):
    group = [episode(model, [4, 5], 1, ratios=[1.0, 3.0]), episode(model, [6, 7], 0, ratios=[0.25, 1.0])]
    metrics = GRPO(model, length_scale=1, importance_cap=cap).step([group])
    assert metrics["loss"] == pytest.approx(-0.5 * (1 + min(3, cap) - 0.25 - 1) / 2, abs=1e-5)
    assert metrics["logprob_gap"] == pytest.approx(torch.tensor(12.0).log().item() / 4, abs=1e-5)


@pytest.mark.parametrize("length_scale", [16, None])
def test_every_micro_batch_split_gives_one_gradient_and_an_empty_row_changes_nothing(model, length_scale):
    groups = [[episode(model, range(n, 3 * n), n % 3, prompt=[g] * 9) for n in range(1, 6)] for g in (1, 2)]
    whole = gradient(model, groups, length_scale=length_scale, micro_batch_tokens=10_000)
    assert whole.norm() > 0
    for budget in (1, 30, 45):
        split = gradient(model, groups, length_scale=length_scale, micro_batch_tokens=budget)
        torch.testing.assert_close(split, whole)
    groups[0].append(Episode(turns=[]))
    torch.testing.assert_close(gradient(model, groups, length_scale=length_scale), whole)


def test_a_failed_episode_leaves_the_others_as_if_it_had_not_been_there(model):
    group = [episode(model, [n, n], n / 4) for n in range(1, 4)]
    failed = replace(episode(model, [9], 0.0), error="the judge is down")
    assert gradient(model, [[*group, failed]]).equal(gradient(model, [group]))


def test_a_batch_of_equal_rewards_is_counted_and_changes_no_weight(model):
    learner = GRPO(model, advantage=normalised, learning_rate=0.1)
    learner.step([[episode(model, [4], 1), episode(model, [5], 0)]])  # Momentum must not carry on either.
    before = {name: tensor.clone() for name, tensor in model.weights.tensors.items()}
    metrics = learner.step([[episode(model, [n], 0.2) for n in range(3)]] * 2)
    assert metrics["skipped_groups"] == 2 and all(map(math.isfinite, metrics.values()))
    assert same_tensors(model.weights.tensors, before)


@pytest.mark.parametrize("length_scale", [16, None])
def test_splitting_an_episode_into_more_turns_changes_nothing(model, length_scale):
    other, whole = episode(model, [9, 9], 0), episode(model, [4, 5, 6], 1)
    split = Episode(turns=[turn(model, [4], 0.25), turn(model, [5, 6], 0.75, prompt=(1, 2, 3, 4))])
    torch.testing.assert_close(
        *(gradient(model, [[e, other]], length_scale=length_scale) for e in (whole, split))
    )


def test_the_expected_update_is_the_gradient_of_expected_reward_when_the_policy_chooses_when_to_stop(model):
    # Token 0 stops and any other goes on, for at most two turns. Two tokens stand in for the vocabulary.
    model.network.config.vocab_size = 2
    model.network.module.lm_head.register_forward_hook(lambda _, __, logits: logits[..., :2])
    outcomes = [
        Episode(turns=[turn(model, [0], 0.3)]),
        Episode(turns=[turn(model, [1], 0.0), turn(model, [0], 1.0, prompt=(1, 2, 3, 1, 7))]),
        Episode(turns=[turn(model, [1], 0.0), turn(model, [1], -0.5, prompt=(1, 2, 3, 1, 7))]),
    ]
    chances = [torch.cat(score(model.network, [t.tokens for t in e.turns])).sum().exp() for e in outcomes]
    assert sum(chances).item() == pytest.approx(1)
    objective = sum(chance * e.reward for chance, e in zip(chances, outcomes, strict=True))
    ascent = torch.cat(
        [g.flatten() for g in torch.autograd.grad(objective, list(model.weights.tensors.values()))]
    )
    expected = sum(
        (chances[i] * chances[j]).item() * gradient(model, [[outcomes[i], outcomes[j]]], length_scale=1)
        for i, j in itertools.product(range(3), repeat=2)
    )
    # A baseline that includes the episode itself scales the update by (G - 1) / G.
    torch.testing.assert_close(-expected, ascent / 2, atol=1e-5, rtol=1e-3)


def test_kl_is_zero_at_the_start_then_grows_and_needs_no_reference_when_off(model):
    def equal():
        return [[episode(model, [4, 5], 1), episode(model, [6], 1)]]

    assert GRPO(model, kl_weight=1, learning_rate=0.0).step(equal())["loss"] == pytest.approx(0, abs=1e-9)
    plain = GRPO(model, learning_rate=0.01)
    plain.step([[episode(model, [4, 5], 1), episode(model, [6], 0)]])
    assert "_reference" not in vars(plain)
    assert GRPO(model, kl_weight=1, length_scale=1).step(equal())["loss"] > 0.01


def test_clipping_stops_further_updates_on_one_batch(model):
    group = [episode(model, [4], 1), episode(model, [5], 0)]
    metrics = GRPO(model, learning_rate=0.01, updates_per_step=4, length_scale=1).step([group])
    assert metrics["grad_norm"] == 0 and metrics["loss"] == pytest.approx(-0.1)


def test_another_models_samples_are_not_trained_on(tiny, model):
    other = llm.load(tiny())
    theirs = [episode(other, [4], 1), episode(other, [5], 0)]
    ours = [episode(model, [6], 1), episode(model, [7], 0)]
    assert gradient(model, [ours, theirs]).equal(gradient(model, [ours]))
    with pytest.raises(InputError, match="played none"):
        GRPO(model).step([theirs])


def test_a_transform_and_an_advantage_can_be_replaced(model):
    group = [episode(model, [4], 1), episode(model, [5], 0)]
    flipped = gradient(model, [group], transform=lambda group: [-e.reward for e in group])
    torch.testing.assert_close(flipped, -gradient(model, [group]))
    with pytest.raises(InputError, match="finite advantages"):
        GRPO(model, advantage=lambda rewards: [math.nan] * 2).step([group])


@pytest.mark.parametrize("lora_rank", [0, 4])
def test_grpo_learns_a_two_turn_task_from_the_very_ids_that_it_sampled(tiny, lora_rank):
    model = llm.load(tiny(), precision="fp32", lora_rank=lora_rank)
    runner = Runner(Letters, model, max_new_tokens=6, temperature=0.6)
    learner = GRPO(model, learning_rate=0.01)
    rewards = []
    for _ in range(30):
        groups = runner.collect(tasks=2, group_size=8)
        assert learner.step(groups)["logprob_gap"] < 1e-4
        rewards.append(sum(e.reward for group in groups for e in group) / 16)
    first, second = (t.tokens for t in groups[0][0].turns)
    assert second.prompt[: len(first.prompt) + 5] == first.prompt + first.reply[:5]
    assert sum(rewards[-3:]) / 3 > sum(rewards[:3]) / 3 + 0.2


def test_sft_teaches_the_experts_action_and_to_stop(model):
    groups, learner = Runner(Letters, "expert", system_prompt="Hi").collect(6), SFT(model, learning_rate=0.02)
    for _ in range(40):
        learner.step(groups)
    played = Runner(Letters, model, temperature=0, max_new_tokens=8, system_prompt="Hi").collect(1)[0][0]
    assert [t.action for t in played.turns] == ["abc", "abc"] and not played.cut_off


@pytest.mark.parametrize("architecture", ["llama", "gemma3_text", "gpt2"])
def test_a_learners_shortcuts_give_the_gradient_of_the_untouched_model(tiny, architecture):
    model = llm.load(tiny(architecture), precision="fp32")
    replies = [(4, 5, 6), (4, 7), (8, 8, 9)]
    group = [episode(model, reply, reward) for reply, reward in zip(replies, (1, 0, 0), strict=True)]
    untouched = open_module(tiny(architecture), "fp32").eval()
    for reply, advantage in zip(replies, centred([1, 0, 0]), strict=True):
        logprobs = untouched(torch.tensor([(1, 2, 3, *reply)])).logits[0, 2:-1].log_softmax(-1)
        (-advantage * logprobs[range(len(reply)), reply].sum() / 3).backward()
    expected = torch.cat([parameter.grad.flatten() for parameter in untouched.parameters()])
    for budget in (1, 1024):
        found = gradient(model, [group], length_scale=1, micro_batch_tokens=budget)
        torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-3)


def test_samples_come_from_the_weights_of_the_last_update(model):
    runner, learner = Runner(Letters, model, max_new_tokens=8), GRPO(model, learning_rate=0.05)
    steps = [learner.step(runner.collect(2, 4)) for _ in range(3)]
    assert all(step["grad_norm"] > 0 and step["logprob_gap"] < 1e-4 for step in steps)
