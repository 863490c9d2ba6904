import itertools
import json
import math
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from spicegym import Episode, InputError, Turn, llm
from spicegym.agents import DPO, GRPO, BestOfN, Critic, Runner
from spicegym.agents.learners import critic as critics
from spicegym.agents.learners import dpo, learner
from spicegym.agents.learners.critic import turn_advantage
from spicegym.agents.learners.dpo import preference_loss
from spicegym.agents.learners.pairs import brevity_pairs, drawn_pairs, margin_pairs, success_pairs
from spicegym.benchmarks import evaluate
from spicegym.llm.local.prefix_tree import PrefixTree, partition_sets
from spicegym.model import Model, Reply
from support import Letters, Secret, save_tiny_model


@pytest.fixture
def model(tiny):
    return llm.load(tiny(), precision="fp32")


def played(reward, *actions, hidden="", success=False):
    turns = [Turn(f"Turn {n}", action, 0.0) for n, action in enumerate(actions or ["x"])]
    turns[-1].reward = reward
    return Episode("group", turns=turns, hidden=hidden, info={"success": success})


def rewards(pairs):
    return [(chosen.reward, rejected.reward) for chosen, rejected in pairs]


def test_the_formulas_match_the_published_vectors():
    own, reference = torch.tensor([-1, -0.5, -2]), torch.tensor([-1.2, -1, -1.9])
    assert turn_advantage(own, reference).item() == pytest.approx(0.2)
    chosen, rejected = torch.tensor([0.2, 0.4, 0.3]).sum(), torch.tensor([0.1, -0.3]).sum()
    assert preference_loss(chosen, rejected, 0.1).item() == pytest.approx(0.639659, abs=1e-6)


@pytest.mark.parametrize(
    ("kind", "nll_weight", "chosen", "rejected", "expected"),
    [
        (DPO, 0.0, [(-10, -12, 5)], [(-11, -10, 3)], 0.554355),
        (DPO, 0.01, [(-10, -12, 5)], [(-11, -10, 3)], 0.574355),
        # Turn advantages of 0.2, 0.4 and 0.3, against 0.1 and -0.3.
        (
            critics.CriticLearner,
            0.0,
            [(-1, -1.4, 2), (-1, -2.2, 3), (-1, -2.2, 4)],
            [(-1, -1.5, 5), (-3, -1.2, 6)],
            0.639659,
        ),
    ],
)
def test_the_learners_give_the_published_losses(
    model, monkeypatch, kind, nll_weight, chosen, rejected, expected
):
    """Each turn is (summed log-probability, the reference's, tokens). Its length tells it apart."""
    by_length = {turn[2]: turn for turn in chosen + rejected}

    def given_values(column):
        return lambda _, samples, *budget: [
            torch.full((n,), by_length[n][column] / n, requires_grad=True)
            for n in (len(s.reply) for s in samples)
        ]

    monkeypatch.setattr(learner, "score", given_values(0))
    monkeypatch.setattr(dpo, "score_all", given_values(1))
    group = [played(r, *("x" * (n - 1) for *_, n in side)) for r, side in ((1, chosen), (0, rejected))]
    assert kind(model, nll_weight=nll_weight).step([group])["loss"] == pytest.approx(expected, abs=1e-6)


def test_a_success_is_paired_with_each_lower_score_and_a_task_without_one_gives_no_pair():
    group = [played(0.5), played(1, success=True), played(1, success=True), played(0)]
    assert rewards(success_pairs(group)) == [(1, 0.5), (1, 0)]
    assert all(chosen is group[1] for chosen, _ in success_pairs(group))
    assert success_pairs([played(0.5), played(0)]) == []


def test_the_shortest_success_also_beats_longer_ones():
    slow, quick, alike = (played(1, *"abc"[:turns], success=True) for turns in (3, 2, 2))
    failure = played(0, "x")
    pairs = brevity_pairs([slow, quick, failure, alike])
    assert [tuple(map(id, pair)) for pair in pairs] == [(id(quick), id(failure)), (id(quick), id(slow))]
    assert brevity_pairs([failure, played(0.5)]) == []


def test_a_margin_is_met_exactly_and_rounding_is_no_difference():
    assert rewards(margin_pairs([played(0.3), played(0.2), played(0.25)], 0.1)) == [(0.3, 0.2)]
    assert margin_pairs([played(0.1 + 0.2), played(0.3)]) == []


@given(st.lists(st.integers(0, 6), max_size=16), st.integers(0, 99))
def test_drawn_pairs_take_the_chosen_from_the_better_half(values, seed):
    group, ranked = [played(value) for value in values], sorted(values)
    pairs = rewards(drawn_pairs(group, 4, 99, seed))
    assert pairs == rewards(drawn_pairs(group, 4, 99, seed))
    assert all(chosen == ranked[-1] for chosen, _ in rewards(drawn_pairs(group, 4, 1, seed)))
    assert rewards(drawn_pairs(group, 4, 99, seed, margin=2)) == [p for p in pairs if p[0] - p[1] >= 2]
    floored = rewards(drawn_pairs(group, 4, 99, seed, floor=5))
    assert all(chosen >= 5 for chosen, _ in floored) and (max(values, default=0) >= 5 or not floored)
    half = len(values) // 2
    assert all(chosen >= ranked[-half] and ranked[half - 1] >= other < chosen for chosen, other in pairs)
    assert len(pairs) == 4 or not half or ranked[-half] == ranked[half - 1]


sequences = st.lists(st.integers(0, 2), min_size=1, max_size=6).map(tuple)


