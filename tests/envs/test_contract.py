"""The public contract, checked on every registered id."""

import asyncio
import math
import pickle
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from every_id import EVERY_ID
from gymnasium.envs.registration import load_env_creator
from gymnasium.utils.env_checker import check_env

import spicegym
from speedrun_double import replace_runs
from support import SMALL_MODELS

VARIANTS = [
    ("SPICE-Corpus-v0", {"role": "challenger"}),
    ("SPICE-Corpus-v0", {"open_book": False}),
    ("Shop-v0", {"level": 3}),
]
CASES = [(env_id, needed | SMALL_MODELS.get(env_id, {})) for env_id, needed in EVERY_ID.items()] + VARIANTS
NO_EXPERT = {"Chat-v0"}
IN_PLACE_OF_A_FILE = {"Mix-v0": {"envs": "Nothing-v0"}, "ReasoningGym-v0": {"generator": "nothing"}}
JUNK = ["", " \n", "漢字 🙂 \x00 \ud800", "\\boxed{", "{" * 5000, "Answer:", "9" * 5000, "x" * 1_000_001]


@pytest.fixture(params=CASES, ids=lambda case: "-".join([case[0], *case[1]]))
def case(request, monkeypatch):
    # No clock gives one result twice, so a timed reward is checked here on fixed times.
    if load_env_creator(gym.spec(request.param[0]).entry_point).metadata.get("timed_reward"):
        replace_runs(monkeypatch)
    return request.param


@pytest.fixture
def make(case):
    return lambda **more: gym.make(case[0], **case[1] | more)


def finish(env, policy):
    steps = [env.step(policy(env))]
    while not (steps[-1][2] or steps[-1][3]):
        steps.append(env.step(policy(env)))
    return steps


def expert(env):
    return "I am not sure." if env.unwrapped.spec.id in NO_EXPERT else env.unwrapped.expert_action()


def seeds(env):
    """Fewer where each reply is read by a model."""
    return range(3 if env.unwrapped.metadata.get("judged_reward") else 25)


def total(steps):
    return sum(step[1] for step in steps)


def some_tasks(env):
    if env.unwrapped.metadata.get("needs_extra") == "reasoning-gym":
        return range(15)  # Each draw is a job in the sandbox.
    most = 15 if env.unwrapped.spec.id == "Autodata-v0" else 400  # Its reset tries questions on solvers.
    return range(min(env.unwrapped.num_tasks or 200, most))


# The collector may find another test's socket at any moment.
@pytest.mark.filterwarnings("error", "ignore::ResourceWarning")
def test_passes_gymnasiums_checker(make):
    with make() as env:
        check_env(env.unwrapped)


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_vector_environments_give_what_single_ones_do(case, make, mode):
    envs = gym.make_vec(case[0], num_envs=2, vectorization_mode=mode, **case[1])
    singles = [make(), make()]
    try:
        assert envs.reset(seed=3)[0] == tuple(env.reset(seed=3 + i)[0] for i, env in enumerate(singles))
        actions = (expert(singles[0]), "é漢🙂")
        expected = [env.step(action) for env, action in zip(singles, actions, strict=True)]
        observations, rewards, *_ = envs.step(actions)
        assert observations == tuple(step[0] for step in expected)
        assert list(rewards) == [step[1] for step in expected]
    finally:
        envs.close()


def test_stock_wrappers_work(make):
    env = gym.wrappers.RecordEpisodeStatistics(gym.wrappers.TimeLimit(make(), 50))
    env.reset(seed=0)
    steps = finish(env, expert)
    assert steps[-1][4]["episode"]["r"] == pytest.approx(total(steps))


def test_expert_succeeds_and_steps_sum_to_the_score(make):
    stepwise, at_end = make(), make(step_rewards=False)
    for seed in seeds(stepwise):
        stepwise.reset(seed=seed)
        at_end.reset(seed=seed)
        steps, late = finish(stepwise, expert), finish(at_end, expert)
        assert steps[-1][4]["success"] is (stepwise.spec.id not in NO_EXPERT)
        assert total(steps) == pytest.approx(late[-1][1])
        assert not any(step[1] for step in late[:-1])


@pytest.mark.parametrize("action", JUNK, ids=range(len(JUNK)))
def test_any_string_gets_feedback_and_earns_nothing(make, action):
    env = make(max_turns=2)
    env.reset(seed=1)
    steps = finish(env, lambda _: action)
    assert len(steps) <= 2 and steps[0][0] and steps[-1][4]["success"] is False
    assert math.isfinite(total(steps)) and total(steps) <= 0


