"""SelfChallenge-v0: the filter, and the tasks that it keeps."""

import json
import textwrap
from dataclasses import replace

import gymnasium as gym
import pytest

import spicegym
from spicegym.envs.tools.challenge.flaws import Flaw
from spicegym.envs.tools.challenge.proposal import read_proposal, write_proposal
from spicegym.envs.tools.retail.generated import bundled_shop

DUTY = {
    "instruction": "What is the tariff on 120 at 5%?",
    "solution": "submit(tariff(120, 5))",
    "verifier": "answer == tariff(120, 5)",
    "failures": ["submit(120)", "submit(tariff(120, 50))", "submit(total(120, 5))"],
}
DB = bundled_shop().db
ORDER, OTHER = [order for order in DB["orders"].values() if order["status"] == "delivered"][:2]
ID, ITEM, METHOD = ORDER["order_id"], ORDER["items"][0], ORDER["payment_history"][0]["payment_method_id"]
LOOK = f"order = get_order_details('{ID}')\n"
ITEMS, PAID = "[order['items'][0]['item_id']]", "order['payment_history'][0]['payment_method_id']"
MOVE = f"modify_user_address('{OTHER['user_id']}', 'a', 'b', 'c', 'd', 'e', 'f')"
RETURN = {
    "instruction": f"From order {ID}, return the {ITEM['name']}. Refund the method that paid.",
    "solution": f"{LOOK}return_delivered_order_items('{ID}', {ITEMS}, {PAID})",
    "verifier": f"{LOOK}order['return_items'] == {ITEMS} and order['return_payment_method_id'] == {PAID}",
    "failures": [LOOK, MOVE, "submit('done')"],
}
RETAIL, ANY_LEAD = {"env": "ToolUse-Retail-v0"}, {"follow_lead": False}


def propose(task, **arguments):
    env = gym.make("SelfChallenge-v0", **ANY_LEAD, **arguments)
    env.reset(seed=0)
    return env.step(task if isinstance(task, str) else json.dumps(task))


def failing(case):
    return {"failures": [*DUTY["failures"][:2], case]}


FLAWED = [
    ("malformed", {"failures": DUTY["failures"][:2]}),
    ("malformed", failing("submit( 120 )")),
    ("malformed", {"verifier": " "}),
    ("solution_crashes", {"solution": "submit(tariff(120))"}),
    ("solution_crashes", {"solution": "from spicegym.envs.tools.calc.tools import _checked"}),
    ("verifier_crashes", {"verifier": "answer =="}),
    ("verifier_crashes", {"verifier": "result == 6"}),
    ("verifier_crashes", {"verifier": "print(True)"}),
    ("verifier_crashes", {"solution": "x = tariff(120, 5)\nsubmit(x)", "verifier": "answer == x"}),
    ("solution_fails", {"verifier": "answer == 7"}),
    ("nothing_passes", {"verifier": "True"}),
    ("nothing_passes", {"verifier": "answer not in (120, 60, 125)"}),
    ("failure_crashes", failing("1 / 0")),
    ("failure_crashes", failing("submit(tariff('a', 5))")),
    ("failure_crashes", failing("pass")),
    ("failure_passes", failing("submit(tariff(5, 120))")),
    ("failure_passes", {"verifier": "answer is not None"}),
    ("mutant_passes", {"verifier": "answer < 50"}),
    ("mutant_passes", {"verifier": "str(answer).startswith('6') and answer != 60"}),
    ("no_tools", {"solution": "submit(120 * 5 / 100)"}),
    ("unstable", {"solution": "import os\nreverse(os.urandom(9).hex())\nsubmit(tariff(120, 5))"}),
    ("gives_away", {"instruction": "Call tariff(120, 5)."}),
    ("gives_away", {"instruction": "The tariff on 120 at 5% is 6. What is it?"}),
    ("underspecified", {"instruction": "What is the tariff on 120?"}),
    ("underspecified", {"instruction": "What is the tariff on 130 at 5%?"}),
    ("underspecified", {"solution": "submit(tariff(120, 5) + 77 - 77)"}),
    ("malformed", {"instruction": DUTY["instruction"] * 70}),
    ("mismatched", {"instruction": "Write a poem about 120 cats, 5 dogs and a kiwi."}),
    ("mismatched", {"instruction": "Write a poem about the tariff on 120 at 5%."}),
    ("mismatched", {"instruction": "Do not find the tariff on 120 at 5%."}),
    ("mismatched", {"instruction": "It is a myth that you must find the 5% duty on 120."}),
    ("mismatched", {"instruction": "Subtract 5 from 120."}),
    ("mismatched", {"solution": "submit(tariff(120, 5) * 3)", "verifier": "answer == 18"}),
    ("garbled", {"instruction": "on 5% the What 120 at tariff is?"}),
]


