"""Processor time, a folder of data, and the loopback."""

import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from spicegym import InputError
from spicegym.containers import Sandbox
from support import eventually

boxed = pytest.mark.boxed
BURN = "import time\nend = time.process_time() + 0.3\nwhile time.process_time() < end: pass\n"
ECHO = """
import socket
server = socket.create_server(("127.0.0.1", 0))
socket.create_connection(server.getsockname()).sendall(b"hello")
server.accept()[0].recv(5)
"""


@pytest.mark.parametrize("ending", ["", "1 / 0", "import os; os._exit(3)"])
def test_processor_time_is_counted_however_a_run_ends(box, ending):
    assert box.run(BURN + ending).processor_seconds >= 0.25


def test_each_run_counts_only_its_own_computing(box):
    with box.session() as session:
        first, second = session.run(BURN), session.run("time.sleep(0.4)")
    assert second.processor_seconds < first.processor_seconds


@boxed
def test_a_folder_of_data_can_be_read_and_not_changed(backend, tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    (folder / "shard").write_text("tokens")
    folder.chmod(0o777)
    with Sandbox(backend, timeout=60, data=folder) as box:
        assert box.run("open('/data/shard').read()").value == "tokens"
        assert "Read-only" in box.run("open('/data/weights', 'w')").stderr


@pytest.fixture
def private_data(tmp_path, monkeypatch):
    """Its copies go in `tmp_path`, where the tests can count them."""
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", None)
    (folder := tmp_path / "data" / "inner").mkdir(parents=True)
    (tmp_path / "secret").write_text("swordfish")
    (folder / "outside").symlink_to(tmp_path / "secret")
    (folder / "inside").symlink_to("private")
    for name, mode in {"private": 0o600, "public": 0o644, "odd": 0o404}.items():
        (folder / name).write_text(name)
        (folder / name).chmod(mode)
    for path in (folder / "private", folder, folder.parent) if os.geteuid() == 0 else ():
        os.chown(path, 1234, 1234)
    for path in (folder, folder.parent):
        path.chmod(0o700)
    return folder.parent


@boxed
def test_data_is_read_whatever_its_owner_and_mode_and_keeps_them(backend, private_data):
    def owners_and_modes():
        return {path: (path.lstat().st_uid, path.lstat().st_mode) for path in private_data.rglob("*")}

    before, names = owners_and_modes(), ["private", "public", "odd", "inside"]
    with Sandbox(backend, timeout=60, data=private_data) as box:
        read = box.run(f"[open('/data/inner/' + name).read() for name in {names}]")
        assert read.value == ["private", "public", "odd", "private"]
        assert "FileNotFoundError" in box.run("open('/data/inner/outside')").stderr
        assert box.run("open('/data/inner/public', 'w')").status == "error"
        assert all(copy.stat().st_mode & 0o077 == 0 for copy in private_data.parent.glob("spicegym-*"))
    assert owners_and_modes() == before and not list(private_data.parent.glob("spicegym-*"))


def test_a_copy_of_private_data_does_not_outlive_a_killed_owner(private_data):
    program = (
        "import sys; from spicegym.containers.data import ReadableData\n"
        "data = ReadableData(sys.argv[1]); print(data.path, flush=True); input()"
    )
    pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", program, private_data], text=True, **pipes) as owner:
        copy = Path(owner.stdout.readline().strip())
        assert copy != private_data and (copy / "inner" / "private").read_text() == "private"
        owner.kill()
    assert eventually(lambda: not copy.parent.exists()) and (private_data / "inner" / "public").exists()


@pytest.mark.parametrize(
    ("name", "data"), [("bubblewrap", "no/such"), ("bubblewrap", 3), ("unsafe-local", ".")]
)
def test_data_that_cannot_be_shown_is_refused(name, data):
    with pytest.raises(InputError, match="data"):
        Sandbox(name, data=data)


@boxed
def test_the_loopback_comes_only_on_request_and_does_not_reach_the_host(backend, box):
    assert "PermissionError" in box.run(ECHO).stderr
    with (
        Sandbox(backend, timeout=60, loopback=True) as looped,
        socket.create_server(("127.0.0.1", 0)) as ours,
    ):
        assert looped.run(ECHO).value == b"hello"
        outward = looped.run(f"import socket; socket.create_connection({ours.getsockname()})")
        assert "ConnectionRefusedError" in outward.stderr
