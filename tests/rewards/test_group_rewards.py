"""The formulas of J1, RLLM, ParaGator, HERO and AggLM, on worked examples."""

import itertools
import math
from random import Random
from statistics import fmean, pstdev

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from spicegym import Episode, InfrastructureError, InputError, Turn
from spicegym.agents import Hero, centred, normalised, pass_at_k
from spicegym.rewards.formulas import (
    banded,
    consistency,
    is_flip,
    matchups,
    mean_scores,
    score_order,
    spread_weight,
)
from spicegym.rewards.votes import answer_classes, answer_of, vote_credit


def close(values):
    return approx(values, abs=1e-4)


def test_consistency_pays_only_a_verdict_that_is_right_in_both_orders():
    first, swapped = "AABAB", "BABBA"
    rewards = consistency([v == "A" for v in first], [v == "B" for v in swapped])
    assert rewards == [1, 0, 0, 1, 0]
    assert fmean(map(is_flip, first, swapped)) == 0.4 and not is_flip(None, None)
    assert normalised(rewards) == close([1.2247, -0.8165, -0.8165, 1.2247, -0.8165])


def test_scores_must_be_strictly_in_order():
    assert score_order([8, 6.5, 7, 9, 5], [3, 6.5, 7.5, 2, 4.9]) == [1, 0, 0, 1, 1]
    assert score_order([None, 5], [0, None]) == [0, 0]


@pytest.mark.parametrize(("says_a", "chance"), [(10, 0), (8, 0.16), (5, 0.25)])
def test_a_blind_judge_is_consistent_by_luck(says_a, chance):
    first, swapped = zip(*itertools.product("A" * says_a + "B" * (10 - says_a), repeat=2), strict=True)
    assert fmean(consistency([v == "A" for v in first], [v == "B" for v in swapped])) == approx(chance)


def test_a_reply_earns_the_mean_of_its_scores():
    rewards = mean_scores(3, {(0, 1): (8, 6), (0, 2): (7, 9), (1, 2): (4, 8)})
    assert rewards == [7.5, 5, 8.5] and centred(rewards) == [0.5, -2, 1.5]
    assert mean_scores(2, {}) == [None, None]


@pytest.mark.parametrize(("matching", "calls"), [("pivot", 16), ("pairs", 28), ("triples", 56)])
def test_what_judging_eight_replies_costs(matching, calls):
    seen = matchups(8, matching, Random(0))
    assert len(seen) == calls and {member for call in seen for member in call} == set(range(8))
    assert {call[0] < call[1] for call in seen} == {True, False}


@pytest.mark.parametrize(
    ("right", "k", "expected"),
    [
        (1, 4, (0.5, -0.071429)),
        (2, 4, (0.214286, -0.071429)),
        (4, 4, (0.014286, -0.014286)),
        (5, 4, (0, 0)),
        (2, 1, (0.75, -0.25)),
    ],
)
def test_pass_at_k_advantages(right, k, expected):
    assert pass_at_k([1] * right + [0] * (8 - right), k) == close(
        [expected[0]] * right + [expected[1]] * (8 - right)
    )


def test_pass_at_k_is_the_mean_over_the_subsets_that_hold_a_reply():
    for count in range(2, 9):
        for k, right in itertools.product(range(1, count + 1), range(count + 1)):
            rewards = [1.0] * right + [0.0] * (count - right)
            wins = {
                subset: max(rewards[i] for i in subset) for subset in itertools.combinations(range(count), k)
            }
            usual = fmean(wins.values())
            expected = [
                fmean(won - usual for subset, won in wins.items() if i in subset) for i in range(count)
            ]
            found = pass_at_k(rewards, k)
            assert found == close(expected) and sum(found) == close(0)
            assert [bool(value) for value in found] == [abs(value) > 1e-9 for value in expected]


def test_pass_at_k_refuses_other_rewards_and_survives_a_thinned_group():
    with pytest.raises(InputError, match="0 or 1"):
        pass_at_k([0, 0.5, 1], 2)
    assert pass_at_k([0, 1], 4) == [0, 0]


def group_of(right, scores):
    return [
        Episode(turns=[Turn("?", str(score), float(won))], info={"success": bool(won)})
        for won, score in zip(right, scores, strict=True)
    ]


