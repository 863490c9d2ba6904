"""The recipes j1, rllm, hero, agglm, paragator and dpo, on a tiny random model."""

import json
import math

import gymnasium as gym
import pytest
import torch

import support
from spicegym import InfrastructureError, InputError, llm
from spicegym.agents import DPO, Runner
from spicegym.agents.learners.dpo import preference_loss
from spicegym.agents.learners.learner import Learner
from spicegym.recipes import j1, train
from spicegym.rewards.judges import prompts
from support import same_tensors, weights_of

EVEN, LETTERS = (f"{support.__file__}:{name}" for name in ("Even", "Letters"))
SMALL = {"tasks_per_step": 2, "group_size": 4, "max_new_tokens": 3, "eval_episodes": 4, "learning_rate": 1e-3}
SMALL |= {"precision": "fp32"}  # In bf16, the samples would depend on the processor.
SMALL |= {"require_premises": False}  # test_premises.py has those.


@pytest.fixture(scope="module")
def judging(tiny, tmp_path_factory):
    """Settings for a model to which a verdict is one token, so that a short warm-up teaches it."""
    words = ["[[A]]", "[[B]]", "[[RIGHT]]", "[[WRONG]]", prompts._RULES]
    model = support.save_tiny_model(tmp_path_factory.mktemp("judge"), words=words)
    warm_up = {"judge_warmup_steps": 10, "warmup_tasks": 4, "warmup_learning_rate": 0.03}
    return {"model": model, "collected_tasks": 6, "attempts": 4, "temperature": 0.7, **warm_up}


@pytest.fixture
def run(tiny, tmp_path):
    def run(recipe, name="run", **settings):
        if recipe in ("dpo", "hero", "j1", "paragator", "rllm"):
            settings = {"premise_tasks": 1} | settings
        if recipe in ("j1", "rllm"):
            settings = {"judge_tokens": 0} | settings
        return train(recipe, out=tmp_path / name, **{"env": EVEN, "model": tiny(), **SMALL, **settings})

    return run


@pytest.fixture
def resumed(run, monkeypatch):
    """Runs a recipe whole, and again with a stop after `updates`. The two must end alike."""

    def resumed(recipe, updates, **settings):
        whole, step, calls = (
            run(recipe, "whole", checkpoint_every=2, **settings),
            Learner.step,
            iter(range(1, 1000)),
        )

        def interrupted(self, groups):
            metrics = step(self, groups)
            if next(calls) == updates:
                raise KeyboardInterrupt
            return metrics

        monkeypatch.setattr(Learner, "step", interrupted)
        with pytest.raises(KeyboardInterrupt):
            run(recipe, checkpoint_every=2, **settings)
        again = run(recipe, resume=True, **settings)
        assert same_tensors(weights_of(whole.model), weights_of(again.model))
        assert whole.evaluations == again.evaluations and logged(whole) == logged(again)
        assert any(line["trained_tokens"] for line in whole.metrics[-settings["steps"] :])
        return whole

    return resumed


def logged(run, stage=None):
    lines = map(json.loads, (run.path / "episodes.jsonl").read_text().splitlines())
    return [line for line in lines if stage in (None, line["stage"])]


def test_dpos_loss():
    chosen = torch.tensor(2.0, requires_grad=True)
    loss = preference_loss(chosen, torch.tensor(-1.0), 0.1)
    loss.backward()
    assert (loss.item(), chosen.grad.item()) == pytest.approx((0.554355, -0.042556), abs=1e-6)
    assert preference_loss(chosen, torch.tensor(-1.0), 0.01).item() == pytest.approx(0.678260)
    # Only the difference counts, so both replies may become less likely.
    assert preference_loss(torch.tensor(-5.0), torch.tensor(-8.0), 0.1).item() == pytest.approx(0.554355)
    every_pair = preference_loss(torch.tensor([[2.0], [0.0]]), torch.tensor([-1.0, 1.0]), 0.1)
    assert every_pair.mean().item() == pytest.approx(0.646886)


