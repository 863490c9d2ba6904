"""The published filters and selectors, on worked examples."""

import itertools
import operator
from collections import Counter
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spicegym.concurrency import run_sync
from spicegym.llm.small_models import LanguageModel
from spicegym.recipes.data import cot_self_instruct, natural_reasoning, natural_thoughts, principia, rewire
from spicegym.recipes.data.autodata import parent_chances
from spicegym.recipes.data.rewire import prose_quality


@pytest.mark.parametrize(
    ("votes", "is_consistent", "label"),
    [
        ("12 12 12 7 9 5 - 3", True, None),
        ("7 7 7 7 7 12 12 9", False, "7"),
        ("12 12 12 12 7 7 7 7", False, None),
        ("12 12 12 12 - - - -", True, "12"),
        ("- -", False, None),
    ],
)
def test_the_consistency_filters(votes, is_consistent, label):
    votes = [None if vote == "-" else vote for vote in votes.split()]
    assert cot_self_instruct.answer_consistency("12", votes, operator.eq) is is_consistent
    assert cot_self_instruct.self_consistency(votes, operator.eq) == label


def test_rip():
    worst, best = [0.6, 0.2, 0.5, 0.1, 0.7, 0.4], [0.8, 0.9, 0.9, 0.2, 0.8, 0.7]
    assert cot_self_instruct.rip_minimum(worst, 0.5) == [0, 2, 4]
    assert cot_self_instruct.rip(worst, best, [120, 40, 200, 150, 60, 90], 0.5) == [0]
    assert cot_self_instruct.rip_minimum([0.3] * 3, 0.5) == [0, 1, 2]
    assert cot_self_instruct.chosen_reply([0.9, 0.85, 0.5, 0.1], [300, 180, 90, 400]) == 1


def test_one_axis_fails_a_document_whatever_its_total():
    assert natural_reasoning.passes_every_axis((1, 1, 0.5, 0.5))
    assert not natural_reasoning.passes_every_axis((2, 0, 2, 3))


def test_self_scores_pick_a_pair_unless_the_best_is_doubted():
    scores = [natural_reasoning.self_score(*chances) for chances in ((0.6, 0.2), (0.3, 0.5), (0.1, 0.8))]
    assert scores == pytest.approx([1.0986, -0.5108, -2.0794], abs=1e-4)
    assert natural_reasoning.preference_pair(scores) == (0, 2)
    assert natural_reasoning.preference_pair(scores[1:]) is None


def test_a_vote_cuts_the_verdicts_that_break_transitivity():
    assert principia.transitive_majority(4, [(0, 1), (0, 3)]) == []
    pairs = [pair for pair in itertools.combinations(range(6), 2) if pair != (0, 1)]
    assert principia.transitive_majority(8, [*pairs, (5, 6)]) == [0, 1, 2, 3, 4, 5]


@given(st.lists(st.integers(0, 2), min_size=1, max_size=9))
def test_a_vote_on_consistent_verdicts_is_a_plain_majority(answers):
    pairs = [(i, j) for i, j in itertools.combinations(range(len(answers)), 2) if answers[i] == answers[j]]
    majority = [i for i, answer in enumerate(answers) if 2 * answers.count(answer) > len(answers)]
    assert principia.transitive_majority(len(answers), pairs) == majority


def test_traces_are_drawn_in_proportion_to_a_power_of_their_length():
    weights = [natural_thoughts.length_weight(tokens) for tokens in (1000, 2500, 5000, 8000)]
    assert weights == pytest.approx([0.0179, 0.1768, 1.0, 3.2382], abs=1e-4)
    rng = Random(0)
    firsts = Counter(natural_thoughts.weighted_order(weights, rng)[0] for _ in range(4000))
    assert [firsts[i] / 4000 for i in range(4)] == pytest.approx([0.0040, 0.0399, 0.2256, 0.7305], abs=0.02)


def test_a_varied_trace_has_four_to_eight_distinct_strategies():
    settings = natural_thoughts.Settings()
    varied = [
        natural_thoughts.is_varied(tags, settings.min_strategies, settings.max_strategies)
        for tags in ("abc", "aabbcc", "abcd", "abcdefghi")
    ]
    assert varied == [0, 0, 1, 0]


def test_a_balanced_draw_takes_one_of_each_subject_first_and_stops_at_either_budget():
    subjects = "aaaaaabbc"
    order = natural_thoughts.balanced_order(subjects, Random(0))
    assert sorted(subjects[place] for place in order[:3]) == ["a", "b", "c"]
    assert natural_thoughts.within_budget([2, 0, 1], [5, 1, 4], None, 9) == [2, 0]
    assert natural_thoughts.within_budget([2, 0, 1], [5, 1, 4], None, 8) == [2]
    assert natural_thoughts.within_budget([2, 0, 1], [5, 1, 4], 1, 100) == [2]


def test_the_best_fifth_of_raw_and_of_rewritten_text():
    raw = [0.9, 0.1, 0.2, 0.8, 0.3, 0.05, 0.4, 0.15, 0.25, 0.35]
    rewritten = [0.7, 0.95, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.05, 0.15]
    for scores, best in ((raw, {0, 3}), (rewritten, {0, 1}), ([0.5] * 10, {0, 1})):
        records = [{"id": number, "quality": score} for number, score in enumerate(scores)]
        assert rewire.top(records, rewire.share_of(10, 0.2)) == best
    assert rewire.share_of(100, 0.07) == 7 and rewire.share_of(3, 0.1) == 1


def test_the_chances_of_being_a_parent():
    assert parent_chances([0.62, 0.70, 0.80]) == pytest.approx([0.1078, 0.2399, 0.6522], abs=1e-4)


def test_each_kind_of_damage_lowers_the_quality_of_prose():
    clean = "The harbour was built in 1872. Ships came to it from the north, and left with wool and salt."
    typos = clean.replace("harbour", "hrbuor").replace("north", "nrotth")
    jumbled = "The in built 1872 was harbour. Ships the from it to and north came, with salt and left wool."
    sound = run_sync(prose_quality(clean, LanguageModel()))
    for damaged in (
        jumbled,
        typos,
        f"Home | Log in | Cart\n{clean.lower()}",
        clean.upper(),
        "Buy it now. " * 6,
        "",
    ):
        assert run_sync(prose_quality(damaged, LanguageModel())) < sound / 2, damaged