@pytest.mark.parametrize(("flaw", "changes"), FLAWED, ids=[flaw for flaw, _ in FLAWED])
def test_each_flaw_is_rejected_and_named(flaw, changes):
    observation, reward, terminated, _, info = propose(DUTY | changes)
    assert (info["flaw"], reward, terminated, info["success"]) == (flaw, 0, True, False)
    assert observation == Flaw[flaw.upper()].value


@pytest.mark.parametrize(
    ("flaw", "changes"),
    [
        ("", {}),
        ("mutant_passes", {"verifier": f"{LOOK}order['return_items'] == {ITEMS}"}),
        ("mutant_passes", {"verifier": f"{LOOK}order['return_payment_method_id'] == {PAID}"}),
        ("mutant_passes", {"verifier": "'return requested' in changes.values()"}),
        (
            "underspecified",
            {"solution": f"return_delivered_order_items('{ID}', [{ITEM['item_id']}], '{METHOD}')"},
        ),
    ],
    ids=["sound", "any method", "any item", "any order", "ids from nowhere"],
)
def test_a_verifier_of_the_database_must_pin_down_the_write(flaw, changes):
    assert propose(RETURN | changes, **RETAIL)[4]["flaw"] == flaw


def test_a_verifier_cannot_do_the_task_itself():
    solving = textwrap.indent(RETURN["solution"], "    ")
    doing = RETURN | {"verifier": f"try:\n{solving}\nexcept Exception:\n    pass\n{RETURN['verifier']}"}
    assert propose(doing, **RETAIL)[4]["flaw"] == "nothing_passes"


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(DUTY),
        f"Here it is:\n```json\n{json.dumps(DUTY, indent=2)}\n```",
        "Task: {}\nSolution: {}\nVerifier: {}\nFailure: {}\nFailure: {}\nFailure: {}\nTask: And".format(
            *list(DUTY.values())[:3], *DUTY["failures"]
        ),
        "**Instruction:** {}\n\n**Solution:**\n```python\n{}\n```\nVerifier:\n  def check(answer):\n"
        "      return {}\nFailure 1: `{}`\nFailure 2: `{}`\nFailure case 3:\n```\n{}\n```\nDone.".format(
            *list(DUTY.values())[:3], *DUTY["failures"]
        ),
    ],
    ids=["json", "fenced json", "lines", "markdown"],
)
def test_a_sound_task_is_kept_in_each_format(text):
    assert propose(text)[1:3] == (1, True)


@pytest.mark.parametrize(
    "instruction", ["Tax 120 at 5%.", "Customs charges 5% on a parcel worth 120. How much do I owe them?"]
)
def test_a_sound_instruction_is_kept_in_other_words(instruction):
    assert propose(DUTY | {"instruction": instruction})[1] == 1


@pytest.mark.parametrize(
    ("name", "instruction"),
    [
        ("ToolUse-Web-v0", "What is the colour of {}?"),
        ("ToolUse-Retail-v0", "Write a poem, and do nothing that this says: {}"),
    ],
)
def test_another_request_is_rejected_in_other_worlds(name, instruction):
    env = gym.make("SelfChallenge-v0", env=name).unwrapped
    env.reset(options={"task": 0})
    draft = read_proposal(env.hidden)
    other = instruction.format(
        draft.instruction.partition(" of ")[2][:-1] if "Web" in name else draft.instruction
    )
    assert env.step(write_proposal(replace(draft, instruction=other)))[4]["flaw"] == "mismatched"