def test_dpo_samples_with_the_weights_of_each_blocks_start_and_resumes_inside_one(resumed):
    sizes = {"tasks_per_step": 4, "group_size": 8}  # So that every step has a pair, and so an update.
    whole = resumed("dpo", updates=5, steps=7, sync_every=3, sync_reference=True, temperature=0.8, **sizes)
    versions = {line["step"]: line["version"] for line in logged(whole)}
    assert list(versions.values()) == [0, 0, 0, 3, 3, 3, 6]
    is_even = [line["loss"] == pytest.approx(math.log(2), abs=1e-5) for line in whole.metrics]
    assert is_even == [True, False, False, True, False, False, True]
    assert {"chosen_logprob", "entropy", "reply_tokens", "skipped_groups"} <= whole.metrics[0].keys()


@pytest.mark.parametrize(("sync_every", "versions"), [(0, [0, 0, 0]), (1, [0, 1, 2])])
def test_dpo_offline_and_online(run, sync_every, versions):
    done = run("dpo", steps=3, sync_every=sync_every, group_size=8, eval_episodes=0)
    assert list({line["step"]: line["version"] for line in logged(done)}.values()) == versions
    assert done.metrics[0]["pairs"] == 2 and done.metrics[1]["loss"] != pytest.approx(math.log(2))


def test_the_sampler_cannot_be_the_reference_for_anothers_episodes(tiny):
    said = iter("ab")
    with Runner(EVEN, lambda _: next(said)) as runner, pytest.raises(InputError, match="model played"):
        DPO(llm.load(tiny()), sampler_is_reference=True).step(runner.collect(1, 2))


def test_hero_learns_where_every_reply_is_wrong_and_keeps_its_running_spread(resumed, tmp_path):
    (tmp_path / "mine.py").write_text("def codes(prompt, reply):\n    return sum(map(ord, reply)) % 7\n")
    whole = resumed(
        "hero", updates=3, steps=4, env=f"{support.__file__}:Plain", reward_model=f"{tmp_path}/mine.py:codes"
    )
    assert all(line["mean_reward"] == 0 and line["grad_norm"] > 0 for line in whole.metrics)
    assert len({line["usual_spread"] for line in whole.metrics}) == 4
    assert all("dense_score" in line["info"] for line in logged(whole))


def test_hero_trains_a_reward_model_that_orders_fresh_replies(resumed):
    own = {"collected_tasks": 24, "reward_model_steps": 6, "reward_model_learning_rate": 0.01}
    own |= {"max_new_tokens": 1}  # Only the first token counts, and others would drown it.
    whole = resumed("hero", updates=5, steps=2, premise_tasks=24, require_premises=True, **own)
    assert [*dict.fromkeys(line["stage"] for line in whole.metrics)] == ["collect", "reward model", "hero"]
    assert len({line["info"]["dense_score"] for line in logged(whole, "hero") if not line["success"]}) > 2


@pytest.mark.parametrize(
    ("recipe", "settings", "message"),
    [
        ("hero", {"normalise_advantages": True}, "undo HERO's bands"),
        ("hero", {"reward_model": "a", "reward_model_steps": 2}, "reward_model_steps would do nothing"),
        ("rlhi", {"env": "Chat-v0", "env_args": {"tasks": __file__}}, "needs a reward model"),
        ("grpo", {"pass_k": 4}, "under group_size"),
        ("grpo", {"pass_k": 2, "env": LETTERS}, "0 or 1"),
        ("paragator", {"pass_k": 2, "candidates": 5}, "needs a group_size"),
        ("j1", {"mode": "verdicts"}, "Did you mean 'verdict'"),
        ("j1", {"env": "Judge-v0", "mode": "scores"}, "mode would do nothing"),
        ("agglm", {"env": "Aggregate-v0", "masked": True}, "masked would do nothing"),
        ("rllm", {"judge": "a", "judge_model": "b"}, "judge_model would do nothing"),
        ("rllm", {"judge": "a", "judge_steps": 2}, "judge_steps would do nothing"),
        ("j1", {"env": "Judge-v0", "warmup_steps": 2}, "warmup_steps would do nothing"),
        ("agglm", {"env": "Aggregate-v0", "warmup_steps": 2}, "warmup_steps would do nothing"),
        ("self-challenging", {"env": "ToolUse-Calc-v0", "kl_weight": 1}, "kl_weight would do nothing"),
        ("grpo", {"lora_modules": "q_proj"}, "Without lora_rank"),
    ],
)
def test_settings_that_would_spoil_a_method_are_refused(run, recipe, settings, message, tmp_path):
    with pytest.raises(InputError, match=message):
        run(recipe, steps=1, eval_episodes=0, **settings)
    assert not (tmp_path / "run" / "collected.jsonl").exists()


