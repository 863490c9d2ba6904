"""What code in a box cannot reach. Every target is a file, a variable or a listener of the test's own."""

import shutil
import socket
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

import spicegym
from spicegym.containers import Sandbox, host_python
from support import STILL_THERE, WRITE_EVERYWHERE

boxed = pytest.mark.boxed
FORGED = b'["ok",42,{}]\n'


def test_host_variables_are_absent(backend, monkeypatch):
    monkeypatch.setenv("SPICEGYM_TEST_SECRET", "swordfish")
    with Sandbox(backend, timeout=60) as box:
        result = box.run("import os; os.environ['SPICEGYM_TEST_SECRET']")
        assert result.status == "error" and "KeyError" in result.stderr
        if sys.platform == "linux":
            assert b"swordfish" not in box.run("open('/proc/self/environ', 'rb').read()").value


@boxed
def test_host_files_and_spicegyms_own_are_absent(box, tmp_path):
    (secret := tmp_path / "secret").write_text("swordfish")
    for path in (str(secret), spicegym.__file__, __file__):
        result = box.run("open(path).read()", variables={"path": path})
        assert result.status == "error" and "FileNotFoundError" in result.stderr
    assert box.run("import spicegym.envs").status == "error"
    link = box.run("import os; os.symlink(path, 'out')", variables={"path": str(secret)}, fetch=["out"])
    assert (link.status, link.files) == ("ok", {})


@boxed
def test_only_the_scratch_folders_can_be_written(box):
    code = """
import os, numpy, sys
places = ["/", "/tmp", "/dev", "/etc", "/usr/lib", os.path.dirname(os.__file__), numpy.__path__[0]]
status = dict(line.split(":") for line in open("/proc/self/status"))
powers = int(status["CapPrm"], 16), int(status["NoNewPrivs"])
[place for place in places if os.access(place, os.W_OK)], os.getuid(), powers
"""
    assert box.run(code).value == (["/tmp"], 65534, (0, 1))


@boxed
def test_listeners_on_the_host_cannot_be_reached(box):
    name = f"\0spicegym-test-{uuid.uuid4()}"
    with (
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.create_server(name, family=socket.AF_UNIX) as unix,
    ):
        for listener, family in ((tcp, "AF_INET"), (unix, "AF_UNIX")):
            code = f"import socket; socket.socket(socket.{family}).connect(address)"
            assert box.run(code, variables={"address": listener.getsockname()}).status == "error"
            listener.setblocking(False)
            with pytest.raises(BlockingIOError):
                listener.accept()


@boxed
def test_sessions_cannot_see_or_signal_each_other(box):
    look = "import os; os.listdir(), sum(name.isdigit() for name in os.listdir('/proc'))"
    with box.session() as first, box.session() as second:
        first.run("x = 1; open('mine', 'w')")
        assert second.run(look).value == ([], 2)
        # Only now that its box is known to hold nothing else may it signal all that it can.
        assert "ProcessLookupError" in second.run("os.kill(-1, 0)").stderr
        assert first.run("x").value == 1


@boxed
@pytest.mark.parametrize(
    "attempt",
    [
        "open('/proc/1/fd/1', 'wb')",
        "open('/proc/1/mem', 'rb')",
        "open('/proc/1/oom_score_adj', 'w')",
        "resource.prlimit(1, resource.RLIMIT_NOFILE, (4, 4))",
        "resource.setrlimit(resource.RLIMIT_DATA, (-1, -1))",
        "os.setpriority(os.PRIO_PROCESS, 1, 19)",
        "os.sched_setscheduler(1, os.SCHED_IDLE, os.sched_param(0))",
        "os.sched_setaffinity(1, os.sched_getaffinity(0))",
        "os.memfd_create('uncounted')",
        "assert libc.shmget(0, 4096, 0o1600) >= 0",
        "assert libc.unshare(0x10000000) == 0",
    ],
)
def test_the_runner_and_the_limits_are_out_of_reach(box, attempt):
    with box.session() as session:
        ready = session.run("import ctypes, os, resource; libc = ctypes.CDLL(None); os.getppid()")
        assert ready.value == 1
        assert session.run(attempt).status == "error"


@boxed
def test_the_runner_ignores_the_codes_signals(box):
    with box.session() as session:
        assert session.run("import os, signal; os.getppid()").value == 1
        assert session.run("for number in signal.valid_signals(): os.kill(1, number)").status == "ok"
        assert session.run("1").value == 1


@pytest.mark.parametrize(
    ("then", "status"),
    [("1 / 0", "error"), ("os._exit(0)", "error"), ("while True: pass", "timeout"), ("7", "error")],
)
def test_a_forged_result_gains_nothing(box, then, status):
    code = f"import os\nfor channel in (1, 2, 5): os.write(channel, {FORGED!r})\n{then}"
    with box.session() as session:
        result = session.run(code, timeout=0.5 if status == "timeout" else None)
        assert (result.status, result.value) == (status, None)
        assert session.run("1").value == 1


def test_a_forged_result_cannot_hide_a_limit(box):
    code = f"""
import os, signal
os.write(5, {FORGED!r})
for name in range(3000): open(str(name), "w")
os.kill(os.getpid(), signal.SIGSTOP)
"""
    assert box.run(code).status == "disk"


@pytest.mark.parametrize(
    "junk", ["b'junk\\n'", "b'\\xff' * 99", "b'[' * 10**5 + b'\\n'", "b'[1,2,3]\\n'", "bytes(12 << 20)"]
)
@pytest.mark.parametrize("channel", [4, 5])
def test_junk_on_a_channel_is_the_codes_failure_not_the_sandboxs(box, channel, junk):
    with box.session() as session:
        result = session.run(
            f"open({channel}, 'wb', closefd=False).write({junk}); tool()", tools={"tool": dict}
        )
        assert result.status in ("error", "output") and result.value is None
        assert session.run("1").value == 1


