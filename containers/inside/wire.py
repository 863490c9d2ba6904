"""The protocol between the host and a box's runner. They take turns: one order, then one answer."""

import struct
from typing import NamedTuple

READY = b"\0spicegym runner ready\0"

# An order: its kind, the seconds allowed, and the size of the bytes that follow, which are the worker's.
ORDER = struct.Struct("!cdQ")
RUN, REPLY, ABORT, RESET = b"\x01", b"\x02", b"\x03", b"\x04"

# An answer: its kind and the sizes of four parts. A CALL has one. An END has "SECONDS VERDICT" from
# the runner, standard output, standard error and the worker's report. A CLEAN has one, empty if it is true.
ANSWER = struct.Struct("!c4Q")
CALL, END, CLEAN = b"\x05", b"\x06", b"\x07"

# The verdict on a worker that kept within the limits and awaits more code. One that died gets "exit CODE".
FINISHED = "finished"
# Waiting for a busy processor is not charged to the code, until a run has lasted this many timeouts.
PATIENCE = 10
DATA = "/data"


class Settings(NamedTuple):
    memory: int
    processes: int
    disk: int
    output: int
    cores: int
    gpu: bool
    # The writable folders, the working one first. With none, there is no box, and the runner makes a folder.
    folders: list[str]
    # Whether the kernel's count of a user's processes covers this box alone, and so can serve as its limit.
    counts_processes: bool = False
    # Whether Python finds its packages itself. The host's .pth files would name places outside the box.
    loads_site: bool = False
    # The user to become, for a runner that starts as root.
    user: int | None = None
    # Whether the code's processes may reach each other over TCP. The box has no other network.
    loopback: bool = False
    # The host's folder that the code can read at DATA.
    data: str | None = None

    @property
    def isolated(self) -> bool:
        return bool(self.folders)

    @property
    def message_size(self) -> int:
        """The most JSON that the host parses for one tool call or one value."""
        return max(self.output, 1 << 20)
