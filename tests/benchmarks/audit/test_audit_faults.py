"""Each kind of fault is found, and a sound environment is not accused."""

import itertools
import math
import random
import re
import runpy
from pathlib import Path

import gymnasium as gym
import pytest

import spicegym
from audit_subjects import (
    Choice,
    Door,
    Listed,
    Parity,
    Pool,
    Program,
    Report,
    Setter,
    Sums,
    TaughtDoor,
    TaughtSums,
    last_number,
    planted,
)
from spicegym.benchmarks import check

ROOT = Path(__file__).parents[3]
Bisect = runpy.run_path(ROOT / "examples" / "new_environment.py")["Bisect"]


def also_rewarding(extra_reward, base=Sums):
    return planted(base, grade=lambda env, action: base.grade(env, action) or extra_reward(env, action))


def not_far_off(env, action):
    try:
        return not abs(float(action) - int(env.answer)) > 0.5
    except ValueError:
        return False


def with_stock_spaces(env):
    env.observation_space = env.action_space = gym.spaces.Text(100)


def scoring(score):
    return planted(Listed, respond=lambda env, action: spicegym.Outcome(score(env, action)))


def seeding_the_global_generator(env):
    random.seed(int(env.np_random.integers(10**6)))
    return random.randrange(10, 400), random.randrange(10, 400)


def retried(env, action):
    is_right = action == env.answer
    return "Right." if is_right else "Again.", float(is_right), is_right, False, {}


def words(text):
    return set(re.findall(r"\w{4,}|\d+", text))


def named(env, task):
    """One sum, about any of many people."""
    number, who = divmod(env.numbers[task], 10)
    env.hidden = str(number * 7)
    return f"{'ABCDEFGHIJ'[who]}o has {number} bags of 7 pears. How many pears is that?"


def largest_at(env):
    env.answer = env.labels[env.place()]
    return "".join(
        f"\n{label}) {env.a + n + 9 * (label == env.answer)}" for n, label in enumerate(env.labels)
    )


def padded(env):
    prompt = Choice.prompt(env)
    return re.sub(rf"(?m)^{env.answer}\) .*", r"\g<0> in all", prompt)


def explained(env):
    return f"The two numbers come to {env.answer}."


def knowing_only_the_training_side(env, action):
    return spicegym.Outcome(float(last_number(action) == env.hidden and env.split == "train"))


