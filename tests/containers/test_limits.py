"""Runaway code ends in a named status, and the next job runs. Every program here is bounded."""

import sys
import time

import pytest

from spicegym.containers import Sandbox

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these limits need Linux")

CHILDREN = """
import os, time
for _ in range(300):
    try:
        if os.fork() == 0:
            time.sleep(60)
            os._exit(0)
    except OSError:
        break
"""
HOGS = """
import os, time
for _ in range(4):
    if os.fork() == 0:
        held = b"x" * (100 << 20)
        break
time.sleep(60)
"""
RUNAWAYS = {
    "loop": ("timeout", "while True: pass"),
    "sleep": ("timeout", "import time; time.sleep(600)"),
    "deaf loop": ("timeout", "import signal as s; s.pthread_sigmask(0, s.valid_signals())\nwhile True: pass"),
    "loop of calls": ("timeout", "while True: tool()"),
    "one allocation": ("memory", "b'x' * (1 << 30)"),
    "many allocations": ("memory", "held = [b'x' * (1 << 20) for _ in range(1000)]"),
    "hogs that are each within the limit": ("memory", HOGS),
    "shared memory": (
        "memory",
        "import mmap, time; m = mmap.mmap(-1, 300 << 20)\n"
        "for _ in range(300): m.write(bytes(1 << 20))\ntime.sleep(60)",
    ),
    "children, with the error caught": ("processes", CHILDREN),
    "threads": (
        "processes",
        "import threading as t, time\nfor _ in range(300): t.Thread(target=time.sleep, args=[60]).start()",
    ),
    "flood": ("output", "while True: print('x' * 9999)"),
    "flood of errors": ("output", "import os\nwhile True: os.write(2, b'x' * 9999)"),
    "one file": ("disk", "with open('f', 'wb') as f:\n    for _ in range(64): f.write(bytes(1 << 20))"),
    "many files, with the error caught": (
        "disk",
        "try:\n    for i in range(64): open(str(i), 'wb').write(bytes(1 << 20))\nexcept OSError: pass",
    ),
    "empty files": ("disk", "for i in range(3000): open(str(i), 'w')"),
}


@pytest.mark.parametrize("name", RUNAWAYS)
def test_a_runaway_is_named_and_the_session_goes_on_afresh(box, name):
    status, code = RUNAWAYS[name]
    with box.session() as session:
        session.run("x = 1; open('kept', 'w')")
        result = session.run(code, timeout=0.2 if status == "timeout" else None, tools={"tool": lambda: None})
        assert result.status == status and len(result.stdout + result.stderr) <= 1 << 20
        after = session.run("import os; 'x' in globals(), os.listdir()")
        assert (after.status, after.value) == ("ok", (False, [] if status == "disk" else ["kept"]))


def test_code_may_use_all_that_it_is_allowed(box):
    code = CHILDREN.replace("300", "15") + "open('f', 'wb').write(bytes(7 << 20)); print('x' * (2**20 - 1))"
    # The forks share these bytes, so they count once.
    result = box.run(f"held = b'x' * (100 << 20)\n{code}")
    assert result.status == "ok" and len(result.stdout) == 1 << 20
    assert box.run("print('x' * 2**20)").status == "output"
    assert box.run(CHILDREN.replace("300", "16")).status == "processes"


def test_output_before_a_timeout_is_kept(box):
    result = box.run("import time; print('so far', end=''); time.sleep(600)", timeout=1)
    assert (result.status, result.stdout) == ("timeout", "so far")


def test_time_in_a_tool_is_not_the_codes(box):
    assert box.run("slow()", timeout=1, tools={"slow": lambda: time.sleep(1.5)}).status == "ok"


def test_a_flood_during_a_tool_call_is_stopped(box):
    code = "import threading; threading.Timer(0.05, lambda: print('x' * 2**21)).start(); slow()"
    code += "; import time; time.sleep(60)"
    assert box.run(code, tools={"slow": lambda: time.sleep(0.3)}).status == "output"


def test_nothing_runs_between_a_sessions_turns(box):
    start = """
import threading, time
ticks = []
def tick():
    while True:
        ticks.append(time.monotonic())
        time.sleep(0.01)
threading.Thread(target=tick).start()
"""
    gap = "n = len(ticks)\nwhile len(ticks) < n + 2: time.sleep(0.01)\n"
    gap += "max(map(float.__sub__, ticks[1:], ticks))"
    with box.session() as session:
        session.run(start + "while not ticks: time.sleep(0.01)")
        time.sleep(0.4)
        assert session.run(gap).value > 0.3


def test_a_crowd_of_busy_children_drops_to_the_lowest_priority(box):
    code = """
import os
for _ in range(4):
    if os.fork() == 0:
        while True: pass
while os.getpriority(os.PRIO_PROCESS, 0) < 19: pass
"""
    if box.run("import os; os.nice(0)").value == 19:
        pytest.skip("the tests already run at the lowest priority")
    assert box.run(code).status == "ok"


@pytest.mark.boxed
def test_torch_trains_within_the_default_limits(backend):
    code = """
import torch
model = torch.nn.Linear(1, 1)
model(torch.ones(1)).backward()
model.weight.grad.item()
"""
    with Sandbox(backend, cores=2, image="torch") as box:
        assert box.run(code, timeout=120).value == 1
