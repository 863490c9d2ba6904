"""`watchdog.py OWNER COMMAND...` runs a server, and ends all its processes when the owner dies or says so."""

import contextlib
import os
import signal
import subprocess
import sys
import time

_GRACE_SECONDS = 10


def main() -> None:
    owner, command = int(sys.argv[1]), sys.argv[2:]
    signals: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, _: signals.append(number))
    try:
        server = subprocess.Popen(command, start_new_session=True)
    except OSError as error:
        sys.exit(f"Cannot run {command[0]}: {error.strerror}.")
    while not signals and os.getppid() == owner and server.poll() is None:
        time.sleep(0.1)
    server.terminate()
    with contextlib.suppress(subprocess.TimeoutExpired):
        server.wait(_GRACE_SECONDS)
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(server.pid, signal.SIGKILL)
    server.wait()


if __name__ == "__main__":
    main()
