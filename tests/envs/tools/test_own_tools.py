"""A user's environment from typed functions: actions, tool calls, task files and step rewards."""

import json
import re
import ssl
from pathlib import Path
from typing import Literal

import gymnasium as gym
import pytest
from gymnasium.utils.env_checker import check_env
from pydantic import BaseModel

import spicegym
from spicegym.envs.tools import State, ToolEnv, ToolError


def balance(bank: State, account: str) -> float:
    """What an account holds."""
    return bank["accounts"][account]


def deposit(bank: State, account: str, amount: float) -> float:
    """Add money, or with a minus sign take it out."""
    if balance(bank, account) + amount < 0:
        raise ToolError("Not enough money.")
    bank["accounts"][account] += amount
    return bank["accounts"][account]


class Bank(ToolEnv):
    functions = (balance, deposit)
    state = {"accounts": {"ann": 50.0, "bob": 20.0, "cy": 0.0}}  # noqa: RUF012
    examples = (
        {"instruction": "Move 5 from ann to bob.", "solution": "deposit('ann', -5)\ndeposit('bob', 5)"},
        {"instruction": "What does bob hold?", "solution": "submit(balance('bob'))"},
        {"instruction": "What do all hold together?", "answer": 70},
    )


def play(task, *actions, env=None):
    env = env or Bank()
    env.reset(options={"task": task})
    return [env.step(action) for action in actions]


def with_tools(*functions, **arguments):
    members = {"functions": functions, "examples": [{"instruction": "Say 1.", "answer": 1}]}
    return type("Own", (ToolEnv,), members)(**arguments)


@pytest.mark.parametrize("code", [True, False])
def test_it_is_a_gymnasium_environment_that_its_expert_solves(code):
    check_env(Bank(code=code), skip_render_check=True)
    assert (
        spicegym.benchmarks.evaluate(Bank, "expert", env_args={"code": code}, split="all").success_rate == 1
    )


def test_the_example_in_the_manual_runs():
    page = (Path(__file__).parents[3] / "docs/guides/environment.md").read_text()
    (program,) = [block for block in re.findall(r"```python\n(.*?)```", page, re.S) if "ToolEnv" in block]
    names = {}
    exec(program, names)
    assert spicegym.benchmarks.evaluate(names["Library"], "expert", split="all").success_rate == 1


CALL = '{"name": "balance", "arguments": {"account": "bob"}}'


@pytest.mark.parametrize(
    "action",
    [
        "balance('bob')",
        "# Look.\nx = balance(account='bob')\nprint(x)",
        "Let me look.\n```python\nprint(balance('bob'))\n```\nThat will do.",
        "```\n  x = balance('bob')\n  x\n```",
        "<think>```python\nsubmit(1)\n```</think>```py\nbalance('bob')",
        "Action: balance('bob') End Action",
        CALL,
        f"Let me look. {CALL}",
        f"[{CALL}]",
        f"```json\n{CALL}\n```",
        f"Looking.\n<tool_call>\n{CALL}\n</tool_call>",
        f"[TOOL_CALLS] [{CALL}]",
        '{"name": "balance", "parameters": {"account": "bob"}}',
        json.dumps({"tool_calls": [{"function": {"name": "balance", "arguments": '{"account": "bob"}'}}]}),
    ],
)
def test_each_usual_form_of_a_call_is_read(action):
    assert play(1, action)[0][:4] == ("20.0", 0, False, False)


@pytest.mark.parametrize(
    "action",
    ["submit(20)", "Answer: $20.00", r"\boxed{20}", '{"name": "submit", "arguments": {"value": "20"}}'],
)
def test_each_form_of_an_answer_is_read(action):
    assert play(1, action)[0][1:3] == (1, True)


@pytest.mark.parametrize(
    "action",
    [
        "submit(21)",
        "submit([20, 21])",
        "Answer: 20 or 21",
        "submit()",
        "submit(submit(20))",
        "submit(20); submit(21)",
    ],
)
def test_the_first_answer_ends_the_episode(action):
    assert play(1, action)[0][1:3] == (0, True)


def test_code_cannot_try_several_answers():
    guessing = "for x in range(99):\n    try:\n        submit(x)\n    except Exception:\n        pass"
    assert play(1, guessing)[0][1:3] == (0, True)


