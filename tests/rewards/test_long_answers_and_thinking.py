"""The formulas of the factuality reward and of OptimalThinkingBench."""

from statistics import fmean

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spicegym import Episode, InputError, Turn
from spicegym.envs.thinking.figures import figures
from spicegym.model import Usage
from spicegym.rewards.formulas import auc_oaa, f1, factuality_terms, oaa, raw_precision

CORRECT, TOKENS = [True, True, False, True], [0, 250, 100, 1200]


def near(value):
    return pytest.approx(value, abs=1e-4)


def test_the_factuality_rewards_known_values():
    assert [sum(factuality_terms(8, 10, True, w)) for w in (0, 0.01, 0.1)] == near([0.8273, 0.8492, 1.0470])
    counts = [(0, 0), (0, 5), (1, 1), (3, 3), (8, 10)]
    assert [sum(factuality_terms(*pair, False, 0)) for pair in counts] == near([0, 0, 0.5, 0.75, 0.7273])
    assert [raw_precision(*pair) for pair in counts] == [0, 0, 1, 1, 0.8]
    with pytest.raises(InputError, match="supported"):
        factuality_terms(3, 2, False)


def test_the_formula_alone_prefers_padding():
    assert [sum(factuality_terms(20, 20, False, w)) for w in (0, 0.1)] == near([0.9524, 1.2568])


def test_the_thinking_metrics_known_values():
    assert [oaa(CORRECT, TOKENS, t) for t in (0, 1, 250, 251, 1000)] == [0, 0.25, 0.25, 0.5, 0.5]
    assert auc_oaa(CORRECT, TOKENS) == 0.4375
    assert [f1(0.4375, 0.6), f1(83.3, 57.9), f1(0, 0)] == near([0.5060, 68.3154, 0])
    assert auc_oaa([True, False], [100, 1900]) == 0.45


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 40)), min_size=1, max_size=8), st.integers(1, 30))
def test_the_closed_form_is_the_area_under_oaa(samples, t_max):
    correct, tokens = zip(*samples, strict=True)
    assert auc_oaa(correct, tokens, t_max) == near(fmean(oaa(correct, tokens, t + 1) for t in range(t_max)))


def answered(half, rows, part="math", sampled=None, count="reply"):
    info = {"half": half, "part": part, "count": count, "counted_by": "estimated", "t_max": 1000}
    turns = [Turn("", "", 0, usage=sampled and Usage(1, sampled))]
    return [
        Episode(task=task, turns=turns, info=info | {"success": bool(right), "tokens": tokens})
        for task, (right, tokens) in enumerate(rows)
    ]


def test_the_figures_join_the_halves_and_weigh_their_parts_alike():
    easy = answered("easy", zip(CORRECT, TOKENS, strict=True))
    hard = answered("hard", [(1, 5000)]) + answered("hard", [(1, 9)] + [(0, 9)] * 4, "general")
    found = {name: estimate.mean for name, estimate in figures(easy + hard).items()}
    wanted = {"f1": 0.5060, "auc_oaa": 0.4375, "oaa@250": 0.25, "oaa@1000": 0.5, "hard_accuracy": 0.6}
    assert {name: found[name] for name in wanted} == near(wanted)
    assert "f1" not in figures(easy) and set(figures(hard)) == {
        "hard_accuracy",
        "hard_estimated_reply_tokens",
    }


def test_thinking_that_a_server_strips_from_the_text_is_counted():
    assert figures(answered("easy", [(1, 5)], sampled=600))["easy_sampled_tokens"].mean == 600
    assert figures(answered("easy", [(1, 5)], sampled=600))["auc_oaa"].mean == 0.4
    assert figures(answered("easy", [(1, 5)], sampled=600, count="thinking"))["auc_oaa"].mean == 0.995


def test_the_interval_of_f1_holds_the_truth_and_is_not_empty_at_zero():
    dice, truth, held = np.random.default_rng(0), f1(0.5 * 0.8, 0.1), []
    for _ in range(100):
        easy = answered("easy", zip(dice.random(40) < 0.5, dice.integers(0, 401, 40), strict=True))
        hard = answered("hard", [(right, 1) for right in dice.random(40) < 0.1])
        low, high = figures(easy + hard)["f1"].ci95
        held.append(low <= truth <= high)
    assert 0.9 <= fmean(held) < 1
    low, high = figures(answered("easy", [(0, 1)] * 20) + answered("hard", [(0, 1)] * 20))["f1"].ci95
    assert low == 0 and 0.05 < high < 0.2
