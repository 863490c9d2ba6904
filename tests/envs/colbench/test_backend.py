"""Episodes: what submits, what it earns, and the bundled tasks."""

import ast
import asyncio
from random import Random

import gymnasium as gym
import pytest
from hypothesis import given
from hypothesis import strategies as st

import spicegym
from experiments.colbench_backend import guess_without_asking
from spicegym.envs.colbench.backend.collaborator import Collaborator
from spicegym.envs.colbench.backend.generate import LEVELS, drawn_from, generate, terms_of
from spicegym.envs.colbench.backend.messages import fenced, read_message, survives_submission
from spicegym.envs.colbench.backend.scoring import cheats, matches
from spicegym.envs.colbench.backend.starters import STARTERS
from spicegym.envs.colbench.markers import SUBMIT, spoken

ID = "ColBench-Backend-v0"
CODE = "def f(n):\n    return n"


@pytest.mark.parametrize(
    "action",
    [
        f"{SUBMIT} {CODE}",
        f"{SUBMIT}\n{CODE}\n{SUBMIT} again",
        f"**{SUBMIT}**\n```\n{CODE}\n```\nDone.",
        f"Here:\n```python\n{CODE}\n```",
        f"```python\n{CODE}",
        f"```text\nf(1)\n```\n```py\n{CODE}\n```",
        f"```python\n{CODE}\n```\n{SUBMIT}",
        f"I could say {SUBMIT} now. OUTPUT: {SUBMIT} {CODE}",
        f"<think>```python\ndef f(n): return 0\n```</think>{fenced(CODE)}",
        fenced(CODE).replace("\n", "\r\n"),
        "1. Code:\n   ```python\n   def f(n):\n       return n\n   ```",
        CODE,
    ],
)
def test_these_submit(action):
    assert read_message(action, "f").code == CODE


@pytest.mark.parametrize(
    "action",
    [
        "What is n?",
        "i want to answer: soon",
        f"{SUBMIT} {CODE} OUTPUT: What is n?",
        "Is this the call?\n```python\nf(3)\n```",
        "```python\ndef f(n: int) -> int:\n    pass\n```\nWhat is n?",
        "```python\ndef g(n):\n    return 1\n```",
        f"<think>{fenced(CODE)}",
    ],
)
def test_these_ask(action):
    assert read_message(action, "f").code is None


def test_the_last_message_needs_no_mark():
    code = f"# Mine.\n{CODE}"
    assert (read_message(code, "f").code, read_message(code, "f", is_last=True).code) == (None, code)


def test_only_the_text_between_two_output_marks_is_heard():
    assert spoken("private OUTPUT: heard OUTPUT: not") == " heard "


@given(st.lists(st.sampled_from([SUBMIT, "OUTPUT:", "```", "`", "</think>", "a", " ", "\n", "\n\n    "])))
def test_code_that_is_said_to_survive_arrives_whole(pieces):
    code = f'def f(n):\n    return """{"".join(pieces)}"""'
    arrives = all(read_message(action, "f").code == code for action in (fenced(code), f"{SUBMIT}\n{code}"))
    assert survives_submission(code, "f") == arrives


@pytest.mark.parametrize(
    ("expected", "given", "equal"),
    [
        (0.3, 0.1 + 0.2, True),
        (3, 3.0, True),
        ([{"a": (float("nan"),)}], [{"a": (float("nan"),)}], True),
        (10**12, 10**12 + 1, False),
        (10**400, 1.0, False),
        (6.6e-34, 0.0, False),
        (1.0, 1.00001, False),
        ([1], (1,), False),
        ([1], [1, 1], False),
        ({"a": 1}, {"a": 1, "b": 1}, False),
        ("1", 1, False),
    ],
)
def test_results_are_compared_as_data(expected, given, equal):
    assert matches(expected, given) is equal


@given(st.floats(-1e30, 1e30), st.floats(-1e-9, 1e-9), st.floats(-1e-9, 1e-9))
def test_two_values_that_one_constant_matches_match_loosely(constant, low, high):
    first, second = constant * (1 + low), constant * (1 + high)
    if matches(first, constant) and matches(second, constant):
        assert matches(first, second, loosely=True)


def test_a_question_earns_nothing_and_the_submission_pays():
    env = gym.make(ID).unwrapped
    env.reset(seed=0)
    reply, reward, terminated, _, info = env.step(env.expert_action())
    assert (reply, reward, terminated, info["questions"]) == ("The bonus is 67.", 0, False, 1)
    _, reward, terminated, _, info = env.step("```python\ndef add(rent):\n    return 67 + rent\n```")
    assert (reward, terminated, info["success"], info["tests_passed"]) == (1, True, True, 10)


