"""Reading a tau2 retail folder. The hashes come from tau2's own tools."""

import copy
import hashlib
import json

import gymnasium as gym
import pytest

import spicegym
from spicegym.envs.tools.retail.generated import bundled_shop


def make(folder, **arguments):
    return gym.make("ToolUse-Retail-v0", tasks=folder, **arguments).unwrapped


def hash_after(env, actions):
    env.reset(options={"task": 0})
    for action in actions:
        if action["name"] != "transfer_to_human_agents":
            env.step(json.dumps(action))
    return env.database_hash()


def expert_info(env, task=0):
    env.reset(options={"task": task})
    while not any((step := env.step(env.expert_action()))[2:4]):
        pass
    return step[4]


@pytest.fixture(scope="module")
def published(public_data):
    return public_data / "tau2_retail"


def test_replaying_the_references_gives_the_published_hashes(published):
    env = make(published, faithful=True)
    tasks = json.loads((published / "tasks.json").read_text())
    hashes = {task["id"]: hash_after(env, task["evaluation_criteria"]["actions"]) for task in tasks}
    expected = {
        "57": "b25c9cb211f5efca",
        "0": "a109be174767fde0",
        "2": "9b66e83dbc00ef3e",
        "3": "efb8b638945f1929",
        "20": "d43fdfd87998ef6d",
        "34": "bac92290376c0e4c",
        "43": "a533bdac3eb69d96",
        "66": "a60e11827d3f5335",
    }
    assert {task: hashes[task][:16] for task in expected} == expected
    assert hashlib.sha256("".join(hashes.values()).encode()).hexdigest()[:16] == "4dcd1990afa39508"
    order = {"order_id": "#W6779827"}
    pay = {
        "name": "modify_pending_order_payment",
        "arguments": {**order, "payment_method_id": "credit_card_9789590"},
    }
    cancel = {"name": "cancel_pending_order", "arguments": {**order, "reason": "no longer needed"}}
    assert hash_after(env, [pay])[:16] == "15a38d4dfc0b97ad"
    assert hash_after(env, [pay, cancel])[:16] == "07024837ff66372d"


@pytest.mark.parametrize("faithful", [False, True])
def test_the_expert_succeeds_on_the_published_tasks_and_doing_nothing_never_does(published, faithful):
    arguments = {"tasks": published, "faithful": faithful}
    assert make(published).left_out == ("25", "57", "105")
    result = spicegym.benchmarks.evaluate("ToolUse-Retail-v0", "expert", env_args=arguments)
    assert (result.success_rate, result.scored) == (1, 71)
    for idle in ("", "Goodbye.", '{"name": "transfer_to_human_agents", "arguments": {"summary": ""}}'):
        short = {**arguments, "max_turns": 2}
        assert (
            spicegym.benchmarks.evaluate("ToolUse-Retail-v0", lambda _, a=idle: a, env_args=short).mean_reward
            == 0
        )


@pytest.mark.parametrize("faithful", [False, True])
def test_the_order_of_swapped_items_matters_only_in_faithful_mode(published, faithful):
    env = make(published, faithful=faithful)
    env.reset(options={"task": [task.id for task in env.task_list].index("20")})
    while "modify_pending_order_items" not in (action := env.expert_action()):
        env.step(action)
    swap = json.loads(action)
    for name in ("item_ids", "new_item_ids"):
        swap["arguments"][name].reverse()
    assert env.step(json.dumps(swap))[4]["database"] is not faithful


DB = bundled_shop().db
ORDERS = [order for order in DB["orders"].values() if order["status"] == "pending"]


def task(number, actions=(), **criteria):
    user = DB["users"][ORDERS[number]["user_id"]]
    known = f"You are {' '.join(user['name'].values())}, in zip code {user['address']['zip']}."
    return {
        "id": str(number),
        "user_scenario": {
            "instructions": {"reason_for_call": f"You want thing {number}.", "known_info": known}
        },
        "evaluation_criteria": {"actions": list(actions), **criteria},
    }


def cancelling(number, reason="no longer needed"):
    return {
        "name": "cancel_pending_order",
        "arguments": {"order_id": ORDERS[number]["order_id"], "reason": reason},
    }


