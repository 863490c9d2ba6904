"""The logic of `dreamgym` and `early-experience`, with models too small to be any good."""

import json

import pytest

from spicegym import Episode, InfrastructureError, InputError, Outcome, Turn
from spicegym.agents import GRPO, SFT
from spicegym.benchmarks import evaluate
from spicegym.envs.shop.env import ShopEnv
from spicegym.recipes import dreamgym, train
from spicegym.recipes.dreamgym.dreaming import agreement, have_parted
from spicegym.training.premises import PremiseError
from spicegym.world_models import ExperienceModel, ReplayBuffer, Result, curriculum
from spicegym.world_models.real import prompts_of
from support import Letters, configured, same_tensors, weights_of

TINY = {"layers": 1, "width": 32, "batch_size": 4, "eval_episodes": 2, "max_new_tokens": 6}
TINY |= {"model": "from-scratch", "require_premises": False}
DREAM = TINY | {"recorded_episodes": 6, "warmup_steps": 2, "steps": 2, "tasks_per_step": 2, "group_size": 2}
DREAM |= {"precision": "fp32", "warmup_learning_rate": 3e-3}
RETRIEVAL = DREAM | {"experience_model": "retrieval"}

pytestmark = pytest.mark.usefixtures("tiny")  # It sets one thread.


@pytest.fixture(autouse=True)
def brief_premise(monkeypatch):
    monkeypatch.setattr(dreamgym.dreaming, "_EPISODES_FOR_THE_PREMISE", 6)


class AnyReply(Letters):
    def begin(self, task):
        return f"Task {task}."

    def respond(self, action):
        return Outcome(1.0, "Done.")


def column(run, key, stage=None):
    return [line.get(key) for line in run.metrics if stage in (None, line["stage"])]


def kill_at(monkeypatch, learner, count):
    real, calls = learner.step, iter(range(1, 10**6))

    def step(self, groups):
        if next(calls) == count:
            raise KeyboardInterrupt
        return real(self, groups)

    monkeypatch.setattr(learner, "step", step)


def test_real_steps_are_counted_and_the_dream_takes_only_those_of_its_checks(tmp_path, monkeypatch):
    taken, respond = [], ShopEnv.respond
    monkeypatch.setattr(
        ShopEnv, "respond", lambda self, action: taken.append(action) or respond(self, action)
    )
    changes = {"real_training_steps": 2, "check_every": 2, "eval_episodes": 0}
    run = train("dreamgym", out=tmp_path, **RETRIEVAL | changes)
    recorded = ReplayBuffer.load(tmp_path / "recorded.jsonl.gz").real_steps
    assert column(run, "stage") == ["warm-up"] * 2 + ["dream"] * 2 + ["real"] * 2
    counts = column(run, "real_steps")
    assert recorded == counts[0] == counts[1] < counts[2] < counts[3] < counts[4] < counts[5] == len(taken)
    assert counts[3] - counts[2] == column(run, "checked_steps")[3]
    assert run.figures["real steps"].mean == len(taken)


def test_every_stage_resumes_to_the_same_weights(tmp_path, monkeypatch):
    settings = DREAM | {"env": Letters, "fit_steps": 100, "scratch_rate": 0.01, "real_training_steps": 2}
    settings |= {"noise": 0, "steps": 3, "checkpoint_every": 2, "dreamed_examples": True, "eval_every": 1}
    whole = train("dreamgym", out=tmp_path / "whole", **settings)
    assert list(whole.evaluations) == ["before", "dream", "real 1", "after"]
    assert not any(column(whole, "errors")) and any(column(whole, "trained_tokens", "real"))
    for learner, count in ((SFT, 2), (SFT, 32), (GRPO, 3), (GRPO, 3)):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            kill_at(patch, learner, count)
            train("dreamgym", out=tmp_path / "cut", resume=True, **settings)
    monkeypatch.setattr(dreamgym, "record", None)
    cut = train("dreamgym", out=tmp_path / "cut", resume=True, **settings)
    for name in ("initial_model", "experience_model", "model"):
        assert same_tensors(weights_of(whole.path / name), weights_of(cut.path / name))
    assert not same_tensors(weights_of(cut.path / "initial_model"), weights_of(cut.path / "untrained_model"))
    assert column(cut, "real_steps") == column(whole, "real_steps") and cut.evaluations == whole.evaluations
    saved = {"experience": cut.path / "recorded.jsonl.gz", "model": str(cut.path / "experience_model")}
    assert evaluate("DreamGym-v0", "expert", env_args={"env": Letters, **saved}, episodes=2).success_rate == 1


