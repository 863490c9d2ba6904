"""The process that compares answers: one JSON request a line in, one verdict a line out."""

import contextlib
import gc
import json
import os
import resource
import select
import signal
import sys
import threading
from pathlib import Path

MEMORY_ALLOWANCE = 300 << 20


def _exit_with_parent() -> None:
    hangup = select.poll()
    hangup.register(sys.stdin, select.POLLHUP)
    hangup.poll()
    os._exit(0)


def _cap_memory() -> None:
    with contextlib.suppress(OSError, ValueError):  # There is no /proc, or a tighter cap is set already.
        mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (mapped + MEMORY_ALLOWANCE,) * 2)


def main() -> None:
    replies = os.dup(1)
    os.dup2(2, 1)  # A stray print must not pass for a verdict.
    from spicegym.rewards.math.answers import compare_answers
    from spicegym.rewards.math.units import registry
    from spicegym.rewards.math.verdict import Verdict

    registry()  # No comparison's deadline should pay for loading it.
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    gc.freeze()
    _cap_memory()
    os.write(replies, b'"ready"\n')
    for line in sys.stdin.buffer:
        request = json.loads(line)
        # The parent kills us at the deadline. This ends us even if it is gone and C code holds the lock.
        signal.setitimer(signal.ITIMER_REAL, request.pop("timeout") + 2)
        try:
            verdict = compare_answers(**request)
        except Exception as error:  # Such as MemoryError: the text caused it, so it is no outage.
            verdict = Verdict(None, f"the comparison ended in {type(error).__name__}")
        signal.setitimer(signal.ITIMER_REAL, 0)
        os.write(replies, json.dumps([verdict.equivalent, verdict.reason]).encode() + b"\n")


if __name__ == "__main__":
    main()
