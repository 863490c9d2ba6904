import os
import platform
import signal
import subprocess
import sys

import pytest

RECIPE = """
import os, sys
print("tunables:", os.environ.get("GLIBC_TUNABLES"), flush=True)
os._exit(0)
"""
FORKING_ENV = """
import multiprocessing, os, signal, time
ends = set()
for _ in range(20):
    child = multiprocessing.get_context("fork").Process(target=time.sleep, args=(5,))
    child.start()
    child.terminate()
    child.join()
    ends.add(child.exitcode)
print(ends, flush=True)
signal.raise_signal(signal.SIGTERM)
os._exit(0)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the setting is glibc's")
@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, "glibc.malloc.tcache_count=0"),
        ({"GLIBC_TUNABLES": "glibc.malloc.top_pad=0"}, "glibc.malloc.top_pad=0"),
    ],
)
def test_training_starts_with_our_allocator_setting_unless_the_user_has_one(tmp_path, given, expected):
    (tmp_path / "tell.py").write_text(RECIPE)
    variables = {key: value for key, value in os.environ.items() if key != "GLIBC_TUNABLES"} | given
    command = [sys.executable, "-m", "spicegym.cli", "train", "tell.py:recipe", "--out", "run"]
    done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True, timeout=200)
    assert done.stdout == f"tunables: {expected}\n", done.stderr


def test_sigterm_interrupts_the_command_and_ends_what_an_environment_forks(tmp_path):
    (tmp_path / "forking.py").write_text(FORKING_ENV)
    command = [sys.executable, "-m", "spicegym.cli", "play", "forking.py:Env"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=200)
    assert (done.stdout, done.returncode) == (f"{{{-signal.SIGTERM}}}\n", 130), done.stderr
