"""A recipe measures what its method rests on, and stops if that fails. Judges and solvers are scripted."""

import itertools
import json

import pytest

import support
from spicegym.episode import Episode, Turn
from spicegym.errors import InputError
from spicegym.recipes import train
from spicegym.training import premises
from spicegym.training.premises import PremiseError

EVEN, PLAIN = (f"{support.__file__}:{name}" for name in ("Even", "Plain"))
SMALL = {"steps": 1, "tasks_per_step": 2, "group_size": 5, "max_new_tokens": 1, "eval_episodes": 0}
_turns = itertools.count()


@pytest.fixture
def run(tiny, tmp_path):
    def run(recipe, name="run", **settings):
        options = {"env": EVEN, "model": tiny(), "precision": "fp32", **SMALL, **settings}
        return train(recipe, out=tmp_path / name, **options)

    return run


def is_even(reply):
    return bool(reply) and ord(reply[0]) % 2 == 0


def sound_judge(messages):
    replies = [json.loads(line.partition(": ")[2]) for line in messages[0]["content"].split("\n")[3:]]
    if len(replies) == 1:
        return "[[RIGHT]]" if is_even(replies[0]) else "[[WRONG]]"
    return "".join(f"<score_{x}>{9 * is_even(r)}</score_{x}>" for x, r in zip("AB", replies, strict=True))


def biased_judge(messages):
    return "[[RIGHT]] <score_A>9</score_A><score_B>1</score_B>"


def sound_scorer(prompt, reply):
    return float(is_even(reply))


def perverse_scorer(prompt, reply):
    return -sound_scorer(prompt, reply)


def seldom_right(messages):
    return "bac"[min(next(_turns) % 4, 1)]


def always_right(messages):
    return "b"


def own(name):
    return f"{__file__}:{name}"


@pytest.mark.parametrize(
    ("recipe", "shared", "sound", "unsound"),
    [
        ("rllm", {"premise_tasks": 16}, {"judge": own("sound_judge")}, {"judge": own("biased_judge")}),
        (
            "rllm",
            {"premise_tasks": 16, "scoring": "pivot"},
            {"judge": own("sound_judge")},
            {"judge": own("biased_judge")},
        ),
        (
            "hero",
            {"premise_tasks": 8},
            {"reward_model": own("sound_scorer")},
            {"reward_model": own("perverse_scorer")},
        ),
        (
            "agglm",
            {"collected_tasks": 4, "candidates": 4},
            {"solver": own("seldom_right")},
            {"solver": own("always_right")},
        ),
        ("dpo", {"premise_tasks": 4}, {}, {"env": PLAIN}),
        ("paragator", {"premise_tasks": 4}, {}, {"env": PLAIN}),
    ],
)
def test_a_method_trains_only_if_its_premise_holds(run, tmp_path, recipe, shared, sound, unsound):
    done = run(recipe, "sound", **shared, **sound)
    (name,) = done.figures
    assert name.startswith("premise, ") and name in done.report.read_text() and done.metrics
    with pytest.raises(PremiseError, match=name.removeprefix("premise, ")):
        run(recipe, "unsound", **shared, **unsound)
    assert not (tmp_path / "unsound" / "model").exists()


def test_a_stopped_run_shows_the_figure_and_can_go_on_and_is_not_stopped_again(run, tmp_path):
    settings = {"collected_tasks": 4, "judge_tokens": 0, "premise_tasks": 4}
    with pytest.raises(PremiseError, match=r"reach a verdict above 0\.5, and it is 0\.00.*judge_tokens"):
        run("j1", **settings)
    assert "reach a verdict" in (tmp_path / "run" / "report.html").read_text()
    forced = run("j1", resume=True, require_premises=False, **settings)
    longer = run("j1", resume=True, require_premises=True, steps=2, **settings)
    assert [line["stage"] for line in longer.metrics] == ["collect", "judge", "judge"]
    assert forced.figures == longer.figures and len(forced.figures) == 1


def groups_of_one_template(count):
    def episode(task, reward):
        return Episode(str(task), task=task, source="sums", turns=[Turn("", "", reward)])

    return [[episode(task, 0.0), episode(task, 1.0)] for task in range(count)]


def test_an_order_counts_tasks_and_half_of_a_tie():
    groups = groups_of_one_template(20)
    found = premises.in_order(groups, lambda pairs: [(1, 0)] * 12 + [(1, 1)] * 7 + [(0, 1)])
    assert found.mean == 15.5 / 20 and found.ci95[0] > 0.5
    lucky = premises.in_order(groups[:1] * 20, lambda pairs: [[e.reward for e in pair] for pair in pairs])
    assert lucky.mean == 1 and lucky.ci95[0] < 0.5
    assert premises.in_order([group[:1] for group in groups], list).ci95 == (0, 1)


def test_a_run_from_before_premises_were_checked_is_not_stopped(run, tmp_path):
    settings = {"collected_tasks": 4, "judge_tokens": 0, "premise_tasks": 4}
    with pytest.raises(PremiseError):
        run("j1", **settings)
    with pytest.raises(PremiseError):
        run("j1", resume=True, **settings)
    config = tmp_path / "run" / "config.toml"
    config.write_text(config.read_text().replace("require_premises = true\n", ""))
    assert run("j1", resume=True, **settings).metrics[-1]["stage"] == "judge"


def test_worked_verdicts_need_a_warm_up(run):
    with pytest.raises(InputError, match="worked would do nothing"):
        run("j1", worked=True)
