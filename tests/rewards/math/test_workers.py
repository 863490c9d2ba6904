import asyncio
import os
import re
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from spicegym import InfrastructureError
from spicegym.rewards import equivalent, explain, grade
from spicegym.rewards.math import pool

STRESS = {
    "tower": "9^{9^{9^{9^{9}}}}",
    "variable tower": "x^{x^{x^{x^{x^{x^{99}}}}}}",
    "factorial": "((10^{12})!)!",
    "binomial": r"\binom{10^{30}}{10^{15}}",
    "exponent": "1e999999999999",
    "sum": r"\sum_{k=1}^{10^{12}} k^k",
    "matrix power": r"\begin{pmatrix}1&2\\3&4\end{pmatrix}^{10^{9}}",
    "parentheses": "(" * 1900 + "1" + ")" * 1900,
    "fractions": r"\frac{1}{" * 390 + "2" + "}" * 390,
    "signs": "-" * 3900 + "x",
    "digits": "9" * 3990 + "x",
    "progression": r"\{1, 2, \ldots, 10^{100}\}",
}
FLOODS = [
    "1 ",
    r"\boxed{",
    r"\boxed{1}",
    "{",
    " ",
    "\n",
    "answer is ",
    "<answer>",
    "$$",
    "is \n",
    r"\begin{",
    "a",
]


def worker_ids():
    return [worker._process.pid for worker in pool.POOL._workers]


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


@pytest.mark.parametrize("name", STRESS)
def test_huge_objects_are_refused_before_any_deadline(name):
    verdict = explain("12", STRESS[name], bare=True, timeout=60)
    assert verdict.equivalent is not True
    assert not re.search("took|ended in", verdict.reason)
    for pid in worker_ids():
        assert int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) < 500 * 1024


@pytest.mark.parametrize("flood", FLOODS)
def test_a_ten_megabyte_reply(flood):
    reply = flood * (10_000_000 // len(flood))
    assert grade("12", reply) is not True
    if flood != r"\boxed{1}":
        assert grade("12", reply + r"\boxed{12}") is True


def test_a_worker_past_its_deadline_is_killed_and_replaced():
    assert equivalent("x", "2x - x")
    before = set(worker_ids())
    endless = r"\sum_{a=1}^{400} \sum_{b=1}^{400} \sum_{c=1}^{400} \sum_{d=1}^{400} abcd"
    verdict = explain("12", endless, bare=True, timeout=0.2)
    assert (verdict.equivalent, verdict.reason) == (None, "the comparison took more than 0.2 s")
    (killed,) = before - set(worker_ids())
    assert not is_running(killed)
    assert equivalent("x", "2x - x") is True


def test_a_worker_killed_from_outside_changes_no_verdict():
    assert equivalent("x", "2x - x")
    for pid in worker_ids():
        os.kill(pid, signal.SIGKILL)
    assert equivalent("x", "2x - x") is True


def test_a_worker_that_cannot_start_is_an_error_and_never_a_verdict(monkeypatch):
    monkeypatch.setattr(pool, "_COMMAND", ("-c", "raise SystemExit(1)"))
    with pytest.raises(InfrastructureError, match="could not start"):
        pool._Pool().compare({"gold": "x", "answer": "y"}, 5)


def test_threads_and_coroutines_get_their_own_verdicts():
    async def in_a_coroutine():
        return equivalent("2x", "x + x")

    with ThreadPoolExecutor(8) as threads:
        verdicts = list(threads.map(lambda n: equivalent(f"{n}x", f"{n - n % 2}x + 0"), range(100)))
    assert verdicts == [True, False] * 50
    assert asyncio.run(in_a_coroutine()) is True


def test_an_unguarded_script_and_its_forked_daemon_leave_no_worker(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import multiprocessing, os, signal, sys\n"
        "from spicegym.rewards import equivalent\n"
        "from spicegym.rewards.math.pool import POOL\n"
        "def report():\n"
        "    print(equivalent('2x', 'x+x'), *(w._process.pid for w in POOL._workers), flush=True)\n"
        "report()\n"
        "child = multiprocessing.get_context('fork').Process(target=report, daemon=True)\n"
        "child.start(); child.join()\n"
        "report()\n"
        "print('sympy' in sys.modules, flush=True)\n"
        "os.kill(os.getpid(), signal.SIGKILL)\n"
    )
    printed = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=120).stdout
    parent, child, again, (imported,) = (line.split() for line in printed.splitlines())
    assert parent == again != child
    assert (parent[0], child[0], imported) == ("True", "True", "False")
    patience = time.monotonic() + 30
    while is_running(parent[1]) or is_running(child[1]):
        assert time.monotonic() < patience
        time.sleep(0.05)
