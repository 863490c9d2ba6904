"""What a tool environment makes of an action, and of a tool's own errors."""

import contextlib
import json
import sqlite3

import pytest

from spicegym import InfrastructureError
from spicegym.agents import Runner
from spicegym.envs.tools import ToolEnv
from spicegym.envs.tools.actions import read_action
from support import Desk

NAILS, SCREWS = (
    {"name": "restock", "arguments": {"item": i, "count": n}} for i, n in (("nails", 9), ("screws", 3))
)
DESK = {"code": False, "max_turns": 2, "split": "all"}


def test_code_in_reasoning_that_was_cut_off_is_not_run():
    for ending in ("```python\nsubmit(1)\n```\nor", json.dumps(NAILS)):
        assert read_action(f"<think>Perhaps\n{ending}", {}).kind == "unreadable"


@pytest.mark.parametrize(
    "form",
    [
        "{}\n{}\n{}",
        "First these.\n{}\n{}\n{}",
        "First {}\nthen\n{}\nand last\n{}",
        "I use {} and {} and {}, in turn.",
        "```json\n{}\n```\nThen\n```json\n{}\n{}\n```",
        "[\n{},\n{},\n{}\n]",
        "```json\n{}\n{}\n{}\n```",
        "<tool_call>{}</tool_call><tool_call>{}</tool_call>\n<tool_call>\n{}",
    ],
)
def test_calls_written_as_text_all_run_though_one_fails(form):
    desk = Desk(**DESK)
    desk.reset(seed=0)
    calls = map(json.dumps, (NAILS, {"name": "restock", "arguments": {"item": "glue", "count": 1}}, SCREWS))
    observation, reward, *_ = desk.step(form.format(*calls))
    assert observation.splitlines() == ["50", "Error: restock: KeyError: 'glue'", "20"] and reward == 0.5


def test_what_stands_beside_a_call_is_neither_run_twice_nor_dropped_in_silence():
    desk, line = Desk(**DESK | {"max_turns": 3}), json.dumps(NAILS)
    desk.reset(seed=0)
    assert desk.step(f"I will call {line} now.\n{line}")[0] == "50"
    assert desk.step(f"```python\nsubmit()\n```\n{line}")[0] == "59\nThe code beside these calls was not run."
    assert (
        read_action('Here:\n{"name": "Blue Mug", "price": 3}', desk.world.tools, chat=True).kind == "message"
    )


def test_a_function_gets_tools_if_it_asks_and_its_native_calls_get_tool_messages():
    seen = []

    def native(messages, tools):
        seen.append((messages, tools))
        return {
            "role": "assistant",
            "content": None,
            "tool_calls": [{"function": f} for f in (NAILS, SCREWS)],
        }

    def textual(messages):
        seen.append((messages, None))
        return "<think>Hm.</think><tool_call><function=restock><parameter=item>nails</parameter><parameter=count>9</parameter></function></tool_call>"  # noqa: E501

    for function in (native, textual):
        with Runner(Desk, function, env_args=DESK) as runner:
            runner.collect(1)
    (first, tools), (second, _) = seen[1::2]
    assert [m["role"] for m in first] == ["user", "assistant", "tool", "tool"] and len(tools) == 2
    assert [m["tool_call_id"] for m in first[2:]] == [call["id"] for call in first[1]["tool_calls"]]
    assert [(m["role"], m["content"]) for m in second[2:]] == [("user", "50")]
    assert second[1]["reasoning_content"] == "Hm."
    assert ["Add to the stock" in messages[0]["content"] for messages in (first, second)] == [False, True]


def step_with(function, argument):
    class Own(ToolEnv):
        functions = (function,)
        examples = ({"instruction": "Look.", "answer": "1"},)

    env = Own(**DESK)
    env.reset(seed=0)
    return env.step(json.dumps({"name": function.__name__, "arguments": [argument]}))[0]


def query(sql: str):
    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        database.execute("create table books (title primary key)")
        return database.execute(sql).fetchall()


@pytest.mark.parametrize(
    "sql",
    [
        "selec 1",
        "select year from books",
        "insert into books values (1), (1)",
        "select 1; select 2",
        "select ?",
    ],
)
def test_the_agents_bad_sql_is_scored(sql):
    assert step_with(query, sql).startswith("Error: query: ")


def test_a_fault_of_the_database_or_of_the_tool_is_not_the_agents(tmp_path):
    def absent(sql: str):
        return sqlite3.connect(tmp_path / "no" / "folder").execute(sql)

    def closed(sql: str):
        (database := sqlite3.connect(":memory:")).close()
        return database.execute(sql)

    def read(name: str):
        return (tmp_path / f"{name}.txt").read_text()

    def read_own(name: str):
        return (tmp_path / "settings.txt").read_text()

    def slip(name: str):
        return name.no_such_method()

    assert step_with(read, "notes").startswith("Error: read: FileNotFoundError")
    for function in (absent, closed, read_own, slip):
        with pytest.raises(InfrastructureError):
            step_with(function, "select 1")