@given(st.lists(st.lists(sequences, min_size=1, max_size=3), max_size=8), st.integers(1, 20))
def test_sets_stay_whole_and_only_a_lone_one_passes_the_budget(sets, budget):
    batches = partition_sets(sets, budget)
    assert sorted(itertools.chain(*batches)) == list(range(len(sets)))
    for batch in batches:
        assert len(batch) == 1 or len(PrefixTree([s for index in batch for s in sets[index]])) <= budget


@pytest.mark.parametrize("architecture", ["llama", "bloom"])
def test_dpo_starts_at_log_2_learns_the_order_and_ignores_how_it_is_batched(tiny, architecture):
    groups = [[played(1, "ask", "yes"), played(0.5, "ask", "no"), played(0, "guess")], [played(0), played(0)]]
    runs = []
    for budget in (1, 1024):
        model = llm.load(tiny(architecture), precision="fp32")
        own = DPO(model, learning_rate=3e-3, nll_weight=0.0, micro_batch_tokens=budget)
        runs.append([own.step(groups) for _ in range(6)])
    assert runs[0][0]["loss"] == pytest.approx(math.log(2), abs=1e-5) and runs[0][0]["pairs"] == 3
    assert runs[0][-1]["pairs_in_order"] == 1 and runs[0][-1]["loss"] < 0.5
    assert runs[0][0]["grad_norm"] == pytest.approx(runs[1][0]["grad_norm"], rel=1e-4)


def test_an_episode_that_failed_is_in_no_pair(model):
    broken = replace(played(0), error="The sandbox was lost.")
    assert DPO(model).step([[played(1), broken]])["pairs"] == 0 == model.version


def train_critic(folder, start, sees_hidden=True):
    """The right reply is the hidden letter, so only a critic that reads it can tell."""
    model = llm.load(start, precision="fp32")
    own = critics.CriticLearner(model, sees_hidden=sees_hidden, learning_rate=3e-3, beta=1.0)
    for _ in range(60):
        own.step([[played(float(said == letter), said, hidden=letter) for said in "ab"] for letter in "ab"])
    model.save(folder / critics.WEIGHTS)
    (folder / critics.DESCRIPTION).write_text(json.dumps(critics.description(folder, start, sees_hidden)))
    return folder


@pytest.fixture(scope="module")
def critic_run(tiny, tmp_path_factory):
    return train_critic(tmp_path_factory.mktemp("run"), tiny())


def test_only_a_critic_that_sees_the_hidden_text_can_use_it(critic_run, tiny, tmp_path):
    episodes = [played(0, said, hidden=letter) for letter in "ab" for said in "ab"]
    (aa,), (ab,), (ba,), (bb,) = Critic(critic_run).score(episodes)
    assert aa > ab and bb > ba
    blind = Critic(train_critic(tmp_path, tiny(), sees_hidden=False)).score(episodes)
    assert blind[:2] == blind[2:]


class Coin(Model):
    name = "coin"

    def __init__(self):
        self.requests = []

    async def reply(self, request):
        self.requests.append(request)
        return Reply("ab"[request.seed % 2])


class Always(Critic):
    def __init__(self):
        self.seen = []

    def score_replies(self, replies):
        self.seen += [request.hidden for request, _ in replies]
        return [float(reply.text == request.hidden[-1]) for request, reply in replies]


def test_best_of_n_plays_the_critics_choice_and_the_policy_sees_no_hidden_text():
    alone, policy, critic = Coin(), Coin(), Always()
    assert 0.2 < evaluate(Secret, alone, episodes=40).success_rate < 0.8
    assert evaluate(Secret, BestOfN(policy, critic, 16), episodes=40).success_rate == 1
    assert set(critic.seen) == {"The secret is a", "The secret is b"}
    assert not any(
        request.hidden or "secret" in str(request.chat()) for request in alone.requests + policy.requests
    )
    assert {request.sampling.temperature for request in policy.requests} == {0, 1}


def test_evaluate_takes_a_critic_by_its_folder(critic_run):
    policy = Coin()
    evaluate(Secret, policy, episodes=2, critic=str(critic_run / "critic"), best_of=3)
    assert len(policy.requests) == 6
    with pytest.raises(InputError, match="go together"):
        evaluate(Secret, policy, best_of=3)


def test_a_critic_that_reads_hidden_text_refuses_an_environment_without_any(critic_run):
    with pytest.raises(InputError, match="has none"):
        evaluate(Letters, Coin(), critic=str(critic_run), best_of=2)
    with pytest.raises(InputError, match="has none"):
        Critic(critic_run).score([played(0)])


def test_a_critics_advantages_give_grpo_a_gradient_where_rewards_are_equal(model, critic_run):
    (group,) = Runner(Secret, model, max_new_tokens=4).collect(1, 4)
    equal = {"transform": lambda group: [0.0] * len(group), "step_weight": 1.0}
    assert not GRPO(model, step_rewards=lambda g: [[0.0]] * 4, **equal).step([group])["grad_norm"]
    assert GRPO(model, step_rewards=Critic(critic_run).score, **equal).step([group])["grad_norm"] > 0


def test_a_turn_past_the_critics_context_gets_no_opinion(tmp_path):
    start = save_tiny_model(tmp_path / "start", max_position_embeddings=100)
    (turns,) = Critic(train_critic(tmp_path, start)).score([played(0, "b" * 60, "a", hidden="a")])
    assert turns[0] != 0 == turns[1]


@pytest.mark.parametrize(
    ("text", "message"),
    [(None, "holds no critic"), ("{", "damaged"), ("[]", "damaged"), ('{"format": 2}', "Upgrade")],
)
def test_a_folder_without_a_whole_critic_is_refused(tmp_path, text, message):
    if text:
        (tmp_path / "critic.json").write_text(text)
    with pytest.raises(InputError, match=message):
        Critic(tmp_path)