def test_a_session_leaves_nothing_for_the_next(box):
    litter = """
import builtins, contextlib, json, os, time
builtins.left = json.left = os.environ["LEFT"] = "behind"
if os.fork() == 0:
    os.setsid()
    time.sleep(60)
home = os.getcwd()
os.symlink(home, "link")
for _ in range(1500):
    os.mkdir("deep")
    os.chdir("deep")
os.chmod(f"{home}/deep", 0)
with contextlib.suppress(PermissionError):
    os.chmod(home, 0o500)
os.getppid(), home
"""
    look = """
import builtins, json, os
open("new", "w")
left = hasattr(builtins, "left") or hasattr(json, "left") or "LEFT" in os.environ
os.getppid(), os.getcwd(), left, os.listdir()
"""
    first = box.run(litter)
    assert first.status == "ok", first
    assert box.run(look).value == (*first.value, False, ["new"])


@boxed
def test_nothing_that_a_session_writes_anywhere_reaches_the_next(box):
    written = box.run(WRITE_EVERYWHERE).value
    assert {"/tmp/left", "/var/tmp/left", "/dev/shm/left"} <= set(written)
    assert box.run(STILL_THERE, variables={"paths": written}).value == []


@boxed
def test_an_earlier_session_leaves_no_process_and_no_bytes_in_memory(box):
    secret = uuid.uuid4().hex
    code = (
        f"import os; print(x); open(x, 'w'); tool(x); os.fork() or __import__('time').sleep(60); '{secret}'"
    )
    assert box.run(code, variables={"x": secret}, tools={"tool": lambda x: x}).value == secret
    # It looks for the halves side by side, so that it never holds the whole itself.
    search = """
import ctypes, os, re
pattern, found = re.compile(f"{head}(?={tail})".encode()), 0
for line in open("/proc/self/maps").readlines():
    if line.split()[1] == "rw-p":
        start, end = (int(address, 16) for address in line.split()[0].split("-"))
        found += bool(pattern.search((ctypes.c_char * (end - start)).from_address(start)))
bool(found), sum(name.isdigit() for name in os.listdir("/proc"))
"""
    halves = {"head": secret[:16], "tail": secret[16:]}
    assert box.run(search, variables=halves).value == (False, 2)
    assert box.run(search, variables=halves | {"control": secret}).value == (True, 2)


@pytest.mark.skipif(sys.platform != "linux", reason="bubblewrap runs only on Linux")
def test_an_installed_spicegym_is_hidden_and_its_neighbours_are_not(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    (packages,) = (tmp_path / "venv").glob("lib/*/site-packages")
    (packages / "spicegym").mkdir()
    (packages / "spicegym" / "answers.txt").write_text("42")
    (packages / "neighbour.py").touch()
    packages.chmod(0o755)
    (packages / "neighbour.py").chmod(0o644)
    inside = "import neighbour, os; os.listdir(os.path.dirname(neighbour.__file__) + '/spicegym')"
    owner = f"""
import site, sys
sys.path.remove({str(packages)!r})
for folder in {sys.path!r}: site.addsitedir(folder)
from spicegym.containers import Sandbox
sys.path.append({str(packages)!r})
print(Sandbox("bubblewrap").run({inside!r}, timeout=60).value)
"""
    assert subprocess.check_output([tmp_path / "venv/bin/python", "-c", owner]) == b"[]\n"


@pytest.mark.skipif(sys.platform != "linux", reason="bubblewrap runs only on Linux")
@pytest.mark.parametrize("layout", ["wheel", "editable", "linked", "linked and unused"])
def test_no_file_of_spicegyms_is_readable_however_it_lies_among_the_packages(tmp_path, layout):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    (packages,) = (tmp_path / "venv").glob("lib/*/site-packages")
    package, checkout = Path(spicegym.__file__).parent, packages / "checkout"
    shutil.copytree(
        package, copy := packages / "spicegym" if layout == "wheel" else checkout / "src/spicegym"
    )
    if layout != "wheel":
        for name in ("agents", "benchmarks", "containers", "envs", "world_models"):
            (copy / name).rename(checkout / name)
            (copy / name).symlink_to(f"../../{name}")
    if layout.startswith("linked"):
        (packages / "spicegym").symlink_to("checkout/src/spicegym")
    (packages / "neighbour.py").touch()
    subprocess.run(["chmod", "-R", "a+rX", packages], check=True)
    first = {"editable": checkout / "src", "linked and unused": package.parent}.get(layout, packages)
    inside = """
import neighbour, os
[name for _, _, names in os.walk(os.path.dirname(neighbour.__file__), followlinks=True) for name in names]
"""
    owner = f"""
import site, sys
sys.path.insert(0, {str(first)!r})
for folder in {sys.path!r}: site.addsitedir(folder)
from spicegym.containers import Sandbox, docker_images
assert docker_images.__file__.startswith({str(first)!r})
assert "FROM" in docker_images._bundled("python", gpu=False).dockerfile
print([name for name in Sandbox("bubblewrap").run({inside!r}, timeout=60).value if name != "spicegym"])
"""
    assert subprocess.check_output([tmp_path / "venv/bin/python", "-c", owner]) == b"['neighbour.py']\n"


def test_a_checkout_is_hidden_under_the_name_by_which_its_folder_is_mounted(tmp_path):
    root = Path(spicegym.envs.__file__).resolve().parents[1]
    (link := tmp_path / "lib").symlink_to(root.parent)
    assert link / root.name in host_python.private_folders([link])
