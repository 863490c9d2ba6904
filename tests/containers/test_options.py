"""Processor time, a folder of data, and the loopback."""

import socket

import pytest

from spicegym import InputError
from spicegym.containers import Sandbox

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