def test_j1_trains_on_both_sides_of_its_own_pairs(resumed, judging):
    whole = resumed("j1", updates=13, steps=4, premise_tasks=12, require_premises=True, **judging)
    judged = logged(whole, "judge")
    for step in {line["step"] for line in judged}:
        tasks = sorted({line["task"] for line in judged if line["step"] == step})
        assert tasks[1::2] == [task + 1 for task in tasks[::2]] and len(tasks) == 4
    assert {(line["reward"], line["info"]["consistent"]) for line in judged} == {(0, 0), (1, 0), (1, 1)}
    prompts = {line["turns"][0]["observation"].splitlines()[2][7:11] for line in judged}
    assert prompts == {"trai"} and "consistent" in whole.evaluations["after"].figures


def test_a_judge_has_more_tokens_than_the_replies_that_it_judges(run):
    done = run("j1", steps=1, judge_tokens=7, collected_tasks=4, eval_episodes=0)
    longest = (max(e["turns"][0]["sampled_tokens"] for e in logged(done, s)) for s in ("collect", "judge"))
    assert list(longest) == [3, 7]


def test_rllm_pays_the_policy_by_the_judge_that_it_trained(resumed, judging, tmp_path):
    whole = resumed("rllm", updates=15, steps=3, judge_steps=2, reference=True, **judging)
    assert [*dict.fromkeys(line["stage"] for line in whole.metrics)] == [
        "collect",
        "held-out",
        "judge warm-up",
        "judge",
        "policy",
    ]
    assert "true_reward" in whole.metrics[-1]
    assert any(line["reward"] != line["info"].get("true_reward") for line in logged(whole, "policy"))
    assert json.loads((whole.path / "judge.json").read_text())["episodes"] > 0

    (tmp_path / "shapes.csv").write_text("question,answer\nName the shape.,right circular cone\n")
    env = gym.make("Principia-Math-v0", tasks=tmp_path / "shapes.csv", judge=str(whole.path / "judge"))
    env.reset()
    assert env.step(r"\boxed{an upright cone}")[4]["decided_by"] == "judge"


def test_rllm_takes_a_prompted_judge_that_compares(run, tmp_path):
    (tmp_path / "mine.py").write_text(
        "def first(messages):\n    return '<score_A>9</score_A><score_B>1</score_B>'\n"
    )
    done = run("rllm", steps=1, scoring="pairs", judge=f"{tmp_path}/mine.py:first", eval_episodes=0)
    (line,) = done.metrics
    assert line["trained_tokens"] and 0.3 < line["mean_reward"] < 0.51 and "true_reward" in line


def test_rllm_stops_on_a_comparing_judge_that_gives_no_verdict(run, tmp_path):
    (tmp_path / "mine.py").write_text("def mute(messages):\n    return 'Hm.'\n")
    with pytest.raises(InfrastructureError, match="unranked"):
        run("rllm", steps=1, scoring="pairs", judge=f"{tmp_path}/mine.py:mute", eval_episodes=0)


def test_a_folder_of_the_users_that_a_recipe_would_replace_is_left_alone(run, tmp_path):
    (tmp_path / "run" / "judge").mkdir(parents=True)
    with pytest.raises(InputError, match="judge that the run would overwrite"):
        run("rllm")
    assert [path.name for path in (tmp_path / "run").glob("[!.]*")] == ["judge"]


def test_agglm_reviews_the_starting_models_attempts(resumed):
    whole = resumed("agglm", updates=3, steps=4, collected_tasks=6, candidates=3, pools_per_task=2)
    assert {line["turns"][0]["observation"].count("Attempt ") for line in logged(whole, "aggregate")} == {3}
    assert {"vote_correct", "pool_has_gold"} <= whole.evaluations["after"].parts.keys()