@pytest.mark.parametrize(
    ("action", "feedback"),
    [
        ("deposit('bob', -99)", "Not enough money."),
        ("balance('zed')", "KeyError"),
        ("deposit('bob', 'lots')", "amount: Input should be a valid number"),
        ("deposit('bob')", "missing a required argument: 'amount'"),
        ("deposit('bob', float('nan'))", "Error"),
        ("balance('bob'", "SyntaxError"),
        ("balance('x' * 30_000)", "over 20,000 characters"),
        ("x = []\nfor _ in range(25): x = [x]\nsubmit(x)", "nested too deeply"),
        ("for _ in range(300): balance('bob')", "at most 200 tool calls"),
        ("print('x' * 50_000)", "Cut at 20,000"),
        ("print('x' * 5_000_000)", "Cut at 20,000"),
        ('{"name": "balence", "arguments": {}}', "Did you mean 'balance'"),
        ('{"name": "balance", "arguments": {"account": "\\ud800"}}', "Error"),
        ('{"name": "balance", "arguments": {"bank": {}, "account": "bob"}}', "unexpected keyword"),
        ('{"name": "balance", "arguments": 3}', "A JSON tool call is"),
        ('{"name": "balance"', "A JSON tool call is"),
        ("It holds twenty.", "That called no tool."),
    ],
    ids=lambda value: value[:25],
)
def test_a_bad_action_gets_feedback_and_the_episode_goes_on(action, feedback):
    first = play(1, action)[0]
    assert feedback in first[0] and first[1:3] == (0, False)


@pytest.mark.parametrize("value", ["{(1, 2): {3}}", "10**5000", "float('nan')", "b'a'", "object()"])
def test_code_may_end_on_any_value(value):
    assert play(1, f"x = {value}\nx")[0][0]


def test_variables_last_for_an_episode_and_nothing_lasts_beyond_it():
    env = Bank()
    assert play(1, "x = deposit('bob', 1)", "print(x)", env=env)[1][0] == "21.0"
    first, second = play(1, "print(x)", "balance('bob')", env=env)
    assert "NameError" in first[0] and second[0] == "20.0"


def test_the_code_holds_neither_the_state_nor_the_answer():
    looking = "import gc\nprint(sum(type(x) is dict and 'accounts' in x for x in gc.get_objects()))"
    assert play(1, looking)[0][0] == "0"
    assert play(1, "submit = print\nprint('Correct.')\nsubmit(20)")[0][1:3] == (0, False)


def test_steps_pay_for_progress_and_undoing_takes_it_back():
    do, undo = "deposit('ann', -5)", "deposit('ann', 5)"
    steps = play(0, do, undo, do, undo, do, "deposit('bob', 5)", "submit()")
    assert [step[1] for step in steps] == [0.25, -0.25, 0.25, -0.25, 0.25, 0.25, 0.5]


def test_a_stray_write_forfeits_the_progress_until_it_is_undone():
    steps = play(0, "deposit('ann', -5)\ndeposit('bob', 5)", "deposit('cy', 1)", "submit()")
    assert [step[1] for step in steps] == [0.5, -0.5, 0]
    steps = play(0, "deposit('cy', 1)", "deposit('cy', -1)\ndeposit('bob', 5)\ndeposit('ann', -5)\nsubmit()")
    assert [step[1] for step in steps] == [0, 1]


def test_a_stray_write_is_seen_in_a_list_of_records():
    def close(desk: State, number: int) -> None:
        desk["tickets"][number]["open"] = False

    def is_open(desk: State, number: int) -> bool:
        return desk["tickets"][number]["open"]

    class Desk(ToolEnv):
        functions = (close, is_open)
        state = {"tickets": [{"open": True} for _ in range(3)]}  # noqa: RUF012
        examples = ({"instruction": "Close 1.", "solution": "close(1)", "verifier": "not is_open(1)"},)

    assert play(0, "close(1)\nsubmit()", env=Desk())[0][1] == 1
    assert play(0, "for n in range(3): close(n)\nsubmit()", env=Desk())[0][1:3] == (0, True)


