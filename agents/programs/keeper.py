"""`keeper.py SOCKET HELPERS COMMAND...` runs an agent, and then ends every process that the agent started.

It ends the agent too once the socket closes, as it does when its owner is killed. It writes the agent's exit
status there, or why it could not start. One runs for each episode, so it imports little.
"""

import _thread
import os
import signal
import sys

_SET_CHILD_SUBREAPER = 36


def main() -> None:
    line, helpers, command = int(sys.argv[1]), sys.argv[2], sys.argv[3:]
    os.set_inheritable(line, False)
    if sys.platform == "linux":  # An orphan then stays a descendant, though it has left the agent's session.
        import ctypes

        ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    try:
        ignored_by_python = (signal.SIGPIPE, signal.SIGXFSZ)
        agent = os.posix_spawnp(command[0], command, os.environ, setpgroup=0, setsigdef=ignored_by_python)
    except OSError as error:
        os.write(line, str(error.strerror).encode())
        return

    def end(*_: object) -> None:
        for kill in (os.killpg, os.kill):
            try:  # noqa: SIM105 - contextlib is slow to import
                kill(agent, signal.SIGKILL)
            except (ProcessLookupError, PermissionError):
                pass

    _thread.start_new_thread(lambda: end(os.read(line, 1)), ())
    while (exited := os.wait())[0] != agent:
        pass
    end()
    if _has_children():
        sys.path.append(helpers)
        __import__("processes").kill_all(agent)
    os.write(line, str(os.waitstatus_to_exitcode(exited[1])).encode())


def _has_children() -> bool:
    try:
        os.waitpid(-1, os.WNOHANG)
    except ChildProcessError:
        return False
    return True


if __name__ == "__main__":
    main()
    os._exit(0)  # Its owner is waiting, and there is nothing to flush.
