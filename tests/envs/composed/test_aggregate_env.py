import re
from collections import Counter
from itertools import cycle, product

import pytest

from spicegym import Episode, InputError, Turn
from spicegym.agents import Runner
from spicegym.benchmarks import evaluate
from spicegym.envs.composed.aggregate import AggregateEnv
from spicegym.model import Model, Reply, Usage
from support import Even, Letters, Plain


def pool(seed, answers):
    """Even's attempts: "b" and "d" are right."""
    prompt, _ = Even().reset(seed=seed)
    return [
        Episode(
            seed=seed, turns=[Turn(prompt, answer, float(answer in "bd"))], info={"success": answer in "bd"}
        )
        for answer in answers
    ]


def candidates(prompt):
    return re.findall(r"Attempt \d+: (.*)", prompt)


def parts(env, **reset):
    env.reset(**reset)
    info = env.step("b")[4]
    return info["is_hard"], info["vote_correct"], info["pool_has_gold"]


@pytest.mark.parametrize(
    ("answers", "expected"),
    [
        ("bbbaacbe", (False, 1, True)),
        ("aaabbcae", (True, 0, True)),
        ("aabbcegi", (True, 0.5, True)),
        ("aa", (True, 0, False)),
    ],
)
def test_a_pool_is_hard_unless_its_vote_is_right(answers, expected):
    assert parts(AggregateEnv(env=Even, episodes=pool(0, answers))) == expected
    assert parts(AggregateEnv(env=Even), options={"episodes": pool(0, answers)}) == expected


def test_every_hard_pool_is_kept_and_easy_ones_come_from_different_problems():
    played = [pool(seed, "ab" + "bb" * 5) for seed in range(200)]
    env = AggregateEnv(env=Even, episodes=played, candidates=2)
    assert env.num_tasks == 300
    easy = [pool.problem.seed for pool in env._pools if not pool.is_hard]
    assert len(easy) == len(set(easy)) == 100
    assert AggregateEnv(env=Even, episodes=played, candidates=2, easy_per_hard=None).num_tasks == 1200


def test_the_sides_share_no_problem():
    played = [pool(seed, "abab") for seed in range(20)]
    sides = (
        AggregateEnv(env=Even, episodes=played, candidates=2, split=split) for split in ("train", "test")
    )
    train, test = ({pool.problem.prompt for pool in env._pools} for env in sides)
    assert train and test and not train & test


def test_scripted_pools_keep_the_mix_and_no_position_is_best():
    env, hard, places = AggregateEnv(), [], Counter()
    for seed in range(90):
        prompt, _ = env.reset(seed=seed)
        places.update(place for place, text in enumerate(candidates(prompt)) if text == env.expert_action())
        hard.append(env.step("")[4]["is_hard"])
    assert 50 <= sum(hard) <= 70
    assert len(places) == 8 and max(places.values()) < 2 * min(places.values())


@pytest.mark.parametrize("size", [2, 3, 8])
def test_no_rule_about_the_candidates_alone_beats_one_in_three_by_much(size):
    env, wins = AggregateEnv(candidates=size), Counter()
    for task in range(240):
        shown = candidates(env.reset(seed=task, options={"task": task})[0])
        merits = {
            "count": shown.count,
            "length": len,
            "size": lambda text: sum(map(int, re.findall(r"\d+", text))),
            "centre": lambda text, shown=shown: sum(
                a == b for other in {*shown} for a, b in zip(text, other, strict=False)
            ),
        }
        for (name, merit), best in product(merits.items(), (min, max)):
            wins[name, best] += best(shown, key=merit) == env.expert_action()
    assert max(wins.values()) < 0.42 * 240


def test_a_masked_pool_shows_nothing_and_a_live_one_branches():
    assert not candidates(AggregateEnv(masked=True).reset(seed=0)[0])
    env = AggregateEnv(env=Even)
    prompt, _ = env.reset(seed=1, options={"episodes": pool(3, ["<think>hm</think>a", "b"])})
    assert sorted(candidates(prompt)) == ["a", "b"]
    other = AggregateEnv(env=Even)
    other.restore(env.snapshot())
    assert other.step("d") == env.step("d")


def test_a_run_folder_names_its_own_environment(tmp_path):
    source = f"{Plain.__module__}:Plain"
    evaluate(source, lambda _: "no", episodes=3, samples=2, out=tmp_path)
    result = evaluate("Aggregate-v0", lambda m: m[-1]["content"].split()[-1], env_args={"episodes": tmp_path})
    assert (result.episodes, result.success_rate, result.parts["pool_has_gold"]) == (3, 1, 0)
    with pytest.raises(InputError, match="now asks"):
        AggregateEnv(episodes=tmp_path, env=Even).reset()
    with pytest.raises(InputError, match="Name the environment"):
        AggregateEnv(episodes=pool(0, "ab"))


def test_an_environment_of_several_turns_goes_on_after_the_pool():
    with Runner(Letters, lambda _: "a1") as runner:
        played = runner.collect(1, 2)
    env = AggregateEnv(env=Letters, episodes=played)
    assert "Attempt 2: a1\na1" in env.reset()[0]
    first, last = env.step("a"), env.step("b")
    assert (first[:3], last[1:3]) == (("Again.", 0.5, False), (0.5, True))
    assert "is_hard" not in first[4] and last[4]["is_hard"]


class Counting(Model):
    """Proposes `answers` in turn, and reviews a pool by siding with its rarest answer."""

    name = "counting"

    def __init__(self, answers):
        self.answers, self.pools = cycle(answers), []

    async def reply(self, request):
        shown = candidates(request.messages[-1]["content"])
        self.pools += [sorted(shown)] * bool(shown)
        return Reply(min(shown, key=shown.count) if shown else next(self.answers), usage=Usage(10, 1))


def test_eval_aggregates_by_vote_by_reward_model_and_by_review(tmp_path):
    (tmp_path / "mine.py").write_text("def late(prompt, reply):\n    return ord(reply)\n")

    def result(model, **settings):
        found = evaluate(Even, model, episodes=1, candidates=3, **settings)
        return found.success_rate, found.prompt_tokens.mean, found.sampled_tokens.mean

    assert result(Counting("abb"), aggregate="vote") == (1, 30, 3)
    assert result(Counting("aba"), aggregate="vote") == (0, 30, 3)
    assert result(Counting("aba"), aggregate="reward-model", reward_model=f"{tmp_path}/mine.py:late") == (
        1,
        30,
        3,
    )
    assert result(Counting("aba"), aggregate="aggregator") == (1, 40, 4)
    assert result(model := Counting("aba"), aggregate="aggregator", rounds=2) == (1, 70, 7)
    assert model.pools == [["a", "a", "b"]] * 3 + [["b"] * 3]


@pytest.mark.parametrize(
    "settings", [{"candidates": 4}, {"aggregate": "reward-model"}, {"aggregate": "vote", "rounds": 2}]
)
def test_aggregation_settings_that_would_do_nothing_are_refused(settings):
    with pytest.raises(InputError, match="aggregate"):
        evaluate(Even, "expert", **settings)


def test_the_result_is_the_mean_over_reviews_and_not_their_best():
    said, played = iter("bbab" + "aaba"), pool(0, "abac")
    arguments = {"env": Even, "episodes": played, "candidates": 2, "split": "all"}
    result = evaluate("Aggregate-v0", lambda _: next(said), env_args=arguments, samples=4, concurrency=1)
    assert (result.episodes, result.success_rate) == (8, 0.5)
