"""Nothing outlives its owner, and a lost sandbox is never a result."""

import contextlib
import gc
import os
import signal
import subprocess
import sys
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from spicegym import InfrastructureError, InputError
from spicegym.containers import Sandbox
from spicegym.containers import box as boxes
from spicegym.containers.box import Box
from spicegym.containers.inside.processes import descendants
from spicegym.containers.sandbox import shared_sandbox

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these tests read /proc")

# The worker and a child take a name by which the host can find them.
NAMED = """
import os, time
with open("/proc/self/comm", "w") as file:
    file.write(name)
if os.fork() == 0:
    os.setsid()
    time.sleep(300)
"""


@pytest.fixture
def name():
    return uuid.uuid4().hex[:15]


def count(name):
    found = 0
    for path in Path("/proc").glob("[0-9]*/comm"):
        try:
            found += path.read_bytes().strip() == name.encode()
        except OSError:
            continue
    return found


def wait_until(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_a_timeout_and_a_close_each_end_every_process(box, name):
    with box.session() as session:
        session.run(NAMED, variables={"name": name})
        assert count(name) == 2
        assert session.run("time.sleep(300)", timeout=0.1).status == "timeout" and count(name) == 0
        folder = session.run(NAMED + "open(name, 'w'); os.getcwd()", variables={"name": name}).value
    assert count(name) == 0 and not Path(folder, name).exists()


@pytest.mark.boxed
def test_code_that_wakes_itself_between_turns_is_ended(box, name):
    code = """
import ctypes, signal, struct, threading
libc, timer = ctypes.CDLL(None), ctypes.c_void_p()
assert libc.timer_create(1, struct.pack("Pi52x", 0, signal.SIGCONT), ctypes.byref(timer)) == 0
assert libc.timer_settime(timer, 0, struct.pack("4l", *[0, 200_000_000] * 2), None) == 0
def spin():
    while True: pass
threading.Timer(0.1, spin).start()
with open("/proc/self/comm", "w") as file:
    file.write(name)
"""
    with box.session() as session:
        assert session.run(code, variables={"name": name}).status == "ok"
        wait_until(lambda: count(name) == 0)
        assert session.run("'spin' in globals()").value is False


def test_a_dropped_session_takes_its_box_with_it(box, name):
    session = box.session()
    session.run(NAMED, variables={"name": name})
    assert count(name) == 2
    del session
    gc.collect()
    wait_until(lambda: count(name) == 0)


def test_a_box_outlives_the_thread_that_started_it(backend):
    with ThreadPoolExecutor(1) as thread:
        box = thread.submit(Sandbox, backend, timeout=60).result()
        session = box.session()
        thread.submit(session.run, "x = 1").result()
    with box:
        assert session.run("x").value == 1
    with pytest.raises(InputError, match="closed"):
        box.run("1")


def test_closing_a_session_cuts_short_its_run_on_another_thread(box, name):
    with ThreadPoolExecutor(1) as thread, box.session() as session:
        running = thread.submit(session.run, NAMED + "time.sleep(300)", variables={"name": name})
        wait_until(lambda: count(name) == 2)
        session.close()
        assert isinstance(running.exception(), InfrastructureError)
    wait_until(lambda: count(name) == 0)


def test_closing_waits_for_every_box_even_those_that_other_threads_are_starting(backend, monkeypatch):
    running, start, stop = set(), Box.__init__, boxes._stop

    def counted_start(self, connect, settings):
        running.add(self)
        start(self, connect, settings)

    def counted_stop(channel):
        stop(channel)
        running.difference_update([box for box in list(running) if vars(box).get("_channel") is channel])

    monkeypatch.setattr(Box, "__init__", counted_start)
    monkeypatch.setattr(boxes, "_stop", counted_stop)
    before = set(threading.enumerate())
    with ThreadPoolExecutor(4) as threads:
        with Sandbox(backend, timeout=60) as box:
            runs = [threads.submit(box.run, "import time; time.sleep(300)") for _ in range(4)]
            while len(running) < 2:
                time.sleep(0.001)
        assert not running
    assert all(isinstance(run.exception(), InfrastructureError | InputError) for run in runs)
    assert set(threading.enumerate()) <= before


def test_jobs_that_wait_to_start_a_box_take_one_that_has_come_free(backend):
    with Sandbox(backend, timeout=60) as box, box.session() as session, ThreadPoolExecutor(1) as thread:
        session.run("1")
        box._pool._starting = gate = threading.Semaphore(0)
        waiting = thread.submit(box.run, "2")
        wait_until(lambda: gate._cond._waiters)
        session.close()
        gate.release(8)
        assert waiting.result().value == 2 and len(box._pool._started) == 1


def test_ctrl_c_ends_the_run(box, name):
    def interrupt():
        wait_until(lambda: count(name) == 2)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        box.run(NAMED + "time.sleep(300)", variables={"name": name})
    signal.signal(signal.SIGINT, before)
    wait_until(lambda: count(name) == 0)
    assert box.run("1").value == 1


def test_nothing_outlives_a_killed_owner_even_if_its_fork_does(backend, name):
    program = f"""
import os, sys
from spicegym.containers import Sandbox
box = Sandbox({backend!r}, timeout=300)
idle, busy = box.session(), box.session()
idle.run({NAMED!r}, variables={{"name": {name!r}}})
busy.run("1")
if os.fork() == 0:
    sys.stdin.read()
    os._exit(0)
busy.run({NAMED!r} + "time.sleep(300)", variables={{"name": {name!r}}})
"""
    with subprocess.Popen([sys.executable, "-c", program], stdin=subprocess.PIPE) as owner:
        try:
            wait_until(lambda: count(name) == 4)
        finally:
            owner.kill()
        wait_until(lambda: count(name) == 0)


def test_a_lost_box_is_an_infrastructure_error_and_an_idle_one_is_replaced():
    def kill_boxes():
        for pid in {task.id for task in descendants()} - others:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    others = {task.id for task in descendants()}
    with Sandbox("bubblewrap", timeout=60) as box:
        with box.session() as session:
            with pytest.raises(InfrastructureError, match="lost"):
                session.run("tool()", tools={"tool": kill_boxes})
            with pytest.raises(InfrastructureError, match="lost"):
                session.run("1")
        assert box.run("1").value == 1
        kill_boxes()
        wait_until(lambda: not box._pool._idle[0].is_waiting())
        assert box.run("2").value == 2


def test_a_forked_child_gets_boxes_of_its_own():
    box = shared_sandbox("bubblewrap")
    with box.session() as session:
        session.run("x = 1", timeout=60)
        if (child := os.fork()) == 0:
            try:
                with pytest.raises(InfrastructureError):
                    session.run("x = 2")
                value = shared_sandbox("bubblewrap").run("7", timeout=60).value
                box.close()
                os._exit(value)
            finally:
                os._exit(1)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
        assert session.run("x", timeout=60).value == 1 and shared_sandbox("bubblewrap") is box


def test_runs_leak_no_process_or_descriptor():
    def held():
        gc.collect()
        return {task.id for task in descendants()}, {path.name for path in Path("/proc/self/fd").iterdir()}

    processes, descriptors = held()
    with Sandbox("bubblewrap", timeout=60) as box:
        for code in ["1", "1 / 0", "import os; os._exit(1)", "open('f', 'w')"] * 20:
            box.run(code)
        assert box.run("import os; len(os.listdir('/proc/self/fd'))").value == 7
    assert held()[0] <= processes and len(held()[1]) <= len(descriptors)
