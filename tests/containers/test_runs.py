"""The contract of a run, on every back end."""

import copy
import math
from concurrent.futures import ThreadPoolExecutor

import pytest

from spicegym import InputError
from spicegym.containers import Result, ToolError


def test_output_and_the_last_expression_come_back(box):
    code = "import sys; print('π', 6 * 7); print('oh', file=sys.stderr)\n"
    code += "sys.stdout.buffer.write(b'\\xff')\n1 + 1"
    assert box.run(code) == Result("ok", "π 42\n\ufffd", "oh\n", 2)
    assert box.run("") == box.run("x = 1") == Result("ok")


def test_values_keep_their_types_both_ways(box):
    value = [(1, "a"), {2: b"\0", (3, 4): {5}}, frozenset(), None, True, -0.0, math.inf, 10**30, "\ud800"]
    assert repr(box.run("x", variables={"x": value}).value) == repr(value)
    assert box.run("import numpy; [numpy.arange(2), numpy.int64(3)]").value == [[0, 1], 3]


@pytest.mark.parametrize("code", ["object()", "[print]", "x = []; x.append(x); x", "10**5000", "'x' * 2**21"])
def test_a_value_that_is_not_plain_or_is_huge_is_none(box, code):
    assert box.run(code) == Result("ok")


@pytest.mark.parametrize(
    ("code", "complaint"),
    [
        ("def f():\n    1 / 0\nf()", "line 2, in f\n    1 / 0"),
        ("x = (", "SyntaxError"),
        ("\0", "null bytes"),
        ("'\ud800'", "surrogates"),
        ("def f(): f()\nf()", "RecursionError"),
        ("input()", "EOFError"),
        ("raise KeyboardInterrupt", "KeyboardInterrupt"),
        ("exit(3)", "SystemExit: 3"),
        ("import os; os._exit(0)", "exited with code 0"),
        ("import ctypes; ctypes.string_at(0)", "signal 11"),
        ("import os; os.kill(0, 9)", "signal 9"),
    ],
)
def test_a_failure_of_the_code_is_an_error_that_says_why(box, code, complaint):
    with box.session() as session:
        result = session.run(code)
        assert result.status == "error" and complaint in result.stderr and "<sandbox>" not in result.stderr
        assert session.run("1").value == 1


def test_the_code_runs_as_a_script_does(box):
    code = """
import dataclasses, multiprocessing, subprocess, sys
@dataclasses.dataclass
class Point:
    x: int
def double(point):
    return Point(point.x * 2)
if __name__ == "__main__":
    with multiprocessing.get_context("fork").Pool(2) as pool:
        print(pool.map(double, [Point(1)]))
    subprocess.run([sys.executable, "-c", "print('child')"], start_new_session=True, check=True)
    sys.exit()
"""
    assert box.run(code) == Result("ok", "[Point(x=2)]\nchild\n")


def test_a_session_keeps_variables_and_files_through_an_error(box):
    with box.session() as session:
        session.run("x = 1; open('kept', 'w').write('text')")
        assert session.run("x += 1; 1 / 0").status == "error"
        assert session.run("x, open('kept').read()").value == (2, "text")
    assert box.run("import os; 'x' in globals(), os.listdir()").value == (False, [])
    with pytest.raises(InputError, match="closed"):
        session.run("1")


def test_files_go_in_and_out(box):
    data = bytes(range(256)) * 4096
    code = "import os, shutil; shutil.copy('a/in', 'out'); os.mkfifo('pipe'); open('é.txt').read()"
    result = box.run(code, files={"a/in": data, "é.txt": "é"}, fetch=["absent", "out", "pipe", "a"])
    assert (result.value, result.files) == ("é", {"out": data})
    assert box.run("open('log', 'w').write('x'); 1 / 0", fetch=["log"]).files == {"log": b"x"}


def test_a_scratch_file_can_be_imported(box):
    with box.session() as session:
        for name in ("first", "second"):
            assert session.run(f"import {name}; {name}.x", files={f"{name}.py": "x = 1"}).value == 1


def test_tools_run_on_the_host_with_json_both_ways(box):
    seen = []

    def note(*args, **kwargs):
        seen.append((args, kwargs))
        return {"long": "x" * 300_000, "pair": (1, 2)}

    result = box.run("r = note((1, 2), k={3: None}); len(r['long']), r['pair']", tools={"note": note})
    assert result.value == (300_000, [1, 2]) and seen == [(([1, 2],), {"k": {"3": None}})]


def test_threads_in_the_code_each_get_their_own_reply(box):
    code = "from concurrent.futures import ThreadPoolExecutor as T; list(T(4).map(double, range(20)))"
    assert box.run(code, tools={"double": lambda x: 2 * x}).value == list(range(0, 40, 2))


@pytest.mark.parametrize(
    ("code", "complaint"),
    [
        ("refuse(1)", "ToolError: no such order"),
        ("refuse()", "TypeError: refuse(): missing a required argument: 'order'"),
        ("refuse({1})", "TypeError: a set is not plain data"),
        ("refuse('x' * 2**21)", "too large"),
        ("x = []\nfor _ in range(200): x = [x]\nrefuse(x)", "nested too deeply"),
    ],
)
def test_a_refused_or_wrong_call_is_an_exception_in_the_code(box, code, complaint):
    def refuse(order):
        raise ToolError("no such order")

    result = box.run(code, tools={"refuse": refuse})
    assert result.status == "error" and complaint in result.stderr


def test_a_tool_of_an_earlier_run_cannot_be_called(box):
    with box.session() as session:
        session.run("kept = secret", tools={"secret": lambda: 1})
        assert "no tool 'secret'" in session.run("kept()").stderr


def test_a_crash_of_a_tool_is_the_hosts_and_the_code_cannot_catch_it(box):
    with box.session() as session:
        with pytest.raises(ZeroDivisionError):
            session.run("x = 1\ntry: crash()\nexcept BaseException: pass", tools={"crash": lambda: 1 / 0})
        with pytest.raises(InputError, match="'odd' must return"):
            session.run("odd()", tools={"odd": object})
        with pytest.raises(InputError, match="session that called it"):
            session.run("again()", tools={"again": lambda: session.run("1")})
        assert session.run(
            "'x' in globals(), other()", tools={"other": lambda: box.run("2").value}
        ).value == (
            False,
            2,
        )


def test_threads_share_a_sandbox(box):
    def episode(number):
        with box.session() as session:
            session.run("open('mine', 'x').write(str(n))", variables={"n": number})
            return session.run("n, open('mine').read(), who()", tools={"who": lambda: number}).value

    with ThreadPoolExecutor(6) as threads:
        assert list(threads.map(episode, range(24))) == [(n, str(n), n) for n in range(24)]
    assert copy.deepcopy(box) is box


def test_sets_print_alike_in_every_box(box):
    with box.session() as first, box.session() as second:
        assert first.run("hash('a')").value == second.run("hash('a')").value