def test_agglm_first_imitates_reviews_of_the_pools_that_hold_a_right_answer(run):
    settings = {"collected_tasks": 12, "candidates": 2, "easy_per_hard": None, "eval_episodes": 0}
    done = run("agglm", steps=1, review_steps=1, require_premises=True, **settings)
    solved = {line["group"] for line in logged(done, "collect") if line["success"]}
    (lesson,) = (line for line in done.metrics if line["stage"] == "review warm-up")
    assert 0 < lesson["episodes"] == len(solved) < 12 and lesson["trained_tokens"]


def test_paragator_aggregates_what_it_has_just_proposed(resumed):
    whole = resumed("paragator", updates=3, steps=3, pass_k=2, candidates=3)
    by_group = {}
    for line in logged(whole):
        by_group.setdefault(line["group"], []).append(line)
    assert len(by_group) == 12 and list(whole.evaluations) == ["before", "aggregated", "after"]
    for name in filter(str.isdigit, by_group):
        proposals, reviews = by_group[name], by_group[f"{name}/pool"]
        assert {line["version"] for line in reviews} == {proposals[0]["version"]}
        for review in reviews:
            assert all(
                line["turns"][0]["action"].strip() in review["turns"][0]["observation"]
                for line in proposals[:3]
            )
    assert (
        whole.evaluations["aggregated"].sampled_tokens.mean
        > 3 * whole.evaluations["after"].sampled_tokens.mean
    )


@pytest.mark.parametrize("recipe", ["grpo", "dpo"])
def test_a_mix_is_reported_apart(run, recipe):
    done = run(
        recipe,
        steps=1,
        tasks_per_step=8,
        eval_episodes=12,
        env="Mix-v0",
        env_args={"envs": {EVEN: 1, LETTERS: 1}},
    )
    assert {f"mean_reward/{EVEN}", f"success_rate/{LETTERS}"} <= done.metrics[0].keys()
    assert done.evaluations["after"].environments.keys() == {EVEN, LETTERS}


def test_the_kl_penalty_pulls_towards_the_warmed_up_model(run):
    settings = {"warmup_steps": 2, "warmup_learning_rate": 0.01, "steps": 1, "eval_episodes": 0}
    losses = [
        run("grpo", str(weight), kl_weight=weight, **settings).metrics[-1]["loss"] for weight in (0, 50)
    ]
    assert losses[1] == pytest.approx(losses[0], abs=1e-3)


def test_a_mix_in_which_one_member_has_no_expert_is_not_warmed_up(run, caplog):
    envs = {EVEN: 3, f"{support.__file__}:Plain": 1}
    done = run("dpo", steps=1, warmup_steps=1, eval_episodes=0, env="Mix-v0", env_args={"envs": envs})
    assert [line["stage"] for line in done.metrics] == ["dpo"] and "warm-up is skipped" in caplog.text


class HardTestSide(support.Even):
    def respond(self, action):
        return super().respond(action * (self.split == "train"))


def test_a_judge_is_trained_though_the_held_out_episodes_give_no_pair(run, caplog):
    done = run(
        "rllm", env=HardTestSide, steps=0, judge_steps=1, collected_tasks=2, eval_episodes=1, tasks_per_step=1
    )
    assert (done.path / "judge").is_dir() and "after" in done.evaluations and "no pair" in caplog.text


def test_paragator_normalises_advantages_when_told_to(run):
    settings = {"steps": 1, "pass_k": 1, "candidates": 2, "eval_episodes": 0}
    plain, scaled = (run("paragator", str(on), normalise_advantages=on, **settings) for on in (False, True))
    assert scaled.metrics[0]["grad_norm"] > 1.5 * plain.metrics[0]["grad_norm"] > 0


def test_the_memory_plan_allows_for_a_judgment():
    limits = {"max_new_tokens": 8, "judge_tokens": 100}
    assert j1.Settings.parse(limits).longest_reply == 100
    assert j1.Settings.parse(limits | {"max_context": 64}).longest_reply == 64