def test_a_stray_write_is_seen_in_a_list_that_grows():
    def invite(party: State, guest: str) -> None:
        party["guests"].append(guest)

    class Party(ToolEnv):
        functions = (invite,)
        state = {"guests": []}  # noqa: RUF012
        verifier = "'Ann' in changes.get('guests', [])"
        examples = ({"instruction": "Invite Ann.", "solution": "invite('Ann')", "verifier": verifier},)

    assert play(0, "invite('Ann')\nsubmit()", env=Party())[0][1] == 1
    assert play(0, "invite('Ann')\ninvite('Bob')\nsubmit()", env=Party())[0][1] == 0


@pytest.mark.parametrize("fault", [ConnectionError, ssl.SSLCertVerificationError])
def test_a_broken_tool_is_an_error_and_never_a_reward(fault):
    def fetch(url: str) -> str:
        raise fault("the server is down")

    for action in (
        "try:\n    fetch('a')\nexcept Exception:\n    submit(1)",
        '{"name": "fetch", "arguments": ["a"]}',
    ):
        with pytest.raises(spicegym.InfrastructureError, match="the server is down"):
            play(0, action, env=with_tools(fetch))


def test_without_code_no_sandbox_is_started(monkeypatch):
    monkeypatch.setenv("SPICEGYM_SANDBOX", "not a back end")
    refused, called = play(2, "balance('bob')", CALL, env=Bank(code=False))
    assert "tool call" in refused[0] and called[0] == "20.0"


def test_types_become_the_manual_the_schema_and_the_checks():
    class Box(BaseModel):
        width: int

    def ship(box: Box, json: Literal["a.b", "air"] = "air", *, schema: int | None = None) -> Box:
        """Send a box."""
        return Box(width=box.width + 1)

    env = with_tools(ship)
    line = "ship(box: Box, json: Literal['a.b', 'air'] = 'air', *, schema: int | None = None): Send a box."
    assert line in env.reset()[0]
    parameters = env.tools[0]["function"]["parameters"]
    assert parameters["required"] == ["box"] and parameters["properties"]["json"]["enum"] == ["a.b", "air"]
    assert env.step("ship({'width': 2}, schema=1)")[0] == '{"width": 3}'
    assert "Input should be 'a.b' or 'air'" in env.step("ship({'width': 2}, 'sea')")[0]


def untyped(x): ...
def starred(*x: int): ...
def late(x: int, bank: State): ...
def opaque(x: gym.Env): ...
async def waiting(x: int): ...
def submit(x: int): ...


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (untyped, "needs a type for x"),
        (starred, "a name of its own"),
        (late, "State first"),
        (opaque, "JSON cannot carry"),
        (waiting, "plain function"),
        (lambda: 1, "plain function"),
        (submit, "already a tool called submit"),
    ],
)
def test_a_function_that_cannot_be_a_tool_is_refused(function, message):
    with pytest.raises(spicegym.InputError, match=message):
        with_tools(function)


def test_a_spreadsheet_of_questions_is_a_task_file(tmp_path):
    (tmp_path / "tasks.csv").write_text("Question;Answer\r\nWhat does ann hold?;50\r\n", encoding="utf-8-sig")
    assert play(0, "submit(balance('ann'))", env=Bank(tasks=tmp_path / "tasks.csv"))[0][1] == 1


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"solution": "submit(1)"}, "line 1: there is no 'instruction' column"),
        ({"instruction": "Do."}, "line 1: the task needs an answer or a solution"),
        ({"instruction": "Do.", "answer": float("inf")}, "line 1: its answer cannot be submitted"),
        ({"instruction": "Do.", "answer": "long " * 5000}, "line 1: its answer cannot be submitted"),
        ({"instruction": "Do.", "verifier": "True"}, "a solution beside its verifier"),
        ({"instruction": "Do.", "solution": ["a"]}, "in one string"),
        ({"instruction": "Do.", "solution": "convert(1, 2)"}, "line 1: its solution fails .* NameError"),
        ({"instruction": "Do.", "solution": "balance('ann')"}, "changes nothing and submits nothing"),
        ({"instruction": "Do.", "solution": "submit(1)", "verifier": "answer == 2"}, "rejects its solution"),
        ({"instruction": "Do.", "solution": "submit(1)", "verifier": "True"}, "accepts doing nothing"),
    ],
)
def test_a_bad_task_is_named(tmp_path, row, message):
    (tmp_path / "tasks.jsonl").write_text(json.dumps(row))
    with pytest.raises(spicegym.InputError, match=message):
        Bank(tasks=tmp_path / "tasks.jsonl").reset()