TASKS = [
    task(0, [cancelling(0)], nl_assertions=["The agent is polite."]),
    task(1, communicate_info=["blue"]),
    task(2, [{"name": "transfer_to_human_agents", "arguments": {"summary": "Help."}}, cancelling(2)]),
    task(3, [cancelling(3, "too dear")], nl_assertions=["The agent refuses."]),
    {"id": 4, "user_scenario": {"instructions": "You want nothing."}, "evaluation_criteria": None},
    {"id": 5, "user_scenario": {"instructions": "Ask."}, "evaluation_criteria": {"communicate_info": [12]}},
]


@pytest.fixture
def folder(tmp_path):
    """A small folder in the published format, made from the bundled shop."""
    users = {order["user_id"]: DB["users"][order["user_id"]] for order in ORDERS[:4]}
    db = {"products": {}, "users": users, "orders": {order["order_id"]: order for order in ORDERS[:4]}}
    (tmp_path / "db.json").write_text(json.dumps(db), encoding="utf-8-sig")
    (tmp_path / "tasks.json").write_text(json.dumps(TASKS, indent=1), encoding="utf-16")
    (tmp_path / "policy.md").write_text("Be kind.\r\n")
    return tmp_path


def test_tasks_with_nothing_to_verify_are_left_out_and_counted(folder, caplog):
    env = make(folder)
    assert env.left_out == ("3", "4") and "left out 2 of 6" in caplog.text
    assert env.reset()[0].startswith("Be kind.\n") and make(folder / "tasks.json").num_tasks == 4
    assert [expert_info(env, index)["success"] for index in range(4)] == [True] * 4
    for index in range(4):
        env.reset(options={"task": index})
        assert env.step("Goodbye.")[1:3] == (0, True)


def test_a_file_of_instructions_can_be_about_a_published_shop(folder):
    own, solution = folder / "own.jsonl", f"cancel_pending_order(**{cancelling(1)['arguments']})"
    own.write_text(json.dumps({"instruction": "Cancel it.", "solution": solution}))
    env = make(own, **make(folder).world_arguments())
    assert env.database_hash() == make(folder).database_hash() and expert_info(env)["success"]


def test_the_published_split_is_used(folder):
    (folder / "split_tasks.json").write_text('{"train": ["0", "3"], "test": ["1", "2"], "base": []}')
    sides = [[task.id for task in make(folder, split=side).task_list] for side in ("train", "test")]
    assert sides == [["0"], ["1", "2"]]


@pytest.mark.parametrize(
    ("verdict", "assertions", "success"),
    [
        (None, "unchecked", True),
        ("VERDICT: MET", "met", True),
        ("VERDICT: MET?\nVERDICT: UNMET", "unmet", False),
    ],
)
def test_assertions_are_checked_only_by_a_judge_and_info_says_so(folder, verdict, assertions, success):
    prompts = []
    env = make(folder, judge=verdict and (lambda chat: prompts.append(chat[-1]["content"]) or verdict))
    info = expert_info(env)
    assert (info["assertions"], info["success"]) == (assertions, success)
    assert env.metadata["judged_reward"] == bool(verdict) == bool(prompts)
    assert all("The agent is polite." in p and "cancel_pending_order" in p for p in prompts)
    assert expert_info(env, 1)["assertions"] == "none"


def test_an_unreadable_judge_is_an_error_and_never_a_reward(folder):
    with pytest.raises(spicegym.InfrastructureError, match="no verdict"):
        expert_info(make(folder, judge=lambda _: "VERDICT: MET, I think.\nOr not."))


def changed(**changes):
    return json.dumps([{**copy.deepcopy(TASKS[0]), **changes}])


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("db.json", None, "db.json is missing"),
        ("policy.md", None, "policy.md is missing"),
        ("db.json", '{"flights": {}, "users": {}}', "at products: Field required"),
        ("db.json", "version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        ("tasks.json", '[\n{"id": ', "line 2: this is not valid JSON"),
        ("tasks.json", "", "the file is empty"),
        ("tasks.json", "[]", "no task with anything to verify"),
        ("tasks.json", changed(user_scenario={}), "item 1/user_scenario/instructions"),
        ("tasks.json", changed(initial_state={"x": 1}), "item 1/initial_state"),
        (
            "tasks.json",
            changed(evaluation_criteria={"actions": [{"name": "fly"}]}),
            "fly is not a retail tool",
        ),
    ],
    ids=range(10),
)
def test_a_damaged_folder_is_named(folder, name, text, message):
    (folder / name).unlink()
    if text is not None:
        (folder / name).write_text(text)
    with pytest.raises(spicegym.InputError, match=message):
        make(folder)