def test_echoing_the_prompt_does_not_succeed(make):
    env = make()
    for seed in seeds(env):
        prompt, _ = env.reset(seed=seed)
        assert not finish(env, lambda _, prompt=prompt: prompt)[-1][4]["success"]


def test_one_seed_gives_one_episode_in_any_thread_and_touches_no_global_generator(make):
    def transcript(seed):
        env = make()
        return env.reset(seed=seed), finish(env, expert)

    states = random.getstate(), np.random.get_state()[1].tolist()
    expected = [transcript(seed) for seed in range(6)]
    with ThreadPoolExecutor(3) as threads:
        assert list(threads.map(transcript, range(6))) == expected
    assert len({start[0] for start, _ in expected}) > 1
    assert states == (random.getstate(), np.random.get_state()[1].tolist())


IN_ANOTHER_PROCESS = """
import gc, sys, gymnasium
gc.set_threshold(100_000)
gymnasium.make("spicegym:Shop-v0")  # Naming the package imports it.
import verdicts
verdicts.share_verdicts()
for line in sys.stdin:
    env_id, arguments = eval(line)
    with gymnasium.make(env_id, **arguments) as env:
        print(ascii([(env.reset(seed=s), env.unwrapped.hidden) for s in range(30)]), flush=True)
"""


@pytest.fixture(scope="module")
def other_process():
    """One for all ids, as starting takes longer than most of them do."""
    command = [sys.executable, "-c", IN_ANOTHER_PROCESS]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=Path(__file__).parents[1], **pipes) as process:
        yield process
        process.kill()  # A forked child may hold its input open.


def test_one_seed_gives_one_episode_in_another_process(case, make, other_process):
    env = make()
    expected = ascii([(env.reset(seed=s), env.unwrapped.hidden) for s in range(30)])
    print(ascii(case), file=other_process.stdin, flush=True)
    assert other_process.stdout.readline().strip() == expected


def test_the_sides_share_no_task(case, make):
    # An examiner only passes over passages, so one that accepts all of them shows more prompts, and sooner.
    is_examined = case[0] == "Autodata-v0" or case[1].get("role") == "challenger"
    lenient = {"examiner": lambda _: "VERDICT: YES"} if is_examined else {}

    def prompts(split):
        env = make(split=split, **lenient)
        return {env.reset(seed=0, options={"task": task})[0] for task in some_tasks(env)}

    train, test = prompts("train"), prompts("test")
    assert train and test and not train & test


def test_the_hidden_text_is_not_shown(make):
    env = make()
    for seed in seeds(env):
        prompt, info = env.reset(seed=seed)
        hidden = env.unwrapped.hidden
        steps = finish(env, lambda _: "")
        shown = [
            str(value) for step in steps for value in (step[0], *step[4].values()) if isinstance(value, str)
        ]
        shown += [value for value in info.values() if isinstance(value, str)]
        shown += [] if env.unwrapped.metadata.get("answer_in_prompt") else [prompt]
        assert hidden
        # A digit or two is bound to turn up by chance.
        assert len(hidden) < 4 or not any(f" {hidden} " in f" {text} " for text in shown)


def test_a_snapshot_branches_an_episode(make):
    env, other = make(), make()
    env.reset(seed=4)
    env.reset()
    state = pickle.loads(pickle.dumps(env.unwrapped.snapshot()))
    expected = finish(env, expert)
    other.reset(seed=9)
    for branch in (env, other):
        branch.unwrapped.restore(state)
        assert finish(branch, expert) == expected


def test_step_works_inside_a_running_loop_and_equals_astep(make):
    async def in_notebook():
        blocking, awaited = make(), make().unwrapped
        assert blocking.reset(seed=2) == await awaited.areset(seed=2)
        assert blocking.step(expert(blocking)) == await awaited.astep(expert(awaited))

    asyncio.run(in_notebook())


@pytest.mark.parametrize("bad", [{"split": "tset"}, {"max_turns": 0}, {"tasks": "no/such/file.jsonl"}])
def test_bad_arguments_are_input_errors(case, make, bad):
    if "tasks" in bad:
        bad = IN_PLACE_OF_A_FILE.get(case[0], bad)
    with pytest.raises(spicegym.InputError):
        make(**bad)


def test_a_task_out_of_range_is_an_input_error(make):
    env = make()
    with pytest.raises(spicegym.InputError, match="task"):
        env.reset(options={"task": env.unwrapped.num_tasks or -1})
