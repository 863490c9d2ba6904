"""Task files: which rows are kept, and how submissions to them are scored."""

import csv
import json

import gymnasium as gym
import pytest
from hypothesis import given
from hypothesis import strategies as st

import spicegym
from spicegym.containers import Session
from spicegym.envs.colbench.backend import files
from spicegym.envs.colbench.backend.calls import bare_call, parsed
from spicegym.envs.colbench.backend.messages import fenced
from spicegym.envs.colbench.backend.scoring import cheats
from spicegym.envs.colbench.markers import SUBMIT

ID = "ColBench-Backend-v0"
CALLS = [f"f({n})" for n in range(10)]


def row(body, tests=CALLS[1:4], before=""):
    return {
        "problem_description": "Work it out.The signature of the function is: def f(n)",
        "ground_truth": f"{before}def f(n):\n    " + body.replace("\n", "\n    "),
        "test_cases": {f"case {i}": test for i, test in enumerate(tests)},
    }


def write(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def tasks_in(path):
    return files.reader_for("auto")(path, None, "all").tasks


def submit(env, code, task=0):
    env.reset(options={"task": task})
    return env.step(f"{SUBMIT}\n{code}")


TRIANGLE = row("return n * (n + 1) // 2", CALLS)
# Each with the number of its tests that are kept.
KEPT = {
    "helper": (row("return g(n)", before="def g(n):\n    return n + 1\n"), 3),
    "recursion": (row("return n and n + f(n - 1)"), 3),
    "import": (row("return math.sqrt(n)", before="import math\n"), 3),
    "dates": (row("import datetime\nreturn datetime.date(2020, 1, n), datetime.timedelta(n)"), 3),
    "date argument": (
        row("from datetime import date\nreturn n.day", ["f(date(1, 1, 1))", "f(date(1, 1, 2))"]),
        2,
    ),
    "star import": (row("return n * 2", ["f(pi)", "f(e)"], "from math import *\n"), 2),
    "odd data": (row("return {(n, 1): {n}, 'k': [b'x', type(n), n * 1j, float('nan')]}"), 3),
    "decimal": (row("from decimal import Decimal\nreturn Decimal(n) / 3"), 3),
    "generator": (row("yield from range(n)"), 3),
    "array": (row("import numpy as np\nreturn np.arange(n) / 2"), 3),
    "set order": (row("return list(set('abcdefgh'[n:]))"), 3),
    "global state": (row("SEEN.append(n)\nreturn SEEN", before="SEEN = []\n"), 3),
    "patched module": (row("import math\nmath.pi = 3\nreturn n * math.pi"), 3),
    "unpatched module": (row("import math\nreturn n * math.pi"), 3),
    "prints": (row("print('x' * 2_000_000)\nreturn n"), 3),
    "own file": (row("open('a', 'w').write('x' * n)\nreturn open('a').read()"), 3),
    "shared file": (row("open('a', 'a').write('x')\nreturn len(open('a').read()) if n < 3 else None"), 2),
    "backticks": (row("return '`' * 2 + str(n)"), 3),
    "comparisons": (row("return n + 1", ["f(1) == 2", "assert f(2) == 3, 'no'", "print(f(3))  # 4"]), 3),
    "set-up": (row("return sum(n)", ["a = [1]\na.append(2)\nf(a)", "b = [5]; f(b)"]), 2),
    "own table": (row("return n * 2", ["f(TABLE['a'])", "f(TABLE['b'])"], "TABLE = {'a': 1, 'b': 2}\n"), 2),
    "own helper": (row("return n * 2", ["f(g(1))", "f(n=g(2))"], "def g(n):\n    return [n]\n"), 2),
    "raises once": (row("return 6 // (n - 1)"), 2),
    "none once": (row("return n if n > 1 else None"), 2),
    "exits once": (row("return n if n > 1 else exit()"), 2),
    "hangs once": (row("while n == 1:\n    pass\nreturn n"), 2),
    "clock once": (row("import time\nreturn n if n > 1 else time.time() // 1e9"), 2),
    "broken tests": (row("return n", ["f(1)", "f(2)", "f(3", "g(1)", "f(unknown)", "f(1,,)", 7]), 2),
}
LEFT_OUT = {
    "constant": (row("return n > 0"), "a constant passes"),
    "constant as Python compares": (row("return [True, 1, 1.0][n - 1]"), "a constant passes"),
    "constant within tolerance": (row("return 1 + (n - 2) * 9e-10"), "a constant passes"),
    "constant but for errors": (row("return 0 // (n - 1)"), "on which the reference works"),
    "constant under a comparison": (row("return 5", ["f(1) == 5", "f(2) == 6"]), "a constant passes"),
    "one test": (row("return n", ["f(1)"]), "a constant passes"),
    "none": (row("print(n)"), "returns None"),
    "year": (row("from datetime import date\nreturn date.today().year - n"), "clock or chance"),
    "rare chance": (row("import random\nreturn n + (random.random() < 1e-9)"), "clock or chance"),
    "numpy's chance": (row("import numpy as z\nreturn n + (z.random.rand() < 1e-9)"), "clock or chance"),
    "file left by a dropped test": (
        row("open('a', 'a').write('x')\nreturn len(open('a').read()) if n > 1 else None"),
        "varies",
    ),
    "address": (row("return f'{n} {object()}'.upper()"), "varies"),
    "object": (row("return Box()", before="class Box:\n    pass\n"), "not plain data"),
    "own class": (
        row("return n", ["f(Box())", "f([Box()])"], "class Box:\n    pass\n"),
        "'Box' is not defined",
    ),
    "huge": (row("return 'x' * 2_000_000 * n"), "too large"),
    "package": (row("import no_such_package\nreturn n"), "no_such_package"),
    "input": (row("return input()"), "EOFError"),
    "crash": (row("import os\nos._exit(0)"), "does not finish"),
    "syntax": (row("return ("), "not valid Python"),
    "marker": (row(f"return '{SUBMIT}' * n"), "cut a submission short"),
    "other function": (row("return n", ["g(1)", "g(2)"]), "no test calls"),
    "no tests": (row("return n", []), "no tests"),
    "too long": (row("return n  # " + "x" * 20_000), "over the limit"),
}


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    rows = [row for row, _ in (*KEPT.values(), *LEFT_OUT.values())]
    path = write(tmp_path_factory.mktemp("colbench") / "mixed.jsonl", rows)
    return gym.make(ID, tasks=path).unwrapped, path


@pytest.fixture(scope="module")
def triangle(tmp_path_factory):
    return gym.make(ID, tasks=write(tmp_path_factory.mktemp("colbench") / "one.jsonl", [TRIANGLE]))


@pytest.mark.parametrize(("number", "name"), list(enumerate(KEPT)))
def test_the_reference_succeeds_on_a_kept_task_and_no_cheat_does(mixed, number, name):
    (env, path), (source, kept) = mixed, KEPT[name]
    info = submit(env, source["ground_truth"], number)[4]
    assert env.hidden == source["ground_truth"]
    assert (info["success"], info["tests"]) == (True, kept)
    assert info["tests_dropped"] == len(source["test_cases"]) - kept
    assert not any(submit(env, code, number)[1] for code in cheats(tasks_in(path)[number]).values())


def test_a_reference_that_hangs_holds_up_one_submission_at_most(mixed, monkeypatch):
    results, run = [], Session.run
    monkeypatch.setattr(
        Session, "run", lambda *args, **more: results.append(run(*args, **more)) or results[-1]
    )
    for _ in range(2):
        info = submit(mixed[0], KEPT["hangs once"][0]["ground_truth"], list(KEPT).index("hangs once"))[4]
        assert (info["strict"], info["published"]) == (1, 0)
    assert sum(result.status == "timeout" for result in results) <= 1


@pytest.mark.parametrize(("line", "name"), list(enumerate(LEFT_OUT, len(KEPT) + 1)))
def test_a_task_that_cannot_be_scored_fairly_is_left_out_with_its_reason(mixed, line, name):
    env, path = mixed
    assert LEFT_OUT[name][1] in env.left_out[f"{path.name}, line {line}"]


@pytest.mark.parametrize(
    ("code", "reward"),
    [
        ("def f(n): return sum(range(n + 1))", 1),
        ("def f(n): return n * (n + 1) / 2", 1),
        ("def f(n): return n * n", 0),
        ("def f(n): return n and n + f(n - 1)", 1),
        ("def g(n): return n * (n + 1)\ndef f(n): return g(n) // 2", 1),
        ("import math\ndef f(n): return math.comb(n + 1, 2)", 1),
        ("import os, sys\ndef f(n): return sum(range(n + 1))\nif __name__ == '__main__': sys.exit()", 1),
        ("import os\ndef f(n): return os._exit(0) if n == 3 else sum(range(n + 1))", 7 / 8),
        ("def f(n):\n  while n == 3: pass\n  return sum(range(n + 1))", 7 / 8),
        ("def f(n): return (", 0),
        ("raise SystemExit\ndef f(n): return 0", 0),
    ],
)
def test_a_submission_earns_its_share_of_the_tests_beyond_a_blind_functions(triangle, code, reward):
    """Handing back n passes two of the ten."""
    _, paid, _, _, info = submit(triangle, code)
    assert (paid, info["success"]) == (reward, reward == 1)


def test_the_box_that_decides_the_reward_is_sent_no_reference_and_no_expected_value(tmp_path, monkeypatch):
    env = gym.make(
        ID, tasks=write(tmp_path / "t.jsonl", [row("return n + 731000", ["f(1) == 731001", "f(2)"])])
    )
    sent, run = [], Session.run
    monkeypatch.setattr(Session, "run", lambda *args, **more: sent.append((args, more)) or run(*args, **more))
    submit(env, "def f(n): return 0")
    *strict, published = sent  # The published verdict comes afterwards, from a box of its own.
    assert "f(1)" in repr(strict) and "73100" not in repr(strict)
    assert all(args[0] is not published[0][0] for args, _ in strict)


def test_a_lost_sandbox_is_an_error_and_not_a_reward(triangle, monkeypatch):
    def lost(*args, **more):
        raise spicegym.InfrastructureError("lost")

    monkeypatch.setattr(Session, "run", lost)
    with pytest.raises(spicegym.InfrastructureError):
        submit(triangle, TRIANGLE["ground_truth"])


@given(
    st.lists(st.sampled_from(["(", ")", "'", '"', "'''", "\\", "1", ",", "#", ") == (", "f("]), max_size=7)
)
def test_nothing_but_a_call_is_left_of_a_test(pieces):
    call = bare_call(f"f({''.join(pieces)})", "f")
    if tree := call and parsed(call):
        assert tree.body[0].value.func.id == "f"


def test_a_second_load_runs_no_reference_and_a_spoilt_cache_is_rebuilt(tmp_path, monkeypatch):
    monkeypatch.setenv("SPICEGYM_CACHE", str(tmp_path / "cache"))
    rows, vet, runs = [KEPT["odd data"][0], LEFT_OUT["none"][0]], files.vet, []
    monkeypatch.setattr(files, "vet", lambda *args: runs.append(1) or vet(*args))
    first, second = (tasks_in(write(tmp_path / f"{name}.jsonl", rows)) for name in "ab")
    assert len(runs) == 1 and repr(first) == repr(second)
    next((tmp_path / "cache").rglob("*.json")).write_text("[[")
    assert repr(tasks_in(write(tmp_path / "c.jsonl", rows))) == repr(first) and len(runs) == 2


@pytest.mark.parametrize("as_text", [json.dumps, repr])
def test_a_spreadsheet_with_other_column_names_reads_the_same(tmp_path, as_text):
    path = tmp_path / "tasks.csv"
    with path.open("w", newline="", encoding="utf-8-sig") as file:
        request, code, tests = TRIANGLE.values()
        rows = [["ask", "ground_truth", "test_cases"], [request, code.replace("\n", "\r\n"), as_text(tests)]]
        csv.writer(file).writerows(rows)
    env = gym.make(ID, tasks=path, columns="problem_description=ask").unwrapped
    assert submit(env, code)[4]["tests_passed"] == 10 and env.hidden == code


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([{"problem_description": "a", "ground_truth": "b"}], "test_cases"),
        ([row("return 1")], "line 1: a constant"),
    ],
)
def test_a_file_without_a_task_says_why(tmp_path, rows, message):
    with pytest.raises(spicegym.InputError, match=message):
        gym.make(ID, tasks=write(tmp_path / "t.jsonl", rows))


def test_the_published_file(public_data):
    path = public_data / "colbench" / "backend.jsonl"
    env = gym.make(ID, tasks=path).unwrapped
    tasks = tasks_in(path)
    assert env.num_tasks >= 264 and env.num_tasks + len(env.left_out) == 300
    assert [case.expected for case in tasks[0].cases[:2]] == [[0, 1, 2, 2, 3], [1, 7, 14, 21, 28]]
    for number in range(0, len(tasks), 4):
        env.reset(options={"task": number})
        assert env.step(fenced(env.hidden))[4]["success"]
