"""Settings that libraries read only as a process starts."""

import os
import platform
import sys
from pathlib import Path

_NO_THREAD_CACHE = "glibc.malloc.tcache_count=0"


def tune_process() -> None:
    # torch's threads spin while they wait, which is several times slower when another program needs a core.
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")
    # glibc's cache of small blocks keeps freed tensors from merging, which about doubles a pass's memory.
    if _is_training_command() and platform.libc_ver()[0] == "glibc" and "GLIBC_TUNABLES" not in os.environ:
        variables = os.environ | {"GLIBC_TUNABLES": _NO_THREAD_CACHE}
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], variables)


def _is_training_command() -> bool:
    """False inside another program, which must not be started over."""
    program, *arguments = sys.argv
    is_ours = Path(program).name == "spicegym" or Path(program) == Path(__file__).with_name("__main__.py")
    return is_ours and arguments[:1] == ["train"] and sys.orig_argv[-len(arguments) :] == arguments
