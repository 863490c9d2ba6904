import contextlib
import json
import shutil

import pytest

import support
from spicegym import Episode, InputError, Turn
from spicegym.agents import Critic
from spicegym.agents.learners import learner
from spicegym.agents.learners.pairs import brevity_pairs
from spicegym.llm.local.model import LocalModel
from spicegym.recipes import sweet_rl, train
from spicegym.training import checkpoint
from spicegym.training.loop import Training
from spicegym.training.premises import PremiseError
from support import REAL_MODEL, make_tokenizer, real_server, same_tensors, weights_of

SECRET = f"{support.__file__}:Secret"
SMALL = {"steps": 3, "tasks_per_step": 2, "group_size": 4, "max_new_tokens": 4, "eval_episodes": 24}
SMALL |= {"warmup_tasks": 2, "require_premises": False}
SMALL |= {"warmup_steps": 2, "collected_tasks": 6, "critic_steps": 3, "ranked_turns": 6, "candidates": 4}
SMALL |= {"concurrency": 8, "checkpoint_every": 2, "precision": "fp32", "learning_rate": 1e-3, "margin": 0.1}
STAGES = ["warm-up", "collect", "held-out", "critic", "rank", "policy"]


@pytest.fixture(scope="module")
def run(tiny):
    return lambda out, **changes: train(
        "sweet-rl", **{"out": out, "env": SECRET, "model": tiny(), **SMALL, **changes}
    )


@pytest.fixture(scope="module")
def whole(run, tmp_path_factory):
    return run(tmp_path_factory.mktemp("whole"))


def stages(result):
    return list(dict.fromkeys(line["stage"] for line in result.metrics))


def test_a_run_trains_a_critic_and_then_the_policy(whole):
    assert stages(whole) == STAGES and list(whole.evaluations) == ["before", "after"]
    start = weights_of(whole.path / "initial_model")
    assert not same_tensors(start, weights_of(whole.model))
    assert not same_tensors(start, weights_of(whole.path / "critic"))
    assert json.loads((whole.path / "critic.json").read_text())["held_out"]["pairs"] > 0
    logged = [json.loads(line) for line in (whole.path / "episodes.jsonl").read_text().splitlines()]
    assert [line["stage"] for line in logged] == ["warm-up"] * 4 + ["collect"] * 24


def test_hidden_text_reaches_the_critic_and_never_the_policy(run, tmp_path, monkeypatch):
    tokenizer, score, reply = make_tokenizer(), learner.score, LocalModel.reply
    policies, asked, trained = set(), [], {}

    async def watched_reply(self, request):
        policies.add(self.network)
        answer = await reply(self, request)
        asked.append(request.hidden + tokenizer.decode(answer.tokens.prompt))
        return answer

    def watched_score(network, samples):
        trained.setdefault(network, []).extend(tokenizer.decode(s.prompt + s.reply) for s in samples)
        return score(network, samples)

    monkeypatch.setattr(LocalModel, "reply", watched_reply)
    monkeypatch.setattr(learner, "score", watched_score)
    run(tmp_path)
    (policy,) = policies
    assert not any("secret" in text for text in asked + trained.pop(policy))
    (critics_texts,) = trained.values()
    assert all("The secret is" in text for text in critics_texts)
    assert "secret" not in (tmp_path / "episodes.jsonl").read_text() + (tmp_path / "ranked.jsonl").read_text()