def test_an_exploited_model_stops_the_run(tmp_path, monkeypatch):
    class Generous(ExperienceModel):
        async def predict(self, situation):
            return Result("Again.", 0.9 + len(situation.action) % 10 / 100, True)

    class Strict(Letters):
        def respond(self, action):
            return super().respond(action if action == "abc" else "")

    monkeypatch.setattr(dreamgym, "RetrievalExperience", Generous)
    changes = {"recorded_episodes": 2, "warmup_steps": 0, "check_every": 1, "variation_share": 0}
    with pytest.raises(InfrastructureError, match="exploiting the experience model"):
        train("dreamgym", env=Strict, out=tmp_path / "checked", **RETRIEVAL | changes)
    tmp_path /= "unchecked"
    run = train("dreamgym", env=Strict, out=tmp_path, **RETRIEVAL | changes | {"check_every": 0})
    assert same_tensors(weights_of(tmp_path / "initial_model"), weights_of(tmp_path / "untrained_model"))
    assert not same_tensors(weights_of(tmp_path / "initial_model"), weights_of(run.model))


@pytest.mark.parametrize("reward", [1.0, 0.0])
def test_a_dream_is_trained_in_only_if_it_agrees_with_the_real_environment(tmp_path, monkeypatch, reward):
    class Constant(ExperienceModel):
        async def predict(self, situation):
            return Result("Done.", reward, True, bool(reward))

    monkeypatch.setattr(dreamgym, "RetrievalExperience", Constant)
    settings = RETRIEVAL | {"env": AnyReply, "recorded_episodes": 2, "eval_episodes": 0, "out": tmp_path}
    if not reward:
        with pytest.raises(PremiseError, match=r"agreement .* 0\.00"):
            train("dreamgym", **settings | {"require_premises": True})
    run = train("dreamgym", resume=True, **settings | {"require_premises": bool(reward)})
    assert run.figures["premise, the dream's agreement with the real environment"].mean == reward


def test_a_dream_may_underpay_a_failure_but_not_overpay_it_or_miss_a_success():
    def played(reward):
        return Episode(turns=[Turn("", "", reward)], info={"success": reward == 1})

    def share(*pairs):
        return agreement([(played(dreamed), played(real)) for dreamed, real in pairs]).mean

    assert share((1, 1), (0.3, 0.6), (0, 0.6)) == 1
    assert share((1, 0.95), (0.6, 0.3), (0.9, 1), (0, 1), (0, 0)) == share((0, 0)) == 0


def test_the_shops_defaults_leave_a_dream_a_fifth_of_grpos_real_steps(monkeypatch):
    monkeypatch.undo()
    settings = configured("dreamgym", None, None, {}, {}, None).settings
    recorded = ReplayBuffer(dreamgym.record("Shop-v0", settings.recorded_episodes)).real_steps
    checked = (
        dreamgym.dreaming._EPISODES_FOR_THE_PREMISE
        + settings.steps // settings.check_every * settings.tasks_per_step
    )
    # Even if checks are as long as the half-random recording's episodes, and GRPO's as short as the expert's.
    assert recorded * (1 + checked / settings.recorded_episodes) <= 0.2 * (
        recorded + 4 * settings.steps * settings.tasks_per_step * settings.group_size
    )


@pytest.mark.parametrize(
    "given, model, episodes",
    [
        ({}, "analogy", 64),
        ({"fit_steps": 10}, "from-scratch", 500),
        ({"experience_model": "retrieval"}, "retrieval", 500),
        ({"experience_model": "from-scratch", "recorded_episodes": 9}, "from-scratch", 9),
    ],
)
def test_another_experience_model_gets_the_recording_that_it_needs(given, model, episodes):
    settings = dreamgym.Settings.with_defaults({"experience_model": "analogy", "recorded_episodes": 64})
    chosen = settings.parse(given)
    assert (chosen.experience_model, chosen.recorded_episodes) == (model, episodes)