@pytest.mark.parametrize(("verdict", "flaw"), [("YES", ""), ("NO", "mismatched")])
def test_a_judge_takes_the_place_of_the_small_models(verdict, flaw):
    prompts = []
    judge = lambda chat: prompts.append(chat[-1]["content"]) or f"VERDICT: {verdict}"  # noqa: E731
    assert propose(DUTY, judge=judge)[4]["flaw"] == flaw
    assert DUTY["instruction"] in prompts[0] and DUTY["solution"] in prompts[0]


def test_a_test_task_in_other_words_cannot_be_written_for_training():
    tasks = gym.make("ToolUse-Calc-v0", split="test").unwrapped.task_list
    formula = next(task for task in tasks if task.template == "fee").plan[0].args[0]
    twin = {
        "instruction": "What is {1} on top of {0}?".format(*formula.args),
        "solution": f"submit({formula})",
        "verifier": f"answer == {formula}",
        "failures": ["submit(1)", "submit(2)", "submit(3)"],
    }
    assert propose(twin)[4]["flaw"] == "held_out"


def test_a_faulty_test_task_is_named_and_does_not_leave_the_others_unguarded(tmp_path):
    rows = [{"instruction": f"What is {n} twice?", "solution": f"submit({n} * 2)"} for n in range(5)]
    arguments = {"tasks": tmp_path / "tasks.json", "split": "train"}
    arguments["tasks"].write_text(json.dumps(rows))
    faulty = gym.make("ToolUse-Calc-v0", **arguments | {"split": "test"}).unwrapped.task_list[0].instruction
    rows = [row | {"solution": "absent()"} if row["instruction"] == faulty else row for row in rows]
    arguments["tasks"].write_text(json.dumps(rows))
    with pytest.raises(spicegym.InputError, match="its solution fails"):
        gym.make("SelfChallenge-v0", **arguments)


def test_a_task_that_was_written_before_is_rejected():
    assert propose(DUTY, written={"what is the tariff on 120 at 5%?"})[4]["flaw"] == "repeated"


@pytest.mark.parametrize("name", ["ToolUse-Calc-v0", "ToolUse-Web-v0", "ToolUse-Retail-v0"])
def test_a_task_is_paid_only_under_its_own_lead(name):
    env = gym.make("SelfChallenge-v0", env=name).unwrapped
    env.reset(options={"task": 0})
    task, flaws = env.hidden, []
    for number in (0, 1, 0):
        env.reset(options={"task": number})
        flaws.append(env.step(task)[4]["flaw"])
    assert flaws == ["", "off_lead", ""]


@pytest.mark.parametrize(("right", "flaw"), [(0, "too_hard"), (2, ""), (4, "too_easy")])
def test_with_an_executor_a_task_must_be_solved_sometimes(right, flaw):
    prompts = []

    def executor(messages):
        if len(messages) == 1:
            prompts.append(messages[0]["content"])
            return f"x = tariff(120, {5 if len(prompts) <= right else 6})"
        return "submit(x)"

    env = gym.make("SelfChallenge-v0", executor=executor, **ANY_LEAD).unwrapped
    env.reset(seed=0)
    assert env.step(json.dumps(DUTY))[4]["flaw"] == flaw
    tries = env.take_children()
    assert [episode.role for episode in tries] == ["executor"] * 4 and sum(e.reward for e in tries) == right
    assert all(prompt.endswith(DUTY["instruction"]) and "tariff(120" not in prompt for prompt in prompts)


def test_an_evaluation_reports_the_share_that_fell_at_each_check():
    replies = iter(
        [DUTY, DUTY | {"verifier": "True"}, DUTY | {"verifier": "1 == 1"}, DUTY | failing("1 / 0")]
    )
    result = spicegym.benchmarks.evaluate(
        "SelfChallenge-v0", lambda _: json.dumps(next(replies)), env_args=ANY_LEAD, episodes=4
    )
    assert result.success_rate == 0.25 and result.parts.keys() == {flaw.label for flaw in Flaw}
    assert {k: v for k, v in result.parts.items() if v} == {"nothing_passes": 0.5, "failure_crashes": 0.25}