def test_a_run_stopped_in_every_stage_ends_as_one_that_was_not(run, whole, tmp_path, monkeypatch):
    record, stopped = Training._record, set()

    def stops_once_a_step(self, line, episodes):
        record(self, line, episodes)
        stage = line["stage"]
        if (place := (stage, self.position.steps[stage])) not in stopped and place[1] != 2:
            stopped.add(place)
            raise KeyboardInterrupt

    monkeypatch.setattr(Training, "_record", stops_once_a_step)
    result = None
    while not result:
        try:
            result = run(tmp_path, resume=True)
        except KeyboardInterrupt:
            continue
    assert {stage for stage, _ in stopped} == set(STAGES)
    for name in ("model", "critic"):
        assert same_tensors(weights_of(tmp_path / name), weights_of(whole.path / name))
    for name in ("episodes.jsonl", "collected.jsonl", "held_out.jsonl", "ranked.jsonl", "critic.json"):
        assert (tmp_path / name).read_text() == (whole.path / name).read_text()
    assert result.evaluations == whole.evaluations and len(result.metrics) == len(whole.metrics)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"method": "dpo"}, ["policy"]),
        ({"method": "rft"}, ["policy"]),
        ({"critic_sees_hidden": False}, ["critic", "rank", "policy"]),
    ],
)
def test_a_baseline_learns_from_another_runs_episodes(run, whole, tmp_path, changes, expected):
    earlier = shutil.copytree(whole.path, tmp_path / "earlier")
    collected = earlier / "collected.jsonl"
    collected.write_text(collected.read_text().replace('"success": false', '"success": true', 1))
    start = earlier / "initial_model"
    result = run(tmp_path / "run", model=start, episodes_from=str(earlier), **changes)
    assert stages(result) == expected and not same_tensors(weights_of(start), weights_of(result.model))


def test_the_same_episodes_give_the_same_run(run, whole, tmp_path):
    again = run(tmp_path, model=whole.path / "initial_model", episodes_from=str(whole.path))
    assert same_tensors(weights_of(again.model), weights_of(whole.model))


def test_episodes_that_cannot_be_used_are_refused_and_leave_the_folder_free(run, whole, tmp_path):
    earlier = shutil.copytree(whole.path, tmp_path / "earlier")
    fitting = {"model": earlier / "initial_model", "episodes_from": earlier}
    with pytest.raises(InputError, match=r"played with model = .*initial_model"):
        run(tmp_path / "run", episodes_from=earlier)
    with pytest.raises(InputError, match="played with env ="):
        run(tmp_path / "run", env="ColBench-Backend-v0", **fitting)
    with pytest.raises(InputError, match="Cannot read"):
        run(tmp_path / "run", episodes_from=tmp_path)
    lines = (earlier / "collected.jsonl").read_text().splitlines()
    (earlier / "collected.jsonl").write_text(f"{lines[0]}\n{lines[1][:50]}")
    with pytest.raises(InputError, match="line 2 is damaged"):
        run(tmp_path / "run", **fitting)


@pytest.mark.parametrize("concurrency", [4, 64])
def test_another_concurrency_on_resume_plays_nothing_twice(run, whole, tmp_path, concurrency):
    copy = shutil.copytree(whole.path, tmp_path / "copy")
    longer = run(copy, resume=True, concurrency=concurrency, steps=4)
    assert [line["stage"] for line in longer.metrics[len(whole.metrics) :]] == ["policy"]