def test_analogy_dreams_of_recorded_tasks(tmp_path):
    changes = {"experience_model": "analogy", "variation_share": 0, "eval_episodes": 0, "max_new_tokens": 1}
    train("dreamgym", out=tmp_path, **DREAM | changes)
    episodes = [json.loads(line) for line in (tmp_path / "episodes.jsonl").read_text().splitlines()]
    dreamed = {episode["turns"][0]["observation"] for episode in episodes}
    assert len(dreamed) > 1 and dreamed <= ReplayBuffer.load(tmp_path).regularities.tasks


def test_ppo_resumes_with_its_value_head(tmp_path):
    settings = RETRIEVAL | {"env": Letters, "learner": "ppo", "eval_episodes": 0, "learning_rate": 1e-3}
    settings |= {"steps": 0, "warmup_steps": 0}
    whole = train("dreamgym", out=tmp_path / "whole", real_training_steps=3, **settings)
    train("dreamgym", out=tmp_path / "cut", real_training_steps=1, **settings)
    cut = train("dreamgym", out=tmp_path / "cut", real_training_steps=3, resume=True, **settings)
    first, *_, last = column(whole, "value_loss")
    assert column(cut, "value_loss") == column(whole, "value_loss") and last < first
    assert same_tensors(weights_of(whole.model), weights_of(cut.model))


@pytest.mark.parametrize(
    "settings",
    [
        {"discount": 0.9},
        {"learner": "ppo", "resample_rounds": 1},
        {"experience_model": "analogy", "fit_steps": 5},
        {"experience_model": "analogy", "dreamed_examples": True},
    ],
)
def test_settings_of_another_learner_or_model_are_refused(tmp_path, settings):
    with pytest.raises(InputError, match="would do nothing"):
        train("dreamgym", out=tmp_path, **RETRIEVAL | settings)


def test_noise_and_a_stingy_model_are_not_exploitation():
    assert have_parted([0.3, 0.4, 0.2])
    assert not any(map(have_parted, ([1.0], [1, -0.5, 0], [-0.5] * 9, [0.05] * 9)))


def test_it_runs_on_a_tool_use_environment_and_on_a_given_model(tmp_path, tiny):
    arguments = {"env": "ToolUse-Calc-v0", "env_args": {"max_turns": 2}, "model": tiny()}
    run = train("dreamgym", out=tmp_path, **RETRIEVAL | arguments | {"steps": 1, "warmup_steps": 1})
    episodes = [json.loads(line) for line in (tmp_path / "episodes.jsonl").read_text().splitlines()]
    assert [e["info"]["predicted"] for e in episodes if e["stage"] == "dream"] == [True] * 4
    assert column(run, "real_reward", "dream") == [0] and not (tmp_path / "untrained_model").exists()


def test_a_new_experience_model_trains_whole_beside_a_policys_adapter(tmp_path):
    settings = {"env": Letters, "fit_steps": 100, "scratch_rate": 0.01, "noise": 0, "steps": 1}
    run = train("dreamgym", out=tmp_path, lora_rank=2, lora_modules="q_proj", **DREAM | settings)
    assert column(run, "stage")[-2:] == ["fit", "dream"]


def test_a_missing_recording_frees_the_folder(tmp_path):
    with pytest.raises(InputError, match="no file"):
        train("dreamgym", out=tmp_path / "run", experience=str(tmp_path / "absent"), **RETRIEVAL)
    evaluate("Shop-v0", "expert", split="train", episodes=2, out=tmp_path / "own")
    run = train(
        "dreamgym", out=tmp_path / "run", experience=str(tmp_path / "own"), **RETRIEVAL | {"steps": 0}
    )
    assert column(run, "real_steps") == [8, 8]


def test_a_dream_runs_folder_gives_its_whole_recording(tmp_path):
    run = train("dreamgym", out=tmp_path, **RETRIEVAL)
    assert ReplayBuffer.load(tmp_path).real_steps == column(run, "real_steps")[0]


def test_test_tasks_and_a_mistyped_model_are_refused_before_any_training(tmp_path):
    evaluate("Shop-v0", "expert", episodes=2, out=tmp_path / "held-out")
    with pytest.raises(InputError, match="test split"):
        train("dreamgym", out=tmp_path / "run", experience=str(tmp_path / "held-out"), **RETRIEVAL)
    with pytest.raises(InputError, match="no model folder"):
        train("dreamgym", out=tmp_path / "run", experience_model="./absent", **DREAM)