def as_written(prompt, reply):
    return float(reply)


def test_heros_bands_and_weight():
    right, scores = [1, 1, 0, 0, 0], [2, 4, 5, 1, 3]
    assert banded(right, scores, 0.1, 0.1) == close([0.9, 1.1, 0.1, -0.1, 0])
    assert spread_weight(pstdev(scores), 1, 0.5, 2, 5) == close(1.8321)
    assert spread_weight(3, 3, 0.5, 2, 5) == 1.25 and spread_weight(0, 1e9, 0.5, 2, 5) == 0.5
    assert banded([1, 0, 0], [7, 2, 2], 0.1, 0.1) == close([0.9, -0.1, -0.1])
    hero, group = Hero(as_written), group_of(right, scores)
    hero.observe([group])
    hero.usual_spread = 1
    assert hero(group) == close([1.6489, 2.0153, 0.1832, -0.1832, 0])
    assert normalised(hero(group)) == close([1.0040, 1.4056, -0.6024, -1.0040, -0.8032])


def test_a_group_that_is_all_wrong_follows_the_reward_model_alone():
    rewards = banded([0] * 4, [-3, -1, -2, 1], 0.1, 0.1)
    assert rewards == close([-0.1, 0, -0.05, 0.1])
    assert centred(rewards) == close([-0.0875, 0.0125, -0.0375, 0.1125])
    assert normalised(rewards) == close([-1.1832, 0.1690, -0.5071, 1.5213])


@given(st.lists(st.tuples(st.booleans(), st.floats(-1e6, 1e6)), min_size=2, max_size=8))
def test_no_score_lifts_a_wrong_reply_over_a_right_one(replies):
    right, scores = zip(*replies, strict=True)
    rewards = list(zip(right, banded(right, scores, 0.49, 0.49), strict=True))
    assert all(high > low for won, high in rewards if won for other, low in rewards if not other)


def test_the_usual_spread_starts_at_the_first_batch_and_then_moves_slowly():
    hero = Hero(as_written)
    hero.observe([group_of([0, 0], [0, 2]), group_of([0, 0], [0, 6]), [Episode(error="lost")]])
    assert hero.usual_spread == 2
    hero(group_of([0, 1], [0, 24]))
    assert hero.usual_spread == approx(3)


def test_hero_refuses_bands_that_overlap_and_scores_that_are_not_numbers():
    with pytest.raises(InputError, match="alpha"):
        Hero(as_written, alpha=0.5, beta=0.5)
    with pytest.raises(InfrastructureError, match="nan"):
        Hero(as_written)(group_of([0, 1], [1, math.nan]))


@pytest.mark.parametrize(
    ("answers", "gold", "credit"),
    [
        ([12, 12, 12, 7, 7, 9, 12, 5], 12, 1),
        ([12, 12, 12, 7, 7, 9, 12, 5], 7, 0),
        ([3, 3, 4, 4, 5, 6, 7, 8], 4, 0.5),
    ],
)
def test_a_votes_credit(answers, gold, credit):
    assert vote_credit(answer_classes(list(map(str, answers))), [a == gold for a in answers]) == credit


def test_a_vote_loses_a_right_minority_that_the_pool_holds():
    credit = held = 0.0
    for pool in itertools.combinations_with_replacement("012", 8):
        counts = [pool.count(answer) for answer in "012"]
        chance = math.factorial(8) * math.prod(
            p**n / math.factorial(n) for p, n in zip((0.3, 0.5, 0.2), counts, strict=True)
        )
        credit += chance * vote_credit(answer_classes(pool), [answer == "0" for answer in pool])
        held += chance * ("0" in pool)
    assert (credit, held) == close((0.2289, 0.9424))


def test_votes_are_for_what_an_answer_means():
    replies = [
        r"\boxed{7}",
        "",
        r"So \boxed{0.5}",
        r"<think>7</think>\boxed{\frac{1}{2}}",
        "<think>7",
        "x < 3",
        "x > 3",
    ]
    assert answer_classes(list(map(answer_of, replies))) == [[2, 3], [0], [5], [6]]
    assert answer_of("Surely the first. [[A]]") == answer_of("[[a]], as it is short.") == "A"
