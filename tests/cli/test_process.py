import os
import platform
import subprocess
import sys

import pytest

RECIPE = """
import os, sys
print("tunables:", os.environ.get("GLIBC_TUNABLES"), flush=True)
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
