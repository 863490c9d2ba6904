"""Clean-ups that must happen even after `kill -9`."""

import contextlib
import os
import subprocess
from collections.abc import Mapping, Sequence


class Janitor:
    """A process that runs `command` once it is released, dropped or orphaned."""

    def __init__(self, command: Sequence[str], variables: Mapping[str, str] | None = None) -> None:
        self._owner = os.getpid()
        # A session of its own keeps Ctrl-C from it.
        self._process = subprocess.Popen(
            ["/bin/sh", "-c", 'read -r _; exec "$@"', "spicegym-janitor", *command],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            env=variables,
            start_new_session=True,
        )

    def release(self, *, wait: bool) -> None:
        """Run the command now. In a forked child this does nothing, since the mess is the parent's."""
        orders = self._process.stdin
        if os.getpid() == self._owner and orders and not orders.closed:
            # A line, not just the pipe's end: a forked child may hold the pipe open.
            with orders, contextlib.suppress(BrokenPipeError):
                orders.write(b"\n")
            if wait:
                self._process.wait()

    def dismiss(self) -> None:
        with self._process:
            self._process.kill()
