"""The adapter, on the real library in the real sandbox."""

import json
import re
import sys

import gymnasium as gym
import pytest

import spicegym
from experiments.reasoning_gym import survey
from spicegym.benchmarks import check
from spicegym.envs.reasoning import library
from spicegym.envs.reasoning.env import ReasoningGymEnv, tagged
from spicegym.rewards.answers.finding import exact_answer


def play(env, answer_to, seed=0):
    prompt, _ = env.reset(seed=seed)
    return env.step(tagged(answer_to(prompt, env.hidden)))


def test_it_passes_the_audit_and_the_library_stays_out_of_this_process():
    audit = check(lambda **arguments: gym.make("ReasoningGym-v0", **arguments), episodes=2)
    assert audit.passed and audit.checks["expert"].status == "passed", str(audit)
    assert "reasoning_gym" not in sys.modules


def test_the_sides_of_a_small_generator_share_no_question():
    def questions(split):
        env = ReasoningGymEnv(config={"max_terms": 2, "max_digits": 1}, split=split)
        return {env.reset(seed=seed)[0] for seed in range(8)}

    train, test = questions("train"), questions("test")
    assert len(train) > 1 < len(test) and not train & test


@pytest.mark.parametrize("generator", ["gsm_symbolic", "graph_color", "intermediate_integration"])
def test_generators_with_a_fixed_size_or_many_right_answers_work(generator):
    env = ReasoningGymEnv(generator=generator, split="all")
    assert play(env, lambda _, right: right)[1] == 1 and play(env, lambda *_: "?")[1] == 0


def a_target_made_of_symbols(prompt, right):
    return f"(x - x) * ({right}) + {' + '.join(['x/x'] * round(eval(right)))}"


@pytest.mark.parametrize(
    ("generator", "wrong"),
    [
        ("coin_flip", lambda *_: "0"),
        ("complex_arithmetic", lambda *_: "nan"),
        ("countdown", a_target_made_of_symbols),
        ("game_of_life_halting", lambda *_: "perhaps"),
        ("number_sorting", lambda _, right: json.dumps(["nan"] * len(right.split(",")))),
        ("puzzle24", lambda *_: "1 * 2 * 3 * 4"),
        ("spell_backward", lambda _, right: f"{right} or not"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_answer_that_the_library_pays_in_full_earns_nothing(generator, wrong):
    env = ReasoningGymEnv(generator=generator, split="all")

    def unrepaired(seed):
        answer = wrong(env.reset(seed=seed)[0], env.hidden)
        code = "score(name, '{}', entry, answer, None, 60)"
        return env._library._value(code, name=generator, entry=env._problem.entry, answer=answer)[1]

    seed = next(seed for seed in range(40) if unrepaired(seed) >= 1)
    assert play(env, wrong, seed)[1] == 0 and play(env, lambda _, right: right, seed)[1] == 1


def test_an_answer_is_never_run_as_code():
    env = ReasoningGymEnv(generator="polynomial_multiplication", split="all")
    assert play(env, lambda _, right: right)[1] == 1
    assert play(env, lambda _, right: f"expand({right})")[1] == 0
    env = ReasoningGymEnv(generator="string_insertion", split="all", partial_credit=True)
    assert play(env, lambda _, right: repr(list(right)))[1] == 0.1
    assert play(env, lambda _, right: f"list({right!r})")[1] == 0


def test_an_answer_that_hangs_the_scorer_earns_nothing_and_the_next_is_scored(monkeypatch):
    env = ReasoningGymEnv(generator="polynomial_multiplication", split="all")
    with monkeypatch.context() as patch:
        patch.setattr(library, "SCORING_SECONDS", 0.1)
        assert play(env, lambda *_: "9**9**9**9")[1] == 0
    assert play(env, lambda _, right: right)[1] == 1


def test_partial_credit_is_paid_only_on_request():
    for partial_credit in (False, True):
        env = ReasoningGymEnv(generator="leg_counting", split="all", partial_credit=partial_credit)
        _, reward, _, _, info = play(env, lambda _, right: f"{right} or 7")
        assert 0 < info["library_score"] < 1 and not info["success"]
        assert reward == info["library_score"] * partial_credit


def test_the_survey_tells_full_marks_from_partial_ones():
    solved, full, partial = survey("leg_counting", 2)
    assert solved == 2 and not full and partial["a hedge, right first"] == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"generator": "chain_sun"}, "chain_sum"),
        ({"generator": "propositional_logic"}, "premise"),
        ({"config": {"terms": 3}}, "max_terms"),
        ({"config": {"min_terms": 9}}, "max_terms must be"),
        ({"config": {"seed": 3}}, "reset(seed=)"),
        ({"config": "max_terms=3"}, "dictionary"),
    ],
)
def test_bad_arguments_name_the_fix(arguments, message):
    with pytest.raises(spicegym.InputError, match=re.escape(message)):
        ReasoningGymEnv(**arguments)


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        ("<answer>1</answer> No: <answer> 2\n3 </answer>", "2\n3"),
        ("<think><answer>1</answer></think>Answer: 2", "2"),
        ("<think>Perhaps <answer>1</answer>", ""),
        ("<answer>1", ""),
        (r"It is \boxed{4}.", "4"),
    ],
)
def test_one_answer_is_read_from_a_reply(reply, answer):
    assert exact_answer(reply) == answer


def test_a_problem_that_is_worded_with_other_names_stays_on_one_side():
    def contents(split):
        env = ReasoningGymEnv(generator="aiw", split=split, config={"max_entities": 2})
        return {(*re.findall(r"\d+", env.reset(seed=seed)[0]), env.hidden) for seed in range(10)}

    assert not contents("train") & contents("test")
