import pytest

from spicegym import InputError
from spicegym.benchmarks import compare, evaluate
from support import Letters, Plain, parrot


@pytest.fixture
def knowing(tasks, tmp_path):
    """`knowing(numbers)` is the folder of an agent that gets those tasks right."""

    def play(numbers, **settings):
        def agent(messages):
            number = messages[0]["content"].split()[2]
            return number if int(number) in numbers else "no"

        out = tmp_path / f"{numbers}{settings}"
        evaluate("SPICE-Corpus-v0", agent, env_args=tasks, out=out, **settings)
        return out

    return play


def test_pairing_gives_mcnemars_exact_test(knowing):
    first, second = knowing(range(3)), knowing(range(1, 10))
    result = compare(first, second)
    assert (result.tasks, result.better, result.worse, result.left_out) == (10, 7, 1, 0)
    assert (result.success.first, result.success.second) == pytest.approx((0.3, 0.9))
    assert result.reward.p_value == pytest.approx(2 * (1 + 8) / 2**8)
    low, high = result.reward.ci95
    assert compare(second, first).reward.ci95 == pytest.approx((-high, -low)) and low < 0.6 < high


def test_repeating_each_task_adds_no_evidence(knowing):
    once = compare(knowing(range(3)), knowing(range(7)))
    assert compare(knowing(range(3), samples=3), knowing(range(7), samples=3)) == once
    rounds = compare(knowing(range(3), episodes=20), knowing(range(7), episodes=20))
    assert rounds.reward.p_value == once.reward.p_value == 2 / 2**4


def test_a_run_does_not_differ_from_itself_but_the_interval_has_width(knowing):
    run = knowing(range(5))
    change = compare(run, run).reward
    assert (change.difference, change.p_value) == (0, 1) and change.ci95[0] < -0.1 < 0.1 < change.ci95[1]


def test_a_new_run_pairs_with_an_old_one_and_errors_are_left_out(old_run, run):
    evaluate(Letters, "expert", episodes=4, out=run)
    result = compare(old_run, run)
    assert (result.tasks, result.left_out, result.reward.difference) == (3, 2, 0.5)


def test_runs_of_other_problems_are_refused(old_run, tmp_path):
    evaluate(Plain, parrot, episodes=4, out=tmp_path / "plain")
    with pytest.raises(InputError, match=r"played support:Letters split=test, and .* played support:Plain"):
        compare(old_run, tmp_path / "plain")
    evaluate("support:Letters", "expert", episodes=4, seed=1, out=tmp_path / "reseeded")
    with pytest.raises(InputError, match="share no scored episode"):
        compare(old_run, tmp_path / "reseeded")