def test_test_tasks_are_left_out_of_a_recording_of_all_tasks(tmp_path):
    evaluate("Shop-v0", "expert", split="all", episodes=20, out=tmp_path / "all")
    settings = RETRIEVAL | {"steps": 0, "warmup_steps": 0, "eval_episodes": 0}
    train("dreamgym", out=tmp_path / "run", experience=str(tmp_path / "all"), **settings)
    played, kept = (ReplayBuffer.load(tmp_path / name).regularities.tasks for name in ("all", "run"))
    assert kept == played - set(prompts_of("Shop-v0")) != played


@pytest.mark.parametrize("recipe", ["dreamgym", "early-experience"])
def test_no_recipe_records_the_test_side(tmp_path, recipe):
    with pytest.raises(InputError, match="test split"):
        train(recipe, out=tmp_path, env_args={"split": "test"}, **TINY)


def test_a_run_cannot_go_back_to_dreaming(tmp_path):
    settings = RETRIEVAL | {"steps": 0, "real_training_steps": 1}
    train("dreamgym", out=tmp_path, **settings)
    with pytest.raises(InputError, match="cannot dream more"):
        train("dreamgym", out=tmp_path, resume=True, **settings | {"steps": 1})


def test_a_share_of_less_than_one_task_a_step_still_gives_variations(tmp_path, monkeypatch):
    class Fickle(ExperienceModel):
        async def predict(self, situation):
            return Result("Done.", sum(situation.action.encode(errors="replace")) % 97 / 97, True)

    monkeypatch.setattr(dreamgym, "RetrievalExperience", Fickle)
    monkeypatch.setattr(curriculum.Curriculum, "_swapped", lambda _, parent, swaps: [f"{parent} again"])
    changes = {"recorded_episodes": 2, "warmup_steps": 0, "steps": 4, "variation_share": 0.25}
    train("dreamgym", env=Letters, out=tmp_path, **RETRIEVAL | changes)
    episodes = [json.loads(line) for line in (tmp_path / "episodes.jsonl").read_text().splitlines()]
    assert {e["step"] for e in episodes if e["task"] >= curriculum.FIRST_VARIATION} == {2, 4}


@pytest.mark.parametrize(
    ("method", "foresight", "thinks"),
    [("imitation", 0, False), ("world-model", 2, False), ("reflection", 0, True), ("both", 2, True)],
)
def test_early_experience_makes_as_many_updates_as_imitation(
    tmp_path, monkeypatch, method, foresight, thinks
):
    lessons, step = [], SFT.step
    monkeypatch.setattr(SFT, "step", lambda self, groups: lessons.extend(*groups) or step(self, groups))
    run = train("early-experience", out=tmp_path, method=method, demonstrations=2, steps=4, **TINY)
    assert column(run, "stage") == ["world-model"] * foresight + ["imitation"] * (4 - foresight)
    # Four steps a demonstration, and 3, 3, 3 and 1 other actions at them.
    assert set(column(run, "real_steps")) == {8 if method == "imitation" else 28}
    assert any("<think>" in turn.action for lesson in lessons for turn in lesson.turns) == thinks


def test_early_experience_resumes_and_ignores_rewards(tmp_path, monkeypatch):
    settings = TINY | {"method": "both", "demonstrations": 2, "steps": 4, "checkpoint_every": 1}
    whole = train("early-experience", out=tmp_path / "whole", **settings)
    monkeypatch.setattr("spicegym.envs.shop.env.grade", lambda *_: (0.0, {}))
    for count in (2, 3):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            kill_at(patch, SFT, count)
            train("early-experience", out=tmp_path / "cut", resume=True, **settings)
    cut = train("early-experience", out=tmp_path / "cut", resume=True, **settings)
    assert same_tensors(weights_of(whole.model), weights_of(cut.model))


def test_early_experience_needs_actions_that_lead_elsewhere(tmp_path):
    settings = TINY | {"demonstrations": 4, "steps": 2, "eval_episodes": 0, "require_premises": True}

    class Indifferent(AnyReply):
        def legal_actions(self):
            return ["abc", "def"]

    with pytest.raises(PremiseError, match="leads elsewhere"):
        train("early-experience", out=tmp_path, env=Indifferent, **settings)
    (share,) = train("early-experience", out=tmp_path, **settings).figures.values()
    assert share.mean > 0.75