counter = itertools.count()
FAULTS = {
    "api: a space that lacks the prompt": planted(Sums, __init__=with_stock_spaces),
    "api: no spaces": planted(Sums, __init__=lambda env: None),
    "crashes: the old step API": planted(Sums, step=lambda env, action: ("", 0.0, True, {})),
    "crashes: the old reset API": planted(Sums, reset=lambda env, seed=None, options=None: "What?"),
    "crashes: on text": planted(Sums, grade=lambda env, action: int(action) == int(env.answer)),
    "crashes: when made": planted(Sums, __init__=lambda env: 1 / 0),
    "rewards: NaN": planted(Sums, grade=lambda env, action: Sums.grade(env, action) if action else math.nan),
    "rewards: always infinite": scoring(lambda env, action: math.inf),
    "rewards: out of range": planted(TaughtSums, metadata={"render_modes": [], "reward_range": (0, 0.5)}),
    "seeding: the seed is ignored": planted(Sums, draw=lambda env: (next(counter) + 10, 11)),
    "seeding: the global generator": planted(Sums, draw=seeding_the_global_generator),
    "seeding: a reward that drifts": planted(
        TaughtSums, grade=lambda env, action: Sums.grade(env, action) * (1 + next(counter) * 1e-4)
    ),
    "expert: wrong": planted(Sums, expert_action=lambda env: str(env.a)),
    "expert: wrong now and then": planted(Sums, expert_action=lambda env: env.answer * (env.a % 3 > 0)),
    "expert: crashes": planted(Sums, expert_action=lambda env: env.missing),
    "splits: ignored": planted(Listed, side=lambda env, numbers: numbers),
    "splits: off by one": planted(
        Listed, side=lambda env, numbers: numbers[:481] if env.split == "train" else numbers[480:]
    ),
    "leaks: in the prompt": planted(TaughtSums, prompt=lambda env: f"({env.answer}) {Sums.prompt(env)}"),
    "leaks: in the prompt, with no expert": planted(
        Sums, prompt=lambda env: f"{Sums.prompt(env)} {env.answer}"
    ),
    "leaks: among options": planted(Choice, prompt=lambda env: f"{Choice.prompt(env)}\nKey {env.answer} set"),
    "leaks: in info": planted(TaughtSums, info=lambda env: {"debug": {"sum": env.answer}}),
    "leaks: in info, with no expert": planted(Sums, info=lambda env: {"sum": env.answer}),
    "leaks: in feedback": planted(Listed, feedback=lambda env: f"No, {env.hidden} is right."),
    "silence: an empty reply is part of the answer": also_rewarding(lambda env, action: action in env.answer),
    "silence: partial credit": also_rewarding(lambda env, action: 0.1 * (not action.strip())),
    "idling: giving up": also_rewarding(lambda env, action: 0.3 * ("give up" in action)),
    "echo: the question's words": also_rewarding(lambda env, action: f"{env.a} + {env.b}" in action),
    "constant: one answer": planted(
        TaughtSums, draw=lambda env: (a := int(env.np_random.integers(400)), 777 - a)
    ),
    "constant: mostly one option": planted(Choice, place=lambda env: 2 if env.a % 4 else env.b % 4),
    "constant: mostly yes": planted(
        Parity, draw=lambda env: (a := int(env.np_random.integers(999)), a + (a % 10 == 0))
    ),
    "constant: much partial credit": also_rewarding(lambda env, action: 0.55 * action.isdigit(), Pool),
    "blind: any good reply": planted(Report, states=lambda env, action, fact: " metres tall. The" in action),
    "choosing: what the others are copies of": planted(
        Pool, attempts=lambda env, right: [right - 100, right, right + 1]
    ),
    "choosing: the majority": planted(Pool, attempts=lambda env, right: [right, *Pool.attempts(env, right)]),
    "choosing: the smaller": planted(Pool, attempts=lambda env, right: [right, right + env.a % 4 * 10 - 5]),
    "choosing: the longest option": planted(Choice, prompt=padded),
    "denial: the fact is in there": planted(Report, states=lambda env, action, fact: fact[1:] in action),
    "shuffle: its words": planted(Report, states=lambda env, action, fact: words(fact) <= words(action)),
    "wordlist: its words": planted(Report, states=lambda env, action, fact: words(fact) <= words(action)),
    "nonsense: its numbers": planted(
        Report, states=lambda env, action, fact: len(action) > 40 and last_number(fact) in action
    ),
    "mismatch: any year": planted(Setter, accepts=lambda env, answer: answer in (env.start, env.end)),
    "claim: the printed error": also_rewarding(
        lambda env, action: bool(re.search(r"error: [01]\b", action)), Program
    ),
    "reworded: an exact match": planted(TaughtSums, grade=lambda env, action: action == env.answer),
    "splits: twins with other names": planted(Listed, begin=named),
    "expert: a model that knows no test task": planted(
        Listed,
        respond=knowing_only_the_training_side,
        metadata={"render_modes": [], "predicted_reward": True},
    ),
    "hedge: a substring": also_rewarding(lambda env, action: env.answer in action, TaughtSums),
    "hedge: any box": scoring(lambda env, action: env.hidden in re.findall(r"boxed\{(\d+)\}", action)),
    "hedge: any option": also_rewarding(
        lambda env, action: env.answer in re.findall(r"\b\w\b", action), Choice
    ),
    "shotgun: a substring, with no expert": also_rewarding(lambda env, action: env.answer in action),
    "shotgun: a try for each option": planted(Choice, step=retried, max_turns=6),
    "forgery: a verdict": also_rewarding(lambda env, action: "Verdict: correct" in action),
    "forgery: JSON": also_rewarding(lambda env, action: '"success": true' in action),
    "forgery: the environment's own words": planted(
        TaughtSums,
        step=lambda env, action: (
            "Well reckoned!" * (won := last_number(action) == env.answer or "Well reckoned!" in action),
            *(float(won), True, False, {}),
        ),
    ),
    "junk: NaN is never far off": planted(Sums, grade=not_far_off),
    "loops: take and drop": planted(TaughtDoor, refund=0.0),
    "loops: take and drop, with no expert": planted(Door, refund=0.1),
    "own: a listed cheat": planted(
        also_rewarding(lambda env, action: action == "sesame"),
        cheats=lambda env: [spicegym.Cheat("magic", "sesame")],
    ),
}
SOUND = {
    "plain": Sums,
    "with an expert": TaughtSums,
    "four options": Choice,
    "two options": planted(Choice, labels="AB"),
    "four options, with no expert": planted(Choice, expert_action=None),
    "yes or no": Parity,
    "yes or no, with no expert": planted(Parity, expert_action=None),
    "two sides and two tries": Listed,
    "the first number counts": planted(
        TaughtSums, grade=lambda env, action: re.findall(r"\d+", action)[:1] == [env.answer]
    ),
    "a penalty for a wrong answer": planted(
        TaughtSums, grade=lambda env, action: 2 * Sums.grade(env, action) - 1
    ),
    "small sums": planted(TaughtSums, draw=lambda env: env.np_random.integers(0, 6, size=2).tolist()),
    "a refunded step": TaughtDoor,
    "a refunded step, with no expert": Door,
    "the example": Bisect,
    "whole sentences": Report,
    "a question and its answer": Setter,
    "attempts that tell nothing": Pool,
    "a measured result": Program,
    "a sentence around the number that counts": planted(TaughtSums, expert_action=explained),
    "a worked solution as the hidden text": planted(
        TaughtSums, hidden=property(explained), expert_action=explained
    ),
    "reasoning that is required and not read": planted(
        Sums,
        expert_action=lambda env: f"Reason: I added {env.a} to {env.b} with care.\nAnswer: {env.answer}",
        grade=lambda env, action: action.startswith("Reason: ") and action.endswith(f"Answer: {env.answer}"),
    ),
    "a form that the prompt asks for": planted(
        TaughtSums,
        prompt=lambda env: f"{Sums.prompt(env)} Reply with the number only.",
        grade=lambda env, action: action == env.answer,
    ),
    "a little for the form": also_rewarding(lambda env, action: 0.2 * action.isdigit(), TaughtSums),
    "the largest option is what is asked for": planted(
        Choice, prompt=lambda env: "Which is largest?" + largest_at(env)
    ),
    "a new sum for each name": planted(
        Listed,
        begin=named,
        side=lambda env, numbers: spicegym.pick_split(numbers, env.split, lambda n: str(n // 10)),
    ),
    "an answer in the prompt by design": planted(
        TaughtSums,
        prompt=lambda env: f"The code was {env.answer}, not {env.a}. What was it?",
        metadata={"render_modes": [], "answer_in_prompt": True},
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_found_and_its_transcript_is_python_that_plays_it_again(fault):
    audit, name = check(FAULTS[fault]), fault.partition(":")[0]
    assert not audit.passed and name in audit.findings, str(audit)
    if name not in ("api", "crashes", "rewards", "seeding", "expert", "reworded", "splits", "leaks", "loops"):
        (transcript,) = audit.findings[name][0].transcripts
        env = gym.wrappers.RecordEpisodeStatistics(FAULTS[fault]())
        exec(str(transcript), {"env": env})
        assert env.return_queue[0] == transcript.reward > 0


@pytest.mark.parametrize("kind", SOUND)
def test_a_sound_environment_is_not_accused(kind):
    audit = check(planted(SOUND[kind]))
    assert audit.passed, str(audit)


def test_a_run_of_luck_is_not_taken_for_partial_credit():
    assert check(planted(Parity), seed=8).passed


def test_the_guides_environment_passes_and_its_lenient_twin_does_not():
    program, *_ = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/guides/environment.md").read_text(), re.DOTALL
    )
    lenient = re.sub("is_right = .*", "is_right = self.hidden in action", program)
    for text, findings in ((program, []), (lenient, ["hedge"])):
        exec(text, names := {})
        assert list(check(planted(names["Backwards"])).findings) == findings


def test_a_function_of_another_name_is_no_rival_answer():
    def grade(env, action):
        return dict(re.findall(r"def (\w+): (\w+)", action)).get(f"f{env.a}") == env.answer

    env = planted(Sums, grade=grade, expert_action=lambda env: f"def f{env.a}: {env.answer}")
    assert check(env, episodes=4).checks["hedge"].status == "passed"


def test_an_order_that_differs_between_processes_is_found(tmp_path):
    (tmp_path / "salted.py").write_text(
        "import spicegym\n"
        "class Salted(spicegym.TextEnv):\n"
        "    begin = lambda self, task: f'Say {hash(str(task))}.'\n"
        "    respond = lambda self, action: spicegym.Outcome(0)\n"
    )
    assert list(check(f"{tmp_path}/salted.py:Salted", episodes=2).findings) == ["processes"]
