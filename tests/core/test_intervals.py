import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from experiments.coverage import REGIMES, Sources, coverage
from spicegym.intervals import Estimate, difference_interval, interval, sign_flip_test, weighted_sum

shares = st.integers(0, 20).map(lambda n: n / 20)


@pytest.mark.parametrize(
    "name",
    [
        "Success, 16 tasks",
        "Success, 10 tasks × 8, correlation 0.4",
        "Partial credit, 16 tasks",
        "Rewards of either sign, 20 tasks × 4",
        "Log-normal tokens, 8 tasks",
        "Paired difference, 32 tasks",
    ],
)
def test_intervals_hold_the_truth_93_to_97_percent_of_the_time(name):
    assert 0.93 <= coverage(REGIMES[name], runs=1500) <= 0.97


@pytest.mark.parametrize(
    "sources", [Sources(4, 25, 0.7), Sources(20, 5, 0.3), Sources(10, 10, 0.7, is_uneven=True)], ids=str
)
def test_intervals_hold_the_truth_where_tasks_share_a_source(sources):
    assert 0.93 <= coverage(sources.success, runs=1000) <= 0.98
    assert coverage(lambda rng: sources.success(rng, by_source=False), runs=200) < 0.9


def test_the_paired_test_has_5_percent_false_positives_where_tasks_share_a_source():
    sources = Sources(8, 25, 0.3)
    assert 0.025 <= sources.false_positives(runs=600) <= 0.07
    assert sources.false_positives(runs=100, by_source=False) > 0.3


@given(st.lists(st.tuples(shares, st.integers(0, 5)), min_size=1, max_size=30))
def test_a_shares_interval_holds_its_mean_has_width_and_mirrors(pairs):
    values, tasks = zip(*pairs, strict=True)
    low, high = interval(values, tasks)
    assert 0 <= low <= sum(values) / len(values) + 1e-12 <= high + 2e-12 and low < high <= 1
    assert interval([1 - value for value in values], tasks) == pytest.approx((1 - high, 1 - low), abs=1e-6)


def test_at_the_ends_only_more_tasks_narrow_an_interval():
    assert interval([0] * 200, [n // 4 for n in range(200)]) == pytest.approx((0, 0.0713), abs=1e-4)
    assert interval([0.1 + 0.2 + 0.7000000000000002] * 50, range(50)) == pytest.approx((0.9287, 1), abs=1e-4)


@given(st.lists(st.tuples(shares, shares), min_size=1, max_size=30))
def test_a_differences_interval_holds_its_mean_and_has_width(pairs):
    first, second = zip(*pairs, strict=True)
    low, high = difference_interval(first, second, range(len(pairs)))
    assert -1 <= low <= (sum(second) - sum(first)) / len(pairs) + 1e-12 <= high + 2e-12 and low < high <= 1


@pytest.mark.parametrize("gains", [[3, -1, 2, 5, 0, 4], [1, 1, 1, -1, 1], [2, -2], [1, 2, -3], [7], [0, 0]])
def test_the_p_value_is_the_share_of_sign_flips_that_are_as_extreme(gains):
    sums = [abs(sum(flipped)) for flipped in itertools.product(*((gain, -gain) for gain in gains))]
    assert sign_flip_test(gains) == pytest.approx(sum(each >= abs(sum(gains)) for each in sums) / len(sums))


def test_margins_add_in_squares_on_each_side():
    total = weighted_sum([Estimate(0, (0, 0.6)), Estimate(0.2, (0.1, 1))], [0.5, 0.5])
    assert (total.mean, *total.ci95) == pytest.approx((0.1, 0.05, 0.6))