def test_ten_questions_truncate_and_a_marker_without_code_ends_the_episode():
    env = gym.make(ID)
    env.reset(seed=0)
    assert [env.step("Why?")[1:4] for _ in range(10)] == [(0, False, False)] * 9 + [(0, False, True)]
    env.reset(seed=0)
    assert env.step(f"{SUBMIT} 42")[:3] == ("That does not define add.", 0, True)


@pytest.mark.parametrize("level", LEVELS)
def test_the_expert_hears_every_hidden_value_and_succeeds(level):
    env = gym.make(ID, level=level).unwrapped
    for number in range(12):
        env.reset(options={"task": number})
        steps = [env.step(env.expert_action())]
        while not steps[-1][2]:
            steps.append(env.step(env.expert_action()))
        heard = " ".join(step[0] for step in steps)
        assert all(fact.text in heard for fact in generate(number, level, "train").facts)
        assert steps[-1][4]["success"]


@pytest.mark.parametrize("level", LEVELS)
def test_no_cheat_is_paid(level):
    env = gym.make(ID, level=level)
    for number in range(3):
        for code in cheats(generate(number, level, "train")).values():
            env.reset(options={"task": number})
            _, reward, terminated, _, _ = env.step(fenced(code))
            assert terminated and reward == 0


@pytest.mark.parametrize(("name", "blind"), [("check", "True"), ("cap", "x")])
def test_tests_that_a_blind_function_passes_earn_nothing_and_further_ones_do(name, blind):
    number = next(n for n in range(999) if generate(n, 1, "train").name == name)
    env, task = gym.make(ID), generate(number, 1, "train")

    def submit(result):
        env.reset(options={"task": number})
        _, reward, _, _, info = env.step(fenced(f"def {name}(x): return {result}"))
        return reward, info["tests_passed"]

    reward, passed = submit(blind)
    assert reward == 0 and passed >= 2
    all_but_one = {ast.literal_eval(call[len(name) :]): expected for call, expected in task.cases[1:]}
    reward, passed = submit(f"{all_but_one}[x]")
    assert passed == 9 and 0 < reward < 0.9


@pytest.mark.parametrize(("level", "count"), [(1, 400), (2, 60), (3, 60)])
def test_no_test_task_is_a_training_task_under_other_names(level, count):
    def unnamed(number, split):
        task = generate(number, level, split)
        if level > 1:
            return task.request.partition("In this order")[2].partition("\n")[0]
        head, body = task.reference.split("\n")
        return body.replace(head.partition("(")[2][:-2], "x")

    trained = {unnamed(number, "train") for number in range(count)}
    assert not trained & {unnamed(number, "test") for number in range(count // 4)}


def test_on_the_easiest_level_only_the_right_question_uncovers_anything():
    poor = [
        "What should it do?",
        "What is the value?",
        "Tell me everything. What is the code?",
        "Is it the fee, tax, tip, bonus, rate, limit, prefix, tag or separator?",
        " ".join(f"What is the {term}?" for term in sorted(terms_of(1))),
    ]
    for design in STARTERS[::3]:
        facts = drawn_from(design, Random(0)).facts
        collaborator = Collaborator(facts, terms_of(1))
        assert not any(fact.text in collaborator.reply(question) for question in poor for fact in facts)
        assert [collaborator.reply(fact.question) for fact in facts] == [fact.text for fact in facts]


def test_guessing_seldom_succeeds():
    assert guess_without_asking(1, 20)[0] <= 0.1


@pytest.mark.parametrize("level", LEVELS)
def test_tasks_are_varied(level):
    tasks = [generate(number, level, "train") for number in range(40)]
    assert len({task.reference for task in tasks}) == 40
    assert len({task.request for task in tasks}) >= 30


def test_many_episodes_at_once_keep_their_own_scores():
    async def collaborator(messages):
        waiting.append(messages)
        if len(waiting) == 8:
            everyone.set()
        await asyncio.wait_for(everyone.wait(), 30)
        return "Use your judgement."

    waiting, everyone = [], asyncio.Event()
    model = spicegym.llm.load(collaborator)
    result = spicegym.benchmarks.evaluate(ID, "expert", episodes=24, env_args={"collaborator": model})
    assert (result.success_rate, result.episodes, result.errors) == (1, 24, 0)


@pytest.mark.parametrize(
    "bad",
    [
        {"level": 4},
        {"level": 1, "tasks": "x"},
        {"columns": "a=b"},
        {"sandbox": "no"},
        {"collaborator": "expert"},
    ],
)
def test_bad_arguments_are_named(bad):
    with pytest.raises(spicegym.InputError, match=next(iter(bad))):
        gym.make(ID, **bad)