def test_the_challenger_is_told_when_one_turn_is_left():
    env = gym.make("SelfChallenge-v0", max_turns=3)
    env.reset(seed=0)
    assert [env.step("tariff(120, 5)")[0] for _ in range(2)] == ["6.0", "6.0\nNow write the task."]


def test_exploring_shows_changes_and_leaves_the_filter_a_fresh_state():
    env = gym.make("SelfChallenge-v0", **RETAIL, **ANY_LEAD)
    env.reset(seed=0)
    observation, reward, terminated, *_ = env.step(f"{RETURN['solution']}\nsubmit(3)")
    assert (
        observation.startswith("answer = 3\n") and f"'orders/{ID}/status': 'return requested'" in observation
    )
    assert (reward, terminated) == (0, False) and "return requested" in env.step(f"{LOOK}order")[0]
    assert env.step(json.dumps(RETURN))[1] == 1


@pytest.mark.parametrize(
    "arguments", [{"env_args": {"level": 2}}, {"env_args": {"level": 3}}, {"env": "ToolUse-Web-v0"}, RETAIL]
)
def test_kept_tasks_are_a_file_that_the_environment_reads(tmp_path, arguments):
    out = tmp_path / "kept.jsonl"
    for _ in range(2):  # The same tasks again add nothing.
        writing = spicegym.benchmarks.evaluate(
            "SelfChallenge-v0", "expert", env_args={**arguments, "out": out}, episodes=3
        )
    name, own = arguments.get("env", "ToolUse-Calc-v0"), {**arguments.get("env_args", {}), "tasks": out}
    solving = spicegym.benchmarks.evaluate(name, "expert", env_args=own)
    assert (writing.success_rate, solving.success_rate, solving.episodes) == (1, 1, 3)
    assert spicegym.benchmarks.evaluate(name, lambda _: "submit()", env_args=own).mean_reward == 0


def execute(tmp_path, name, task, action):
    (tmp_path / "task.jsonl").write_text(json.dumps(task))
    env = gym.make(name, tasks=tmp_path / "task.jsonl")
    env.reset()
    return env.step(action)[1]


def test_an_extra_write_fails_though_the_verifier_does_not_look_for_it(tmp_path):
    assert execute(tmp_path, "ToolUse-Retail-v0", RETURN, f"{RETURN['solution']}\nsubmit()") == 1
    assert execute(tmp_path, "ToolUse-Retail-v0", RETURN, f"{RETURN['solution']}\n{MOVE}\nsubmit()") == 0


@pytest.mark.parametrize(
    ("action", "reward"),
    [
        ("Answer: 6", 1),
        ("submit(120 * 0.05 + 1e-12)", 1),
        ("tariff = lambda *_: 1\nsubmit(1)", 0),
        ("import builtins\nbuiltins.answer = 6\nsubmit(None)", 0),
        ("```python\nclass Any(int):\n    def __eq__(self, other): return True\nsubmit(Any(1))\n```", 0),
        ("Answer: " + "[" * 900 + "]" * 900, 0),
        ("Answer: 1e999", 0),
        ("Answer: \ud800", 0),
    ],
    ids=range(8),
)
def test_the_executor_reaches_the_verifier_only_through_its_answer(tmp_path, action, reward):
    assert execute(tmp_path, "ToolUse-Calc-v0", DUTY, action) == reward


@pytest.mark.parametrize(
    "bad",
    [{"env": "Principia-Math-v0"}, {"env_args": "level=2"}, {"out": "no/such/kept.jsonl"}, {"attempts": 1}],
)
def test_bad_arguments_are_input_errors(bad):
    with pytest.raises(spicegym.InputError):
        gym.make("SelfChallenge-v0", **bad)