def test_a_relative_path_to_a_critic_resumes_from_elsewhere(whole, tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(whole.path)
    train(
        "grpo", out=tmp_path, env=SECRET, model=tiny(), steps=1, max_new_tokens=2, eval_episodes=0, critic="."
    )
    monkeypatch.chdir(tmp_path)
    assert len(train("grpo", out=tmp_path, resume=True, steps=2).metrics) == 2


def test_a_moved_runs_critic_pays_grpos_turns(whole, tiny, tmp_path, monkeypatch):
    moved, score, rated = shutil.copytree(whole.path, tmp_path / "moved"), Critic.score, []
    assert json.loads((moved / "critic.json").read_text())["reference"] == "initial_model"
    monkeypatch.setattr(Critic, "score", lambda self, group: rated.extend(group) or score(self, group))
    settings = {"steps": 1, "max_new_tokens": 4, "eval_episodes": 0, "critic": str(moved)}
    train("grpo", out=tmp_path / "run", env=SECRET, model=tiny(), **settings)
    assert len(rated) == 32 and "step_weight = 1.0" in (tmp_path / "run" / "config.toml").read_text()


def test_an_environment_without_hidden_text_is_refused(run, tmp_path):
    with pytest.raises(InputError, match="no hidden text"):
        run(tmp_path, env=f"{support.__file__}:Plain")


def test_with_no_pair_a_run_says_that_it_learned_nothing(run, tmp_path, caplog):
    result = run(tmp_path, margin=2, lora_rank=2)
    assert stages(result) == STAGES[:3] and "learned nothing" in caplog.text


@pytest.mark.parametrize(
    ("sign", "changes", "failure"),
    [
        (1, {}, None),
        (-1, {}, "critic's accuracy on withheld pairs above 0.5, and it is 0.00"),
        (1, {"margin": 2}, "tasks with an episode to prefer"),
        (1, {"stop": [chr(n) for n in range(128)] + ["\ufffd"], "candidates": 2}, "candidates differ"),
    ],
)
def test_a_run_goes_on_only_while_its_premises_hold(run, tmp_path, monkeypatch, sign, changes, failure):
    """The episodes and the critic's ratings of them are scripted."""
    groups = [
        [Episode(task=task, turns=[Turn(f"Task {task}", "a", n)], hidden="b") for n in (0.0, 1.0)]
        for task in range(25)
    ]
    rated, learned, step = set(), set(), learner.Learner.step

    def score(_, group):
        rated.add(group[0].task)
        return [[sign * episode.reward] for episode in group]

    monkeypatch.setattr(sweet_rl, "collect", lambda *_: (groups, []))
    monkeypatch.setattr(Critic, "score", score)
    monkeypatch.setattr(
        learner.Learner, "step", lambda self, own: learned.update(g[0].task for g in own) or step(self, own)
    )
    few = {"warmup_steps": 0, "eval_episodes": 0, "steps": 1, "critic_steps": 1, "tasks_per_step": 25}
    with pytest.raises(PremiseError, match=failure) if failure else contextlib.nullcontext():
        result = run(tmp_path, require_premises=True, **few, **changes)
        assert [figure.mean for figure in result.figures.values()] == [1, 1, 1]
        assert len(rated) == 5 and learned - {None} == set(range(25)) - rated


def test_failures_are_ranked_even_on_a_task_that_gave_no_pair():
    quick, slow, failed, unsolved = (
        Episode(str(n), turns=[Turn("", "", reward / turns)] * turns, info={"success": bool(reward)})
        for n, (reward, turns) in enumerate([(1, 1), (1, 2), (0, 1), (0, 1)])
    )
    for ranked_from, expected in (("failed", [failed, unsolved]), ("rejected", [failed, slow])):
        settings = sweet_rl.Settings.parse({"ranked_from": ranked_from})
        assert (
            list(sweet_rl._to_rank(settings, [[quick, slow, failed], [unsolved]], brevity_pairs)) == expected
        )


def test_filters_that_leave_no_pair_are_ignored_with_a_warning(run, whole, tmp_path, caplog):
    result = run(tmp_path, advantage_margin=1e9, advantage_floor=1e9)
    assert same_tensors(weights_of(result.model), weights_of(whole.model)) and "left no pair" in caplog.text


def test_it_samples_on_a_server_and_trains_adapters(run, serve, tmp_path):
    server = serve()
    assert stages(run(tmp_path, sampler=server.spec, lora_rank=2)) == STAGES


def test_it_runs_through_a_real_engine(run, tmp_path):
    few = {"steps": 1, "warmup_steps": 0, "collected_tasks": 2, "critic_steps": 1, "ranked_turns": 2}
    few |= {
        "eval_episodes": 0,
        "margin": 0,
        "lora_rank": 4,
        "lora_modules": "q_proj,v_proj",
        "temperature": 1.5,
    }
    result = run(tmp_path, model=REAL_MODEL, sampler=real_server("sglang"), **few)
    assert stages(result) == ["collect", "critic", "rank", "policy"] and result.metrics[-1]["grad_norm"] > 0


def test_an_older_runs_critic_is_not_measured_on_pairs_that_it_learned_from(
    whole, run, tmp_path, monkeypatch
):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(sweet_rl, "rank", interrupt)
        run(tmp_path, eval_episodes=0)
    load = checkpoint.load_position

    def load_older(folder):
        position = load(folder)
        del position.memory["withholds_tasks"]
        return position

    monkeypatch.setattr(checkpoint, "load_position", load_older)
    older = run(tmp_path, eval_episodes=0, resume=True)
    assert whole.figures.keys() - older.figures.keys() == {"premise, the critic's accuracy on withheld pairs"}
