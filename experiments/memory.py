"""Peak resident memory."""

import resource
import sys
from pathlib import Path


def peak_bytes(*, of_children: bool = False) -> int:
    """Of this process, or of the largest child that it has waited for."""
    # On Linux, ru_maxrss would include the parent's size at the moment that it started this process.
    if sys.platform == "linux" and not of_children:
        return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024
    peak = resource.getrusage(resource.RUSAGE_CHILDREN if of_children else resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024
