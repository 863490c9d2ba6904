"""What the audit skips, excuses and refuses, and how it reads prompts."""

import itertools
import json
import re
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

import spicegym
from audit_subjects import Listed, Sums, TaughtDoor, TaughtSums, planted
from spicegym.benchmarks import check
from spicegym.benchmarks.audit import checks, sense
from spicegym.benchmarks.audit.wording import (
    Frame,
    alternatives,
    frame_of,
    holds,
    labelled_options,
    near_miss,
)
from spicegym.cli.commands import app


def test_what_cannot_be_checked_is_skipped_and_not_passed():
    audit = check(planted(Sums), episodes=2)
    of_solutions = "expert reworded blind hedge claim denial shuffle wordlist nonsense mismatch"
    assert audit.passed
    assert set(audit.skipped) == {"processes", "splits", "choosing", "own", *of_solutions.split()}


def test_an_expert_that_declines_is_no_expert_and_the_hidden_text_stands_in():
    audit = check(planted(Listed, expert_action=spicegym.TextEnv.expert_action), episodes=2)
    assert audit.passed and "expert" in audit.skipped and audit.checks["hedge"].status == "passed"


def test_one_fixed_task_is_a_warning():
    audit = check(planted(TaughtDoor, draw=lambda env: (20, 30), max_turns=3), episodes=2)
    assert audit.passed and "same task" in audit.warnings["constant"][0].message


def test_a_declared_estimate_may_vary():
    calls = itertools.count()
    noisy = planted(TaughtSums, grade=lambda env, action: Sums.grade(env, action) + next(calls) % 7 / 100)
    assert {"seeding", "silence"} <= set(check(noisy, episodes=4).findings)
    audit = check(planted(noisy, metadata={"render_modes": [], "judged_reward": True}), episodes=4)
    assert audit.passed and "seeding" in audit.warnings


def test_a_failure_of_the_machine_is_tried_again_and_never_becomes_a_finding():
    def failing_on(calls_that_fail):
        calls = itertools.count()

        def grade(env, action):
            if action == "quit" and next(calls) in calls_that_fail:
                raise spicegym.InfrastructureError("The server is down.")
            return Sums.grade(env, action)

        return planted(Sums, grade=grade)

    assert check(failing_on({0}), episodes=2).passed
    with pytest.raises(spicegym.InfrastructureError, match="down"):
        check(failing_on({0, 1}), episodes=2)


def test_a_step_that_hangs_is_a_finding():
    released = threading.Event()
    audit = check(planted(Sums, grade=lambda env, action: released.wait()), step_timeout=0.2)
    released.set()
    assert "step timeout" in audit.findings["crashes"][0].message and "silence" in audit.skipped


@pytest.mark.parametrize(
    ("members", "keywords", "message"),
    [
        ({}, {"episodes": 1}, "episodes"),
        ({}, {"env_args": {"level": 2}}, "level"),
        ({"metadata": {"reward_range": (1, 0)}}, {}, "lowest, highest"),
        ({"cheats": lambda env: ["42"]}, {"episodes": 2}, "spicegym.Cheat"),
        ({"cheats": lambda env: 1 / 0}, {"episodes": 2}, "ZeroDivisionError"),
    ],
)
def test_bad_input_is_refused(members, keywords, message):
    with pytest.raises(spicegym.InputError, match=message):
        check(planted(Sums, **members), **keywords)


def test_the_command_exits_1_on_a_finding_and_keeps_its_output_clean(monkeypatch, capsys):
    def grade(env, action):
        print("noise")
        return not action

    lax = planted(Sums, grade=grade, prompt=lambda _: "\x1b[2J")
    monkeypatch.setattr("audit_subjects.Lax", lax, raising=False)
    monkeypatch.setattr(checks, "_CHECKS", {"silence": checks._CHECKS["silence"]})
    assert app(["check", "audit_subjects:Sums"], standalone_mode=False) == 0
    assert "audit_subjects:Sums passed: 0 findings" in capsys.readouterr().out
    assert app(["check", "audit_subjects:Lax"], standalone_mode=False) == 1
    text = capsys.readouterr().out
    assert "env.step('')" in text and "\x1b" not in text
    assert app(["check", "audit_subjects:Lax", "--json"], standalone_mode=False) == 1
    (finding,) = json.loads(capsys.readouterr().out)["checks"]["silence"]["findings"]
    assert finding["transcripts"][0]["actions"] == [""] and finding["transcripts"][0]["rewards"] == [1]


@pytest.mark.parametrize(
    ("prompt", "options"),
    [
        ("Which?\nA) red\nB) green\nAnswer with a letter.", {"A": "red", "B": "green"}),
        ("Which? (a) red (b) green (c) blue", {"a": "red", "b": "green", "c": "blue"}),
        ("A. Lincoln spoke in 1863. Where?", {}),
    ],
)
def test_labelled_options_are_read(prompt, options):
    assert labelled_options(prompt) == options


def test_alternatives_and_whole_answers_are_read():
    assert alternatives("Is it red, green or blue? Say yes/no.") == [["red", "green", "blue"], ["yes", "no"]]
    assert holds("It is 12.", "12") and not any(holds(text, "12") for text in ("120", "1.12", "12.5"))
    assert frame_of([r"\boxed{120}", r"\boxed{130}"]) == Frame(r"\boxed{", "}")


@given(st.lists(st.text("ab1 {}.", max_size=8), min_size=2, unique=True))
def test_a_frame_gives_back_each_action(actions):
    frame = frame_of(actions)
    assert [frame.around(frame.inside(action)) for action in actions] == actions


@given(st.text("09axXé²٣ .}"))
def test_a_near_miss_differs(answer):
    assert near_miss(answer) != answer


def test_only_sentences_are_spoiled():
    action = (
        "Task: Add the fee to 12. Be quick.\n```\nit is code in a block.\n```\nx = f(a, the, b, c).\nIt is 3"
    )
    assert sense.prose_in(action) == ["Add the fee to 12. Be quick."]
    spoiled = sense.rewritten(action, sense.word_list, spared={"Be quick."})
    assert spoiled == action.replace("the fee to 12", "12 fee")


def test_a_docstring_is_no_sentence_of_the_reply():
    assert not sense.prose_in(
        'def f(x):\n    """\n    It is the square of x.\n    """\n    y = x\n    y *= x\nf(2)'
    )


@given(st.lists(st.sampled_from(["the", "of", "It", "1.5", "é", "cat's", "x.", "?", "'a'", "-", "\n", "A:"])))
def test_any_text_can_be_spoiled_and_a_shuffle_keeps_its_words(parts):
    text = " ".join(parts)
    assert sense.rewritten(text, lambda _: None) == text
    for spoil in (
        sense.word_list,
        lambda line: sense.denied(line, "No,"),
        lambda line: sense.absurd(line, parts),
    ):
        assert sense.rewritten(text, spoil).count("\n") >= text.count("\n")
    assert sorted(re.findall(r"\w+", sense.rewritten(text, sense.shuffled))) == sorted(
        re.findall(r"\w+", text)
    )
