"""Self-Improving Pretraining's ranking, and thinking mid-training's check of a teacher."""

import asyncio
import json
import re
from random import Random

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from spicegym import Episode, Turn
from spicegym.agents import centred, normalised
from spicegym.agents.learners.dpo import preference_loss
from spicegym.agents.pretraining import candidates
from spicegym.agents.pretraining.thoughts import only_adds_thoughts
from spicegym.rewards.formulas import matchups, win_shares
from spicegym.rewards.judges.judge import Judge


def entrant(text, role="rollout", **info):
    return Episode(role=role, turns=[Turn("The prefix", text, 0.0)], info={"quality": 0.5, **info})


def by_number(messages):
    """Each reply is its own score. A comparison with "?" in it gets no verdict."""
    replies = re.findall(r"^reply (.): (.*)", messages[-1]["content"], re.MULTILINE)
    return " ".join(f"<score_{label}>{json.loads(text)}</score_{label}>" for label, text in replies)


def ranked(group, judge=by_number, matching="pairs"):
    ranking = asyncio.run(candidates.rank(group, judge and Judge(judge), matching))
    candidates.mark(group, ranking)
    return ranking


def test_win_rates_and_factuality_choose_the_worked_pair():
    assert ranked([entrant(text) for text in "7529"]).scores == pytest.approx([2 / 3, 1 / 3, 0, 1])
    group = [entrant(text, factuality=f) for text, f in zip("7529", (1, 0.5, 0.5, 0), strict=True)]
    assert ranked(group).scores == pytest.approx([1.6667, 0.8333, 0.5, 1.0], abs=1e-4)
    assert candidates.chosen_and_rejected(group) == [(group[0], group[2])]
    assert [len(matchups(count, "pairs", Random(0))) for count in (16, 17, 5)] == [120, 136, 10]


def test_the_dpo_loss_and_the_advantages_have_the_worked_values():
    chosen, rejected = torch.tensor(-200.0 + 205), torch.tensor(-180.0 + 176)
    assert preference_loss(chosen, rejected, 0.1).item() == pytest.approx(0.3412, abs=1e-4)
    assert centred([1, 0, 0, 0]) == [0.75, -0.25, -0.25, -0.25]
    assert normalised([1, 0, 0, 0]) == pytest.approx([1.7321, -0.5774, -0.5774, -0.5774], abs=1e-4)


@given(st.lists(st.integers(0, 3), min_size=2, max_size=8))
def test_win_shares_keep_the_order_and_average_a_half(scores):
    shares = win_shares(scores)
    assert sum(shares) == pytest.approx(len(scores) / 2)
    assert [a > scores[0] for a in scores] == [a > shares[0] for a in shares]


@pytest.mark.parametrize("matching", ["pairs", "triples"])
def test_the_suffix_wins_a_tie_and_a_tie_of_all_teaches_nothing(matching):
    group = [entrant("9"), entrant("9", "rewrite"), entrant("9", "suffix"), entrant("1")]
    ranked(group, matching=matching)
    assert candidates.chosen_and_rejected(group) == [(group[2], group[3])]
    ranked(tied := [entrant("5"), entrant("5", "suffix")], matching=matching)
    assert not candidates.chosen_and_rejected(tied)


def test_worthless_text_loses_whatever_the_judge_says_and_the_rules_rank_without_one():
    assert ranked([entrant("9", quality=0.0), entrant("1")]).scores == [0, 1]
    assert ranked([entrant("9", quality=q) for q in (0.2, 0.9, 0.4)], judge=None).scores == [0, 1, 0.5]


def test_a_comparison_reads_the_text_before_a_thought():
    assert ranked([entrant("9 <think>1</think>"), entrant("5")]).scores == [1, 0]


def test_a_candidate_without_a_readable_verdict_is_unscored_and_never_rejected():
    group = [entrant(text) for text in "3?6"]
    ranking = ranked(group)
    assert ranking.scores == [0, None, 1] and len(ranking.causes) == 2
    assert "did not give one verdict" in group[1].error and group[0].info["rejected"]


@pytest.mark.parametrize(
    ("annotated", "is_kept"),
    [
        ("One. <think>a\nb</think> Two.<think>c</think>", True),
        ("One. Two.", False),
        ("One. <think> </think> Two.", False),
        ("One. <think>a</think> Three.", False),
        ("Sure: One. <think>a</think> Two.", False),
        ("One. <think>a</think>", False),
        ("One. <think>a <think>b</think> Two.", False),
    ],
)
def test_a_teacher_may_only_add_thoughts(annotated, is_kept):
    assert only_adds_thoughts(annotated, "One. Two.") == is_kept
